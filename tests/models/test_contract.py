"""What every model of ratings must do."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparkcf
from sparkcf.core.setting_groups import all_declared
from sparkcf.core.settings import declaration
from sparkcf.core.task import RATINGS
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.models.registry import MODELS, names_of
from sparkcf.ranking.request import Request
from tests.support import generated, manifests, quick_settings, two_camps

CASES = [*names_of(lambda model: RATINGS in model.fits), "lcrbm:item", "knn:item"]
QUICK_CASES = ("lcrbm", "lcrbm:item", "spectral", "bias")
IN_ONE_PROCESS = [case for case in CASES if not MODELS[case.partition(":")[0]].needs_spark]


STRUCTURED, STRUCTURED_TEST = two_camps()


def fitted(case, frames, **values):
    name, _, side = case.partition(":")
    return fit_locally(name, frames, **({"side": side} if side else {}) | values)


@cache
def error_of_the_biases():
    return fitted("bias", STRUCTURED).errors(STRUCTURED_TEST)["rmse"]


@pytest.mark.parametrize(
    "name", [case if case in QUICK_CASES else pytest.param(case, marks=pytest.mark.cluster) for case in CASES]
)
def test_a_model_trains_saves_loads_predicts_and_recommends(name, served, shop, spark):
    ratings, model = pd.read_parquet(shop / "ratings"), sparkcf.load(served(name))
    assert manifests(served(name))[0]["model"] == name.partition(":")[0]

    lists = model.recommend(5).toPandas()
    assert list(lists.columns) == ["user_id", "item_id", "rank", "score", "prediction", "basis"]
    assert lists.groupby("user_id")["rank"].apply(sorted).tolist() == [[1, 2, 3, 4, 5]] * 400
    assert lists.merge(ratings).empty
    assert (lists.sort_values("rank").groupby("user_id")["score"].diff().dropna() <= 0).all()

    known = ratings.iloc[0]
    strangers = pd.DataFrame({"user_id": [-1, known.user_id, -1], "item_id": [known.item_id, -1, -1]}, dtype=int)
    pairs = pd.concat([lists[["user_id", "item_id"]], strangers])
    predicted = model.predict(spark.createDataFrame(pairs)).toPandas()
    assert len(predicted) == len(pairs) and predicted["prediction"].between(1, 5).all()
    assert predicted.merge(strangers)["basis"].tolist() == ["fallback"] * 3
    both = lists.merge(predicted, on=["user_id", "item_id"])
    np.testing.assert_allclose(both["prediction_x"], both["prediction_y"], atol=1e-5)
    assert both["basis_x"].equals(both["basis_y"])

    if name in IN_ONE_PROCESS:
        frames = Frames(*(pd.read_parquet(shop / table) for table in ("ratings", "users", "items")))
        local = fitted(name, frames, **{"ranker": "learnt"} | quick_settings(name))
        np.testing.assert_allclose(predicted["prediction"], local.predict(predicted), atol=1e-4)


@pytest.mark.parametrize("case", [case for case in CASES if case not in ("bias", "popularity", "trending")])
def test_a_model_finds_structure_that_the_biases_cannot(case, request):
    if case in IN_ONE_PROCESS:
        error = fitted(case, STRUCTURED, epochs=25 if "rbm" in case else 8).errors(STRUCTURED_TEST)["rmse"]
    else:
        train, test = map(request.getfixturevalue("spark").createDataFrame, (STRUCTURED.ratings, STRUCTURED_TEST))
        model = sparkcf.train(case, train, lambda_=0.05, epochs=3, exposure_rounds=1, validation=0)
        error = model.evaluate(test)["rmse"]
    assert error < 0.8 * error_of_the_biases()


def lowest_values(case):
    limits = {name: declaration(each) for name, each in all_declared(MODELS[case.partition(":")[0]].settings).items()}
    return {
        name: each.kind(each.low) for name, each in limits.items() if math.isfinite(each.low) and each.kind is not dict
    }


def assert_serves_everyone(model, ratings):
    predictions, lists = (
        model.predict(ratings),
        model.pipeline.top_items(model.users, Request(1, "relevance", 3, 0, True)),
    )
    assert (predictions >= ratings["rating"].min()).all() and (predictions <= ratings["rating"].max()).all()
    assert len(lists.rows) == len(model.users) and np.isfinite(lists.scores).all()


TINY_TABLES = st.dictionaries(st.tuples(st.integers(0, 3), st.integers(0, 3)), st.integers(1, 5), min_size=2)


@pytest.mark.parametrize("case", IN_ONE_PROCESS)
@settings(max_examples=6)
@given(table=TINY_TABLES.filter(lambda table: len(set(table.values())) > 1), seed=st.integers(0, 99))
def test_a_model_survives_a_tiny_table(case, table, seed):
    ratings = pd.DataFrame(
        [(*pair, float(rating)) for pair, rating in table.items()], columns=["user", "item", "rating"]
    )
    assert_serves_everyone(
        fitted(case, Frames(ratings), epochs=2, validation=0.3, seed=seed, exposure_rounds=2), ratings
    )


SMALL = generated(30, 20, 8)[0]


@pytest.mark.parametrize("case", IN_ONE_PROCESS)
@settings(max_examples=5)
@given(data=st.data())
def test_a_model_survives_the_low_end_of_its_settings(case, data):
    """The first example takes every setting to its low end at once."""
    lowest = lowest_values(case)
    del lowest["max_driver_gb"]  # at its low end it refuses every model, which is its job
    usual = data.draw(st.sets(st.sampled_from(sorted(lowest))).map(lambda some: some and set(lowest) - some))
    values = {"epochs": 2} | {name: value for name, value in lowest.items() if name not in usual}
    assert_serves_everyone(fitted(case, SMALL, **values), SMALL.ratings)


@pytest.mark.parametrize("case", sorted(set(CASES) - set(IN_ONE_PROCESS)))
@pytest.mark.cluster
def test_a_model_that_needs_spark_survives_a_tiny_table_at_the_low_end_of_its_settings(case, spark):
    ratings = spark.createDataFrame([(0, 0, 1.0), (0, 1, 5.0), (1, 0, 3.0)], ["user", "item", "rating"])
    lists = sparkcf.train(case, ratings, **lowest_values(case) | {"max_driver_gb": 8}).recommend().collect()
    assert [(row.user, row.item, 1 <= row.prediction <= 5) for row in lists] == [(1, 1, True)]
