import json

import pandas as pd
import pytest
from pyspark.ml.evaluation import RankingEvaluator, RegressionEvaluator
from pyspark.sql import functions as F

import sparkcf
from sparkcf.dataset.inputs import Inputs
from sparkcf.evaluation.splits import split
from sparkcf.io.reader import TableReader
from tests.support import QUICK, manifests, saved, table_flags


@pytest.mark.cluster
def test_the_metrics_are_those_of_sparks_evaluators(cli, served, shop, spark, tmp_path):
    cli("evaluate", "--model", served("spectral"), "--test", shop / "test", "--output", tmp_path / "out")
    metrics, model = json.loads((tmp_path / "out/metrics.json").read_text()), sparkcf.load(served("spectral"))
    test = spark.read.parquet(str(shop / "test"))
    predicted = spark.createDataFrame(model.predict(test).toPandas())
    for name in ("rmse", "mae"):
        assert metrics[name] == pytest.approx(
            RegressionEvaluator(labelCol="rating", metricName=name).evaluate(predicted)
        )
    item = F.col("item_id").cast("double").alias("item")
    lists = model.recommend().groupBy("user_id").agg(F.sort_array(F.collect_list(F.struct("rank", item))).alias("list"))
    liked = test.where("rating >= 4").groupBy("user_id").agg(F.collect_list(item).alias("label"))
    both = spark.createDataFrame(
        lists.join(liked, "user_id").select(F.col("list.item").alias("prediction"), "label").collect()
    )
    for ours, theirs in {
        "ndcg": "ndcg",
        "precision": "precision",
        "recall": "recall",
        "map": "meanAveragePrecision",
    }.items():
        assert metrics[f"{ours}_at_10"] == pytest.approx(
            RankingEvaluator(metricName=f"{theirs}AtK", k=10).evaluate(both)
        )


@pytest.mark.cluster
def test_evaluate_warns_of_training_rows_and_refuses_an_empty_test(cli, served, shop, tmp_path):
    assert "were in the training data" in cli("evaluate", "--model", served("bias"), "--test", shop / "ratings").err
    pd.read_parquet(shop / "test")[:0].to_parquet(tmp_path / "none")
    assert "is empty" in cli.refused("evaluate", "--model", served("bias"), "--test", tmp_path / "none")


def test_evaluate_refuses_another_scale_and_counts_coverage_over_every_list(cli, served, shop, spark):
    model, test = sparkcf.load(served("bias")), spark.read.parquet(str(shop / "test"))
    with pytest.raises(sparkcf.InputError, match="Put the test ratings on that scale"):
        model.evaluate(test.withColumn("rating", F.col("rating") * 20))
    listed = model.recommend().select("item_id").distinct().count()
    assert model.evaluate(test.where("user_id < 3"))["coverage"] == pytest.approx(listed / 150)


