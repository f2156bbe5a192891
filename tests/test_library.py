"""The Python functions and the Spark ML wrappers."""

import os
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.tuning import CrossValidator

import sparkcf
from sparkcf.backends.classic.launch import require_java
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.ml import LCRBM, SparkCFModel, SpectralCF
from sparkcf.ranking.request import Request
from sparkcf.store.formats import codec
from sparkcf.store.formats.user_rows import from_rows, to_rows
from tests.support import read, snapshot

QUICK = {"exposure_rounds": 1, "ranker": "exposure"}


@pytest.fixture
def tables(spark, shop):
    return [spark.read.parquet(str(shop / name)) for name in ("ratings", "users", "items", "test")]


@pytest.mark.parametrize("name", ["lcrbm", "spectral"])
@pytest.mark.cluster
def test_spark_and_one_process_fit_the_same_model_whatever_the_row_order(name, tables, spark):
    ratings, users, items, test = tables
    options, cached = spark.conf.getAll, spark.sparkContext._jsc.getPersistentRDDs().size()
    model = sparkcf.train(name, ratings.repartition(3), users, items, epochs=3, shards=5, **QUICK)
    on_spark = model.predict(test).toPandas()
    local = fit_locally(name, Frames(*(each.toPandas() for each in tables[:3])), epochs=3, shards=5, **QUICK)
    np.testing.assert_allclose(on_spark["prediction"], local.predict(on_spark), atol=1e-5)
    if name == "lcrbm":
        for part, weights in enumerate(local.pipeline.scorer.predictor.weights):
            np.testing.assert_allclose(model._version.scorer.predictor.weights[part], weights, atol=1e-6)
    assert spark.conf.getAll == options and spark.sparkContext._jsc.getPersistentRDDs().size() == cached


TEXT_IDS = st.lists(st.text(st.characters(codec="utf-8"), min_size=1, max_size=5), min_size=6, max_size=6, unique=True)
WHOLE_IDS = st.lists(st.integers(-(2**63), 2**63 - 1), min_size=6, max_size=6, unique=True)


HARD_IDS = [
    ["7", "007", "7.0", " 7", "José", "Jose\u0301", "a", "a\0", "a\0b", "NA", "null", "用户"],
    [2**63 - 1, 2**63 - 2, -(2**63), -1, 0, 2**53 + 1],
]


def ring(ids):
    """Ratings among these ids, and the pairs that are left to recommend."""
    rows = [
        (user, ids[(row + step) % len(ids)], float(step + row % 2)) for row, user in enumerate(ids) for step in range(3)
    ]
    return rows, sorted({(user, item) for user in ids for item in ids} - {row[:2] for row in rows})


@pytest.mark.parametrize("ids", HARD_IDS, ids=["text", "whole"])
def test_hard_ids_survive_train_save_load_and_recommend(ids, spark, tmp_path):
    rows, unrated = ring(ids)
    sparkcf.train("bias", spark.createDataFrame(rows, ["user", "item", "rating"]), epochs=1, **QUICK).save(tmp_path)
    assert sorted((row.user, row.item) for row in sparkcf.load(tmp_path).recommend().collect()) == unrated


@settings(max_examples=10)
@given(TEXT_IDS | WHOLE_IDS)
def test_any_ids_survive_training_and_the_stored_form(ids):
    rows, unrated = ring(ids)
    model = fit_locally("bias", Frames(pd.DataFrame(rows)), epochs=1, **QUICK)
    stored, kind = codec.loads(codec.dumps(model.pipeline)), type(ids[0])
    users = from_rows(pa.table(to_rows(model.users[:-1], stored.scorer.task)), stored.scorer)
    lists = stored.top_items(users, Request(10, "relevance", 2))
    assert sorted(zip(map(kind, users.ids[lists.rows]), map(kind, stored.scorer.item_ids[lists.items]))) == unrated


