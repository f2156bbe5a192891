"""The jobs' short cuts: audiences that the most active users bound, and lists for a few of the stored users."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

import sparkcf
from sparkcf.scoring import audience, job
from tests.support import shop_log

pytestmark = pytest.mark.cluster
ITEMS = 60


@pytest.fixture(scope="module")
def model(spark):
    """It has more users than an audience counts as active, and more items than are searched for everyone."""
    logs = [shop_log(3500, ITEMS, per_user)[0].events for per_user in (7, 8)]
    events = pd.concat([logs[0], logs[1].assign(user_id=logs[1]["user_id"] + 3500)])
    version = sparkcf.train("spectral", events=events, ranker="exposure", rank=4, shards=3)._version
    return sparkcf.Model(replace(version, pipeline=replace(version.pipeline, searched_items=20)))


def in_order(rows, *columns):
    return rows.toPandas().sort_values([*columns, "rank"], ignore_index=True)


def test_the_floors_change_no_audience(model, monkeypatch):
    floors, compute = [], audience._floors
    monkeypatch.setattr(audience, "_floors", lambda *given: floors.append(compute(*given)) or floors[0])
    bounded = in_order(model.audience(list(range(ITEMS))), "item_id")
    assert np.isfinite(floors[0]).all() and len(bounded) == 10 * ITEMS
    monkeypatch.setattr(audience, "_floors", lambda *_: None)
    pd.testing.assert_frame_equal(bounded, in_order(model.audience(list(range(ITEMS))), "item_id"))


def test_a_few_users_get_the_same_lists_as_many(model, monkeypatch):
    wanted = [5, 7, 7, 4000, 99_999]
    few = in_order(model.recommend(3, for_users=wanted), "user_id")
    monkeypatch.setattr(job, "_FEW_USERS", 2)
    assert few["user_id"].nunique() == 4
    pd.testing.assert_frame_equal(few, in_order(model.recommend(3, for_users=wanted), "user_id"))


def test_users_who_are_drawn_afresh_at_each_reading_keep_their_histories(model, spark):
    known = model._version.users.where("length(items) > 0").select(F.col("user").cast("long").alias("user_id"))
    is_drawn = F.udf(lambda: bool(np.random.default_rng().random() < 0.02), "boolean").asNondeterministic()
    assert set(model.recommend(1, for_users=known.where(is_drawn())).toPandas()["basis"]) == {"ratings"}
