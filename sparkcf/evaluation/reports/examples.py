"""A few users' histories beside their lists, for a person to judge by eye."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from sparkcf.backends.frames import collect
from sparkcf.core.arrays import Ints
from sparkcf.core.users import Users
from sparkcf.dataset.columns.interactions import InteractionTable
from sparkcf.scoring.job import Job
from sparkcf.store.readback import users_of

_USERS = 3
_ITEMS = 10
_LONGEST_TITLE = 70  # characters
_TITLES = ("title", "name", "productname", "itemname", "description")


class Example(NamedTuple):
    user: str
    history: list[str]
    listed: list[str]


def examples(job: Job, test: InteractionTable) -> list[Example]:
    """Returns the examples of test users who are drawn by a hash of the id, whatever their lists are like."""
    pairs = test.frame.select([F.col(each).cast("string") for each in ("user", "item")])
    drawn = job.stored.where(F.length("items") > 0).join(pairs, "user", "left_semi").orderBy(F.xxhash64("user"))
    users = users_of(drawn.limit(_USERS).collect(), job.scorer)
    item_ids = job.scorer.item_ids
    titles = _titles(job)
    if not len(users):
        return []
    seen = set(map(tuple, pairs.where(F.col("user").isin(list(users.ids))).distinct().collect()))
    lists = job.pipeline.top_items(_with_features(job, users), job.request(_ITEMS, None, {}))

    def shown(item: int) -> str:
        title = str(titles.get(item_ids[item], "")).strip()
        return " ".join(title[:_LONGEST_TITLE].split()) or item_ids[item]

    found = []
    for row, user in enumerate(users.ids):
        history = users[row : row + 1].history
        had = [shown(history.items[each]) + _rated(history.ratings[each]) for each in _latest(users[row : row + 1])]
        listed = []
        for item in lists.items[lists.rows == row]:
            is_hit = (user, item_ids[item]) in seen
            listed.append(f"{shown(item)} \u2713" if is_hit else shown(item))
        found.append(Example(user, had, listed))
    return found


def _with_features(job: Job, users: Users) -> Users:
    shared = job.on_executors.features
    if not shared:
        return users
    is_shown = F.col("user").cast("string").isin(list(users.ids))
    block = {schema.key: collect(job.late[schema.key].where(is_shown)) for schema in shared.value.schemas}
    return shared.value.given_to(users, block, job.scorer.catalogue)


def _titles(job: Job) -> pd.Series:
    rows = job.version.item_rows()
    texts = [each.name for each in job.scorer.tag_encoding.attributes if each.kind == "text"]
    columns = (rows[name] for name in (*_TITLES, *texts) if rows is not None and name in rows)
    return next(columns, pd.Series(dtype=object))


def _latest(user: Users) -> Ints:
    """Returns an entry for each of the latest items or, with no times, for each of the best rated."""
    history = user.history
    order = np.argsort(-np.nan_to_num(history.ratings if history.times is None else history.times), kind="stable")
    return order[np.sort(np.unique(history.items[order], return_index=True)[1])][:_ITEMS]


def _rated(rating: float) -> str:
    return "" if np.isnan(rating) else f" (rated {rating:g})"