@pytest.mark.cluster
def test_an_estimator_works_in_a_pipeline_that_saves_and_loads(tables, tmp_path):
    ratings, users, _, test = tables
    rbm = LCRBM(userCol="user_id", itemCol="item_id", predictionCol="stars", maxIter=2, users=users, settings=QUICK)
    fitted = Pipeline(stages=[rbm]).fit(ratings)
    fitted.save(str(tmp_path / "pipeline"))
    loaded = PipelineModel.load(str(tmp_path / "pipeline"))
    for name, model in {"before": fitted, "after": loaded}.items():
        model.transform(test).write.parquet(str(tmp_path / name))
    assert list(read(tmp_path / "after").columns) == [*test.columns, "stars"]
    pd.testing.assert_frame_equal(read(tmp_path / "before"), read(tmp_path / "after"))
    row = loaded.stages[0].recommendForAllUsers(3).first()
    assert len(row.recommendations) == 3 and list(row.recommendations[0].asDict()) == ["item_id", "rating"]

    loaded.write().overwrite().save(str(tmp_path / "pipeline"))
    for model in (loaded, PipelineModel.load(str(tmp_path / "pipeline"))):
        model.transform(test).write.mode("overwrite").parquet(str(tmp_path / "after"))
        pd.testing.assert_frame_equal(read(tmp_path / "before"), read(tmp_path / "after"))


def test_a_stage_saves_over_another_only_when_asked(served, tmp_path):
    stage, path = SparkCFModel(sparkcf.load(served("bias"))), str(tmp_path / "stage")
    stage.save(path)
    before = snapshot(path)
    with pytest.raises(sparkcf.InputError, match="overwrite"):
        stage.save(path)
    assert snapshot(path) == before
    SparkCFModel.load(path).setPredictionCol("stars").write().overwrite().save(path)
    assert SparkCFModel.load(path).getPredictionCol() == "stars" and len(os.listdir(f"{path}/model/versions")) == 2


def test_decimal_ids_are_the_integers_that_they_equal_and_none_comes_out_null(spark, tmp_path):
    rows = [(Decimal(user), Decimal(item), float((user + item) % 3)) for user in range(4) for item in (0, 10, user + 1)]
    ratings = spark.createDataFrame(rows, "user decimal(38,10), item decimal(12,10), rating double")
    sparkcf.train("bias", ratings, epochs=1, **QUICK).save(tmp_path)
    model = sparkcf.load(tmp_path)
    pairs = spark.createDataFrame([(0, "10"), (3, "10.0000000000")], "user int, item string")
    assert [row.basis for row in model.predict(pairs).collect()] == ["ratings"] * 2
    assert model.recommend().dtypes[:2] == ratings.dtypes[:2]
    late = spark.createDataFrame([("guest", 100, 1.0), ("0", 3, 1.0)], "user string, item int, rating double")
    lists = model.recommend(ratings=late).toPandas()
    assert set(lists["user"]) == {"guest", "0", "1", "2", "3"} and {"100", "10"} <= set(lists["item"])


def test_a_loss_from_the_users_own_script_reaches_the_executors(tables, tmp_path, caplog):
    class Halved(sparkcf.Loss):
        def value(self, fitted, targets):
            return (fitted - targets) ** 2 / 4

        def slope(self, fitted, targets):
            return (fitted - targets) / 2

    model = sparkcf.train(
        "spectral", tables[0], loss=Halved(), solver="factored", epochs=3, certificate_steps=0, **QUICK
    )
    assert model.recommend(1, ratings=tables[3]).count() == 400
    model.save(tmp_path)
    assert "by a built-in loss, not by Halved" in caplog.text


def test_scoring_calls_share_one_broadcast(served, tables, spark):
    model, test = sparkcf.load(served("bias")), tables[3]
    model.recommend()
    before = set(os.listdir(spark.sparkContext._temp_dir))
    frames = [model.recommend(), model.recommend(ratings=test), model.predict(test), model.similar()]
    assert frames and set(os.listdir(spark.sparkContext._temp_dir)) <= before


@pytest.mark.cluster
def test_a_cross_validator_tells_settings_apart(tables):
    quick = {**QUICK, "certificate_steps": 0, "validation": 0}
    spectral = SpectralCF(userCol="user_id", itemCol="item_id", maxIter=3, settings=quick)
    grid = [{spectral.strength: 0.01}, {spectral.strength: 0.6}]
    search = CrossValidator(
        estimator=spectral,
        estimatorParamMaps=grid,
        evaluator=RegressionEvaluator(labelCol="rating"),
        numFolds=2,
        seed=0,
    )
    assert search.fit(tables[0]).bestModel.model.manifest["settings"]["strength"] == 0.6


def test_a_missing_java_gets_a_message(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(sparkcf.InputError, match="apt install"):
        require_java()
