"""A pipeline that was written for Spark's ALS, and `compare` and `tune` from Python."""

import math

import pandas as pd
import pytest
from pyspark.ml.recommendation import ALS, ALSModel

import sparkcf
from sparkcf.ml import LCRBM, SparkCFModel, SpectralCF

QUICK = {"exposure_rounds": 1, "ranker": "exposure"}


@pytest.mark.parametrize("estimator", [SpectralCF, LCRBM])
def test_every_parameter_and_method_of_als_is_there(estimator, spark):
    als, ours = ALS(), estimator()
    values = {param.name: als.getOrDefault(param) for param in als.params}
    assert estimator(**values).getRegParam() == 0.1
    for theirs, mine in ((ALS, ours), (ALSModel, SparkCFModel())):
        names = [name for name in dir(theirs) if not name.startswith("_")]
        assert [name for name in names if not (hasattr(type(mine), name) or hasattr(mine, name))] == []


@pytest.mark.cluster
def test_lists_for_subsets_and_items_and_cold_starts_are_in_als_shape(served, spark):
    model = SparkCFModel(sparkcf.load(served("bias"))).setUserCol("who").setItemCol("what")
    pairs = spark.createDataFrame([(1, 2), (9999, 2), (1, 9999)], "who int, what int")
    by_user, by_item = (
        model.recommendForUserSubset(pairs, 3).collect(),
        model.recommendForItemSubset(pairs, 3).collect(),
    )
    assert {row.who for row in by_user} == {1, 9999} and list(by_user[0].recommendations[2].asDict()) == [
        "what",
        "rating",
    ]
    assert [row.what for row in by_item] == [2] and list(by_item[0].recommendations[2].asDict()) == ["who", "rating"]
    assert model.recommendForAllItems(1).count() == 150
    assert len(model.itemFactors.first().features) == model.rank and model.userFactors.columns == ["id", "features"]
    assert model.setColdStartStrategy("drop").transform(pairs).count() == 1
    assert [row.who for row in model.recommendForUserSubset(pairs, 3).collect()] == [1]
    assert sum(math.isnan(row.prediction) for row in model.setColdStartStrategy("nan").transform(pairs).collect()) == 2
    with pytest.raises(ValueError, match="coldStartStrategy"):
        model.setColdStartStrategy("skip")


@pytest.mark.cluster
def test_reg_param_alpha_and_rank_reach_their_nearest_settings(log, spark):
    given = {"userCol": "user_id", "itemCol": "item_id", "implicitPrefs": True, "maxIter": 1, "settings": QUICK}
    model = LCRBM(regParam=0.2, alpha=40, rank=5, seed=-1, **given).fit(spark.read.parquet(str(log / "events"))).model
    assert {"weight_decay": 20, "confidence": 40, "hidden": 5}.items() <= model.manifest["settings"].items()


@pytest.mark.cluster
def test_compare_returns_the_figures_of_a_model_trained_on_its_split(log, spark):
    events, quick = spark.read.parquet(str(log / "events")), {"implicit-als": {"alpha": 5, "lambda": 0.1, "epochs": 2}}
    table = sparkcf.compare(["spectral"], events=events, repeats=True, **QUICK, **quick)
    assert set(table["model"]) == {"spectral", "popularity", "trending", "buy-again", "implicit-als"}
    assert table["ndcg_at_10"].is_monotonic_decreasing and table.attrs["verdict"].startswith(table["model"][0])
    past = events["timestamp"] <= table.attrs["split"]["cut"]
    again = sparkcf.train("buy-again", events=events.where(past), repeats=True).evaluate(events.where(~past))
    assert table.set_index("model")["ndcg_at_10"]["buy-again"] == pytest.approx(again["ndcg_at_10"])


@pytest.mark.cluster
def test_tune_returns_its_trials_and_settings_that_train_takes(shop, spark):
    ratings = spark.read.parquet(str(shop / "ratings"))
    table = sparkcf.tune("lcrbm", ratings, trials=3, epochs=2, **QUICK)
    assert isinstance(table, pd.DataFrame) and table["best"].tolist() == [True, False, False]
    settings = sparkcf.train("lcrbm", ratings, **table.attrs["best"]).manifest["settings"]
    assert settings["weight_decay"] == table["weight_decay"][0] and settings["epochs"] == 2


@pytest.mark.cluster
def test_the_report_warns_of_a_random_split_and_shows_ids_and_titles_as_text(cli, log, tmp_path):
    events = pd.read_parquet(log / "events")
    events.assign(user_id="<u>" + events["user_id"].astype(str)).to_parquet(tmp_path / "events")
    pd.DataFrame({"item_id": range(260), "Title": [f"<script>{each}" for each in range(260)]}).to_parquet(
        tmp_path / "items"
    )
    flags = ["--events", tmp_path / "events", "--items", tmp_path / "items", "--split", "random", "--no-baselines"]
    cli("compare", "--models", "popularity,trending", *flags, "--output", tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "no model beat it" in page and "flatters" in page and "Split: random" in page
    assert "&lt;u&gt;" in page and "&lt;script&gt;" in page and "<script>" not in page and "<u>" not in page