@pytest.mark.cluster
def test_compare_keeps_the_others_when_one_model_fails_and_escapes_column_names(cli, shop, tmp_path):
    pd.read_parquet(shop / "ratings").rename(columns={"rating": "<script>"}).to_parquet(tmp_path / "ratings")
    flags = [
        "--rating-col",
        "<script>",
        "--set",
        "spectral.loss=logistic",
        "--set",
        "als.epochs=2",
        "--set",
        "als.lambda=0.1",
        *QUICK[2:],
    ]
    cli("compare", "--models", "spectral", "--ratings", tmp_path / "ratings", *flags, "--output", tmp_path / "out")
    results = {each["model"]: each for each in json.loads((tmp_path / "out/results.json").read_text())}
    assert set(results) == {"bias", "als", "popularity", "spectral"}
    assert "two values" in results["spectral"]["failed"]
    gap = results["bias"]["rmse_difference"]
    assert gap["low"] < results["bias"]["rmse"] - results["als"]["rmse"] < gap["high"]
    page = (tmp_path / "out/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and "data:image/png" in page


def test_compare_refuses_an_unknown_model_and_a_split_by_time_with_no_time(cli, shop, tmp_path):
    command = ["compare", "--ratings", shop / "ratings", "--output", tmp_path / "out"]
    assert 'Did you mean "spectral"' in cli.refused(*command, "--models", "spectrl")
    assert "needs a time column" in cli.refused(*command, "--split", "time")


@pytest.mark.parametrize(
    ("how", "apart"), [("kfold", None), ("time", "time"), ("new-users", "user"), ("new-items", "item")]
)
def test_a_split_parts_the_rows(how, apart, shop, spark):
    ratings = spark.read.parquet(str(shop / "ratings")).withColumn("time", F.col("user_id") * 7 % 50 + F.col("item_id"))
    folds = split(Inputs.read(TableReader(spark), {"ratings": ratings}), how, 0.2, 2, 0).folds
    train, test = folds[0][0].ratings.frame.toPandas(), folds[0][1].frame.toPandas()
    assert len(train) + len(test) == ratings.count() and len(test) > 500 and train.merge(test).empty
    if apart:
        assert not set(train[apart]) & set(test[apart])
    else:
        assert len(folds[1][1].frame.toPandas().merge(train)) == len(train)


@pytest.mark.cluster
def test_changing_every_test_rating_changes_no_prediction(shop, spark):
    def predictions(ratings):
        whole = Inputs.read(TableReader(spark), {"ratings": spark.createDataFrame(ratings)})
        inputs, test = split(whole, "random", 0.2, 2, 0).folds[0]
        model = sparkcf.train(
            "spectral", inputs.ratings.frame, epochs=2, certificate_steps=0, exposure_rounds=1, ranker="exposure"
        )
        return model.predict(test.frame.drop("rating")).toPandas().set_index(["user", "item"]).sort_index()

    ratings = pd.read_parquet(shop / "ratings")
    before = predictions(ratings)
    in_test = ratings.set_index(["user_id", "item_id"]).index.isin(before.index)
    assert predictions(ratings.assign(rating=ratings["rating"].mask(in_test, 90 - ratings["rating"]))).equals(before)


@pytest.mark.cluster
def test_train_takes_the_file_that_tune_writes(cli, shop, tmp_path):
    flags = ["--set", "epochs=3", "--set", "certificate_steps=0", "--set", "users.attributes.age=[30, 50]"]
    cli("tune", "spectral", *table_flags(shop), "--trials", 4, *flags, "--output", tmp_path / "out")
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert len(results["trials"]) == 4
    cli(
        "train",
        "spectral",
        *table_flags(shop),
        "--config",
        tmp_path / "out/best.toml",
        *QUICK[2:],
        "--output",
        tmp_path / "m",
    )
    manifest = manifests(tmp_path / "m")[0]
    assert results["best"]["settings"].items() <= manifest["settings"].items()
    assert manifest["data"]["user_attributes"]["age"] == "number in 3 bins"


def test_movielens_types_the_occupation_codes_as_categories(cli, tmp_path):
    files = {
        "ratings.dat": "1::1::5::9\n2::1::3::9\n",
        "users.dat": "1::F::18::4::01234\n2::M::25::12::99999\n",
        "movies.dat": "1::Café (1999)::Drama|War\n",
    }
    (tmp_path / "in").mkdir()
    for name, text in files.items():
        (tmp_path / "in" / name).write_text(text, "latin-1")
    cli("movielens", tmp_path / "in", "--output", tmp_path / "out")
    assert list(pd.read_parquet(tmp_path / "out/ratings")) == ["user_id", "item_id", "rating", "timestamp"]
    assert pd.read_parquet(tmp_path / "out/users")["occupation"].tolist() == ["college student", "programmer"]
    item = pd.read_parquet(tmp_path / "out/items").iloc[0]
    assert (item["title"], item["year"], list(item["genres"])) == ("Café (1999)", 1999, ["Drama", "War"])
    assert "has none of" in cli.refused("movielens", saved(tmp_path / "x", a=[1]), "--output", tmp_path / "o")
