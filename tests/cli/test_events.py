"""Event logs through the commands, the Python functions and Spark ML."""

import json

import numpy as np
import pandas as pd
import pytest

import sparkcf
from sparkcf.core.setting_groups import DataSettings
from sparkcf.dataset.inputs import Inputs
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.evaluation.splits import split, usual_split
from sparkcf.evaluation.tune import tune
from sparkcf.io.reader import TableReader
from sparkcf.ml import SpectralCF
from tests.support import QUICK, local_lists, log_flags, manifests, quick_settings, read, saved

PAIR = ["user_id", "item_id"]


def test_a_log_trains_and_lists_as_in_one_process_and_evaluate_follows_the_protocol(cli, served, log, tmp_path):
    model, (events, test, users, items) = (
        served("lcrbm:events"),
        (pd.read_parquet(log / name) for name in ("events", "test", "users", "items")),
    )
    manifest = manifests(model)[0]
    assert manifest["validation_rmse"] is manifest["baseline_rmse"] is None
    assert manifest["validation_ndcg"] > manifest["baseline_ndcg"] > 0

    cli("recommend", "--model", model, "--output", tmp_path / "lists")
    lists = read(tmp_path / "lists")
    local = fit_locally("lcrbm", Frames(users=users, items=items, events=events), **quick_settings("lcrbm:events"))
    expected = local_lists(local).astype(dict.fromkeys(PAIR, int)).sort_values(["user_id", "rank"])
    assert lists["item_id"].tolist() == expected["item_id"].tolist()
    np.testing.assert_allclose(lists["prediction"], local.predict(lists), atol=1e-5)

    cli("evaluate", "--model", model, "--test", log / "test", "--output", tmp_path / "out")
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    new = test[test["user_id"].isin(events["user_id"])][PAIR].merge(events[PAIR], how="left", indicator=True)
    new = new.query("_merge == 'left_only'")[PAIR].drop_duplicates()
    assert metrics["rmse"] is None and metrics["ranked_users"] == new["user_id"].nunique()
    assert metrics["precision_at_10"] == pytest.approx(len(lists.merge(new)) / 10 / metrics["ranked_users"])


def test_late_events_fold_in_and_late_ratings_are_refused(cli, served, tmp_path):
    (tmp_path / "today.csv").write_text("User ID;Item ID;Action\nzoë;3;VIEW\nzoë;fresh;share\n;4;view\n", "utf-8")
    flags = ["--model", served("lcrbm:events"), "--for-users", saved(tmp_path / "who", user_id=["zoë", "nobody"])]
    cli("recommend", *flags, "--events", tmp_path / "today.csv", "--output", tmp_path / "lists")
    lists = read(tmp_path / "lists")
    assert lists.groupby("user_id")["basis"].agg(set).to_dict() == {"nobody": {"fallback"}, "zoë": {"ratings"}}
    assert not {"3", "fresh"} & set(lists.query("user_id == 'zoë'")["item_id"])
    ratings = saved(tmp_path / "ratings", user_id=[1], item_id=[1], rating=[5])
    assert "as --events" in cli.refused("recommend", *flags, "--ratings", ratings, "--output", tmp_path / "none")


def test_a_dry_run_shows_how_a_log_was_understood(cli, tmp_path):
    rows = ["a,1,2024-01-01,view,1", "a,2,2024-01-05,buy,2", "b,1,2024-01-09,buy,-1", *[",2,2024-01-09,view,1"] * 9]
    (tmp_path / "log.csv").write_text("\n".join(["who,what,when,verb,units", *rows]))
    names = zip(("user", "item", "time", "event", "amount"), ("who", "what", "when", "verb", "units"))
    flags = [part for meaning, name in names for part in (f"--{meaning}-col", name)]
    out = cli("train", "lcrbm", "--events", tmp_path / "log.csv", *flags, "--set", 'goal=["buy"]', "--dry-run").out
    assert "2 events by 1 users" in out and "9 rows of guests (no user), 1 returns" in out
    assert "kinds: buy 1, view 1; goal: buy" in out


def test_a_model_that_cannot_take_the_table_says_so_before_reading_it(cli):
    assert "needs ratings" in cli.refused("train", "knn", "--events", "nowhere", "--dry-run")
    assert "events alone" in cli.refused("tune", "implicit-als", "--ratings", "nowhere")
    assert "--ratings or --events" in cli.refused("compare")


def test_a_log_is_split_by_time_and_so_are_events_beside_ratings(log, spark):
    frame = spark.read.parquet(str(log / "events"))
    tables = {"events": frame, "ratings": frame.withColumnRenamed("quantity", "rating")}
    alone, both = (Inputs.read(TableReader(spark), each) for each in ({"events": frame}, tables))
    assert (usual_split(alone), usual_split(both)) == ("time", "random")
    ((inputs, test),) = split(both, "time", 0.2, 2, 0).folds
    assert inputs.events.frame.toPandas()["time"].max() < test.frame.toPandas()["time"].min()


