"""Late rows change what they speak of, and nothing else."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.dataset.cleaning.ratings import RatingSchema
from sparkcf.dataset.profile import Schemas
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.features.attributes import AttributeSchema
from sparkcf.scoring.core.late_users import current_users
from sparkcf.store.formats.user_rows import to_rows
from tests.support import generated

START = 1_700_000_000


@cache
def fitted():
    ratings = generated()[0].ratings[["user_id", "item_id", "rating"]]
    users = pd.DataFrame({"user_id": range(300), "plan": ["free", "paid"] * 150, "town": ["a", "b", "c"] * 100})
    timed = ratings.assign(timestamp=START + 1000 * np.arange(len(ratings)))
    return fit_locally("bias", Frames(timed, users), ranker="exposure")


def busiest():
    return fitted().users[np.argsort(-fitted().users.counts)[:1]]


def with_late(schemas, **late):
    model = fitted()
    stored = pa.table(to_rows(model.users[:-1], model.pipeline.scorer.task))
    tables = {name: pa.table(columns) for name, columns in late.items()}
    return current_users({"stored": stored, **tables}, model.pipeline.scorer, schemas, busiest().ids)


def test_a_late_rating_replaces_the_stored_one_unless_it_is_older():
    user = busiest()
    items, times = user.history.items[:4], user.history.times[:4]
    late = {
        "user": [user.ids[0]] * 4,
        "item": list(fitted().pipeline.scorer.item_ids[items]),
        "rating": [2.5] * 4,
        "time": [times[0] - 1, times[1], times[2] + 1, None],
    }
    expected = user.history.ratings.copy()
    expected[1:4] = 2.5
    assert with_late(Schemas(ratings=RatingSchema()), ratings=late).history.ratings.tolist() == expected.tolist()


def test_a_late_users_table_leaves_the_columns_that_it_lacks_as_they_were():
    user, encoding = busiest(), fitted().pipeline.scorer.user_encoding
    plan = "paid" if int(user.ids[0]) % 2 else "free"
    late = {"id": [user.ids[0]], "attribute_town": ["abc"[(int(user.ids[0]) + 1) % 3]]}
    labels = with_late(Schemas(users=AttributeSchema("users.csv", "users")), users=late).labels
    names = {encoding.names[unit] for unit in labels.indices}
    assert names == {"plan=", f"plan={plan}", "town=", f"town={late['attribute_town'][0]}"}
