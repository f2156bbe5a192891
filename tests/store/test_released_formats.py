"""Models stored by earlier releases must score as they did."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml import PipelineModel

import sparkcf
from sparkcf.dataset.cleaning.events import EventSchema
from sparkcf.dataset.cleaning.ratings import RatingSchema
from sparkcf.dataset.profile import Schemas
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.features.attributes import AttributeSchema, clean_attributes
from sparkcf.models.registry import entry
from sparkcf.models.scorer import BASES
from sparkcf.ranking.request import Request
from sparkcf.ranking.training.warm_start import PipelineStart
from sparkcf.scoring.core.late_items import new_items
from sparkcf.scoring.core.late_users import current_users
from sparkcf.store.stored_version import FORMAT_VERSION, stored_pipeline, stored_warm_start
from tests.store.make_fixtures import (
    FAMILIES,
    FROM_FORMAT_3,
    LARGER_SHOP,
    LOG_FAMILIES,
    RERANKED_FAMILIES,
    predictions,
    reranked_rows,
    scores,
    train,
    train_reranked,
)
from tests.support import local_lists, manifests, read

FORMATS = [Path(__file__).parent / f"format-{number + 1}" for number in range(FORMAT_VERSION)]
every_format = pytest.mark.parametrize("fixtures", FORMATS, ids=lambda path: path.name)
every_reranker = pytest.mark.parametrize(
    ("fixtures", "family"),
    [(FORMATS[1], "reranked-ratings"), *product(FORMATS[2:], RERANKED_FAMILIES)],
    ids=lambda each: Path(each).name,
)
# What this model recorded with the new item shows the item taking over its lists, so those are compared without it.
TAKEN_OVER = FORMATS[2], "both-drift"


def recorded(fixtures, name, family=None):
    table = pd.read_csv(fixtures / f"{name}.csv")
    return table[table.pop("family") == family].reset_index(drop=True) if family else table


def assert_same(table, expected):
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, atol=1e-4)


def stored(fixtures, family):
    (place,) = (fixtures / family / "versions").iterdir()
    return place, json.loads((place / "manifest.json").read_text())


def late(fixtures, role, *names):
    table = pd.read_csv(fixtures / f"new-{role}.csv", dtype=str)
    return pa.table(table.set_axis([*names, *table.columns[len(names) :]], axis=1))


@pytest.mark.parametrize(
    ("fixtures", "family"),
    [*product(FORMATS, FAMILIES), *product(FORMATS[1:], LOG_FAMILIES), *product(FORMATS[2:], FROM_FORMAT_3)],
    ids=lambda each: Path(each).name,
)
def test_a_stored_model_gives_its_recorded_lists_and_predictions(fixtures, family):
    (place, manifest), schema = stored(fixtures, family), AttributeSchema("", "")
    model = stored_pipeline(manifest, (place / "parameters.npz").read_bytes())
    described = clean_attributes(late(fixtures, "items", "id"), schema)
    model = model.with_items(new_items(model.scorer, described, np.array([], object)))
    recording = f"{family}-without-new-items" if (fixtures, family) == TAKEN_OVER else family
    scorer, schemas = (
        model.scorer,
        Schemas(RatingSchema(), schema, events=EventSchema(weights=manifest["settings"].get("kinds", {}))),
    )
    tables = {"stored": pq.read_table(place / "users"), "users": late(fixtures, "users", "id")}
    if of_log := family not in FAMILIES:
        tables["events"] = late(fixtures, "events", "user", "item", "kind")
    else:
        tables["ratings"] = late(fixtures, "ratings", "user", "item")

    def described_pairs(users, rows, items):
        predicted, basis = scorer.reported(scorer.predict(users, rows, items)), scorer.basis(users, rows, items)
        return {"prediction": predicted, "basis": np.array(BASES)[basis]}

    users = current_users(tables, scorer, schemas, None)
    rank_by, repeats = entry(manifest["model"]).rank_by, manifest["settings"].get("repeats", False)
    lists = model.top_items(users, Request(2 if of_log else 3, rank_by, scorer.scale.good_from(None), 0, repeats))
    ids = {"user_id": users.ids[lists.rows].astype(int), "item_id": scorer.item_ids[lists.items].astype(int)}
    table = pd.DataFrame(ids | {"rank": lists.ranks, "score": lists.scores} | described_pairs(users, *lists[:2]))
    assert_same(table.sort_values(["user_id", "rank"], ignore_index=True), recorded(fixtures, recording))
    if of_log:
        return

    expected = recorded(fixtures, "predictions", family)
    rows, wanted = pd.factorize(expected["user_id"].astype(str).to_numpy())
    items = scorer.catalogue.numbers(expected["item_id"].astype(str).to_numpy())
    assert_same(
        expected.assign(**described_pairs(current_users(tables, scorer, schemas, wanted), rows, items)), expected
    )


@every_reranker
def test_a_stored_reranker_gives_its_recorded_lists(fixtures, family):
    place, manifest = stored(fixtures, family)
    model = stored_pipeline(manifest, (place / "parameters.npz").read_bytes())
    users = current_users({"stored": pq.read_table(place / "users")}, model.scorer, Schemas(), None)
    lists = model.top_items(users, Request(1, "relevance", model.scorer.goal.good_from or 0.5))
    ids = {"user_id": users.ids[lists.rows].astype(int), "item_id": model.scorer.item_ids[lists.items].astype(int)}
    table = pd.DataFrame(ids | {"score": lists.scores}).sort_values("user_id", ignore_index=True)
    assert model.reranker
    assert_same(table, recorded(fixtures, family)[table.columns])


@every_reranker
def test_a_stored_reranker_lists_launches_after_its_proven_items(fixtures, family):
    place, manifest = stored(fixtures, family)
    model = stored_pipeline(manifest, (place / "parameters.npz").read_bytes())
    launches = pd.read_parquet(LARGER_SHOP / "items")[:5].drop(columns="item_id").astype(str).set_axis(list("abcde"))
    wider = model.with_items(new_items(model.scorer, launches, np.array([], object)))
    users = current_users({"stored": pq.read_table(place / "users")}, wider.scorer, Schemas(), None)[:50]
    lists = wider.top_items(users, Request(200, "relevance", model.scorer.goal.good_from or 0.5))
    is_launch = lists.items >= len(model.scorer.catalogue)
    places_from_the_end = np.bincount(lists.rows)[lists.rows] - lists.ranks
    assert is_launch.sum() == 5 * 50 and places_from_the_end[is_launch].max() == 4


@every_reranker
def test_a_warm_start_after_a_stored_reranker_learns_one_that_reads_todays_features(fixtures, family):
    (place, manifest), (role, rows) = stored(fixtures, family), reranked_rows(family)
    earlier = stored_pipeline(manifest, (place / "parameters.npz").read_bytes())
    warm = stored_warm_start(manifest, (place / "warm.npz").read_bytes())
    frames = Frames(items=pd.read_parquet(LARGER_SHOP / "items"), **{role: rows})
    start = PipelineStart(**vars(warm), pipeline=earlier, findings=manifest["ranker"])
    model = fit_locally(manifest["model"], frames, start, **manifest["settings"])
    lists = local_lists(model, good_from=model.pipeline.scorer.goal.good_from or 0.5)
    yesterdays = recorded(fixtures, family)[["user_id", "item_id"]].astype(str)
    assert model.fit.resumed and model.pipeline.reranker.input_ranges
    assert len(lists.merge(yesterdays)) > 0.8 * len(yesterdays)


@pytest.mark.cluster
@every_reranker
def test_a_warm_night_after_a_stored_reranker_gives_the_lists_of_a_cold_one(fixtures, family, cli, tmp_path):
    reranked_rows(family)[1].to_parquet(tmp_path / "rows", index=False)
    shutil.copytree(fixtures / family, tmp_path / "warm")
    lists = {}
    for start, flags in {"warm": ["--warm-start"], "cold": []}.items():
        train_reranked(cli, family, tmp_path / "rows", tmp_path / start, *flags)
        cli("recommend", "--model", tmp_path / start, "--output", tmp_path / f"{start}-lists")
        lists[start] = read(tmp_path / f"{start}-lists")[["user_id", "item_id"]]
    manifest = manifests(tmp_path / "warm")[-1]
    assert manifest["warm_start"] and manifest["ranker"]["serves"] == "reranker"
    assert len(lists["warm"].merge(lists["cold"])) > 0.75 * len(lists["cold"])


@every_format
@pytest.mark.parametrize("family", ["lcrbm", "lcrbm-item", "spectral", "blend"])
def test_a_warm_start_begins_where_a_stored_model_left_off(fixtures, family):
    place, manifest = stored(fixtures, family)
    frames = Frames(*(pd.read_parquet(fixtures / "shop" / name) for name in ("ratings", "users", "items")))
    warm = stored_warm_start(manifest, (place / "warm.npz").read_bytes())
    fit = fit_locally(manifest["model"], frames, warm, **manifest["settings"]).fit
    history = fit.findings["rbm"]["history"] if family == "blend" else fit.history
    left_off = (
        min(epoch["validation_rmse"] for epoch in manifest["rbm"]["history"])
        if family == "blend"
        else manifest["validation_rmse"]
    )
    assert fit.resumed and history[0]["validation_rmse"] == pytest.approx(left_off, abs=1e-3)


@every_format
def test_a_stored_pipeline_predicts_as_it_did(fixtures, spark):
    pairs = spark.createDataFrame(recorded(fixtures, "pairs"))
    predicted = PipelineModel.load(str(fixtures / "pipeline")).transform(pairs).toPandas()
    assert_same(predicted.sort_values(["user_id", "item_id"], ignore_index=True), recorded(fixtures, "pipeline"))


def test_format_1s_decimal_ids_lose_their_zeros(cli, tmp_path):
    cli("recommend", "--model", FORMATS[0] / "decimal-ids", "--top-k", 2, "--output", tmp_path / "out")
    assert_same(read(tmp_path / "out").astype({"user_id": int, "item_id": int}), recorded(FORMATS[0], "decimal-ids"))


@pytest.mark.cluster
@pytest.mark.parametrize("family", FAMILIES)
def test_the_commands_give_format_1s_recorded_scores(family, cli, tmp_path):
    fixtures = FORMATS[0]
    assert_same(scores(cli, fixtures, family, tmp_path / "lists"), recorded(fixtures, family))
    if family == "blend":
        assert_same(predictions(cli, fixtures, family, tmp_path / "pairs"), recorded(fixtures, "predictions", family))
        model = shutil.copytree(fixtures / family, tmp_path / "model")
        train(cli, fixtures, family, model, "--warm-start", "--set", "gate_error=100")
        assert manifests(model)[1]["warm_start"]
        cli("rollback", "--model", model)
        assert sparkcf.load(model).manifest["format_version"] == 1


@pytest.mark.cluster
@every_format
@pytest.mark.parametrize("family", ["lcrbm", "spectral"])
def test_a_warm_night_on_the_same_ratings_keeps_the_stored_error(fixtures, family, cli, tmp_path):
    model = shutil.copytree(fixtures / family, tmp_path / "model")
    # Format 2 had other defaults, and a change of setting starts cold. The gate would judge these on 7 ratings.
    defaults = {"lcrbm": ["patience=5"], "spectral": ["penalty=trace", "strength=0.55"]}
    then = defaults[family] if fixtures == FORMATS[1] else []
    flags = [part for setting in [*then, "gate_error=100"] for part in ("--set", setting)]
    train(cli, fixtures, family, model, "--warm-start", *flags)
    before, after = manifests(model)
    assert after["warm_start"] and after["validation_rmse"] < before["validation_rmse"] + 0.01
    assert sparkcf.load(model).manifest["format_version"] == FORMAT_VERSION


def test_a_version_that_stored_no_days_has_those_of_its_users_rows(spark):
    earlier, later = (sparkcf.load(each / "events-trending", spark=spark)._version.days() for each in FORMATS[1:3])
    assert earlier.totals["events"] == later.totals["events"] > 0
    assert np.array_equal(earlier.days, later.days) and np.array_equal(earlier.sketch, later.sketch)


def test_a_stored_items_table_still_gives_caps(cli, tmp_path):
    place, _ = stored(FORMATS[1], "events-text")
    cli("recommend", "--model", place.parents[1], "--top-k", 3, "--cap", "genres=1", "--output", tmp_path / "out")
    genres = pd.read_parquet(place / "items.parquet")["genres"].str.split(", ").rename(int)
    lists = read(tmp_path / "out")
    listed = lists.assign(genre=lists["item_id"].map(genres)).explode("genre")
    assert len(lists) == 3 * 160 and not listed.duplicated(["user_id", "genre"]).any()