@pytest.mark.cluster
def test_compare_and_tune_judge_a_log_on_its_future(cli, log, tmp_path):
    flags = ["--set", "implicit-als.epochs=3", "--set", "implicit-als.rank=8", "--test-share", 0.1]
    cli("compare", "--models", "spectral", *log_flags(log), *flags, "--output", tmp_path / "compared")
    results = json.loads((tmp_path / "compared/results.json").read_text())
    ndcg = {each["model"]: each["ndcg_at_10"] for each in results}
    assert ndcg["spectral"] > max(ndcg["trending"], ndcg["implicit-als"]) and ndcg["implicit-als"] > ndcg["popularity"]
    assert results[0]["against"] == "implicit-als" and results[0]["rmse"] is None
    report = (tmp_path / "compared/report.html").read_text()
    assert "Split: time" in report and f"(implicit-als) reaches {ndcg['implicit-als']:.4f}" in report
    assert not next(each["history"] for each in results if each["model"] == "implicit-als")

    assert (
        "period: the rows after"
        in cli("tune", "spectral", *log_flags(log), "--trials", 3, "--output", tmp_path / "t").out
    )
    cli("train", "spectral", *log_flags(log), "--config", tmp_path / "t/best.toml", *QUICK, "--output", tmp_path / "m")


@pytest.mark.cluster
def test_implicit_als_folds_a_user_in_as_spark_solves_for_them(served, log, spark):
    model = sparkcf.load(served("implicit-als:events"))
    lists, predictor = model.recommend(3).toPandas(), model._version.scorer.predictor
    mine = pd.read_parquet(log / "events").query("user_id == 0")["item_id"].astype(str).unique()
    met = np.isin(model._version.scorer.item_ids, mine)
    weighted = predictor.items.T * (1 + 10 * met)
    user = np.linalg.solve(weighted @ predictor.items + 0.1 * met.sum() * np.eye(8), weighted @ met)
    best = np.sort(np.tanh(predictor.items @ user)[~met])[::-1][:3]
    np.testing.assert_allclose(lists.query("user_id == 0").sort_values("rank")["prediction"], best, atol=1e-4)


@pytest.mark.cluster
def test_implicit_prefs_reads_the_rating_column_as_an_amount(log, spark):
    rows = spark.read.parquet(str(log / "events")).selectExpr(
        "user_id as user", "item_id as item", "quantity - 1 as rating"
    )
    model = SpectralCF(implicitPrefs=True, settings={"ranker": "exposure"}).fit(rows)
    assert model.model.manifest["data"]["events"]["returns"] == rows.where("rating = 0").count() > 0
    assert model.transform(rows).toPandas()["prediction"].between(0, 1).all()
    assert model.recommendForAllUsers(2).count() == rows.where("rating > 0").select("user").distinct().count()


def test_evaluate_counts_the_events_that_were_trained_on_and_a_late_event_in_another_zone_counts_once(
    cli, served, log, spark, tmp_path
):
    events = pd.read_parquet(log / "events").drop_duplicates()[:50]
    zoned = pd.to_datetime(events["timestamp"], unit="s", utc=True).dt.tz_convert("Asia/Kolkata").astype(str)
    again, later = events.assign(timestamp=zoned), events[:20].assign(timestamp="2025-01-01 12:00:01")
    pd.concat([again, later.drop_duplicates(PAIR)]).to_csv(tmp_path / "test", index=False)
    result = cli(
        "evaluate", "--model", served("lcrbm:events"), "--test", tmp_path / "test", "--output", tmp_path / "out"
    )
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["rows_in_training"] == 50 < metrics["rows_of_seen_items"] and "were in the training" in result.err

    model, who = sparkcf.load(served("lcrbm:events")), spark.createDataFrame(events[["user_id"]])
    plain, late = (
        model.recommend(for_users=who, events=rows).toPandas() for rows in (None, spark.createDataFrame(again))
    )
    np.testing.assert_allclose(*(each.sort_values(["user_id", "rank"])["score"] for each in (plain, late)), atol=1e-6)


def test_late_events_of_unknown_items_are_never_passed_over_in_silence(served, spark, caplog):
    model = sparkcf.load(served("lcrbm:events"))
    with pytest.raises(sparkcf.InputError, match='"sku-101" where the model has "101"'):
        model.recommend(events=spark.createDataFrame([(1, "sku-101"), (1, "sku-102")], PAIR))
    model.recommend(events=spark.createDataFrame([(1, "ab"), (1, "cd")], PAIR))
    assert "2 of the 2 item ids in the events table are unknown" in caplog.text


@pytest.mark.cluster
def test_tune_judges_the_lists_that_would_be_served_and_marks_the_highest(log):
    frames, fixed = Frames(events=pd.read_parquet(log / "events")), {"repeats": True, "exposure_rounds": 1}
    with frames.dataset(DataSettings(repeats=True)) as dataset:
        best, trials, baseline = tune("spectral", dataset, fixed, 2)
    served = fit_locally("spectral", frames, **fixed, **best.settings)
    assert best.validation == max(trial.validation for trial in trials) == pytest.approx(served.validation)
    assert baseline == pytest.approx(served.ranker["ndcg"]["buy-again"])
