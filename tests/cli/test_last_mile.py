"""Caps, reasons, audiences, vectors, catalog tables and logs, through the commands."""

import shutil

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import DataFrameWriter

import sparkcf
from sparkcf.cli import main
from sparkcf.io.outputs.table_output import TableOutput
from tests.support import ROOT, log_flags, read, saved


def most_alike(lists, items, column):
    values = lists.merge(items.assign(value=items[column].astype(str).str.split("|")).explode("value"))
    return values.groupby(["user_id", "value"]).size().max()


def test_caps_hold_together_and_reasons_come_from_the_history(cli, served, log, tmp_path):
    items, model = pd.read_parquet(log / "items"), served("lcrbm:events")
    cli("score", "--model", model, "--cap", "Genres=3", "--cap", "year=1", "--explain", "--output", tmp_path / "out")
    lists = read(tmp_path / "out")
    assert len(lists) == 6000 and (most_alike(lists, items, "genres"), most_alike(lists, items, "year")) == (3, 1)
    named = lists.dropna()[["user_id", "because"]].rename(columns={"because": "item_id"})
    assert len(named.merge(pd.read_parquet(log / "events")[list(named)].drop_duplicates())) == len(named) > 3000
    same = sparkcf.load(model).recommend(cap={"genres": 3, "year": 1}, explain=True)
    assert dict(same.dtypes)["because"] == "int"
    pd.testing.assert_frame_equal(same.toPandas().sort_values(["user_id", "rank"], ignore_index=True), lists)


def test_a_released_model_is_capped_by_every_value_of_items_given_when_it_scores(cli, tmp_path):
    command = [
        "recommend",
        "--model",
        ROOT / "tests/store/format-1/bias",
        "--cap",
        "brand=1",
        "--output",
        tmp_path / "o",
    ]
    assert "--items" in cli.refused(*command)
    items = pd.DataFrame({"item_id": np.arange(400), "brand": [f"b{each // 2}" for each in range(400)]})
    cli(*command, "--items", saved(tmp_path / "items", **items), "--top-k", 150)
    lists = read(tmp_path / "o").astype({"item_id": int})
    assert most_alike(lists, items, "brand") == 1 and lists.groupby("user_id").size().min() == 150


@pytest.mark.cluster
def test_an_audience_takes_new_items_and_leaves_out_who_has_one(cli, served, shop, spark, tmp_path):
    wanted, new = saved(tmp_path / "wanted", id=[3, 9000, 3]), saved(tmp_path / "new", item_id=[9000], genres=["drama"])
    command = ["audience", "--model", served("spectral"), "--for-items", wanted, "--output", tmp_path / "out"]
    assert '"9000"' in (message := cli.refused(*command)) and "--items" in message
    cli(*command, "--items", new, "--top-k", 30)
    found = read(tmp_path / "out")
    assert list(found) == ["item_id", "user_id", "rank", "score", "prediction", "basis"]
    assert found["rank"].tolist() == [*range(1, 31)] * 2 and found.merge(pd.read_parquet(shop / "ratings")).empty
    assert found.groupby("item_id")["basis"].agg(set).tolist() == [{"ratings"}, {"attributes"}]
    assert (found.groupby("item_id")["score"].diff().dropna() <= 0).all()
    few = spark.createDataFrame(found[2:5][["user_id"]])
    again = sparkcf.load(served("spectral")).audience(spark.createDataFrame([(3,)], ["item"]), for_users=few).toPandas()
    np.testing.assert_allclose(again.sort_values("rank")["score"], found["score"][2:5], rtol=1e-4)


def test_export_writes_a_vector_for_everyone_and_replaces_only_its_own(cli, served, tmp_path):
    command = ["export", "--model", served("lcrbm:events"), "--output", tmp_path / "out", "--overwrite"]
    for _ in range(2):
        cli(*command)
    users, items = (pd.read_parquet(tmp_path / "out" / name) for name in ("users", "items"))
    assert (list(users), list(items)) == (["user_id", "vector"], ["item_id", "vector"])
    assert np.isfinite(products := np.stack(users["vector"]) @ np.stack(items["vector"]).T).all()
    assert products.shape == (600, 260) and (products.max(1) > 0).all()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["recommend", "--cap", "genre=2"], 'Did you mean "genres"?'),
        (["recommend", "--cap", "genres=0"], "at least 1"),
        (["recommend", "--cap", "genres"], "COLUMN=N"),
        (["score", "--pairs", "any", "--explain"], "does not go with --pairs"),
        (["recommend", "--output", "table:nowhere.scores"], "does not exist"),
        (["recommend", "--output", "table:a`; drop table b"], "must be table:DB.NAME"),
        (["export", "--output", "table:default.vectors"], "writes a folder"),
    ],
)
def test_bad_flags_get_one_message(flags, cause, cli, served, tmp_path):
    assert cause in cli.refused(flags[0], "--model", served("bias"), "--output", tmp_path / "out", *flags[1:])
    assert not list(tmp_path.iterdir())


@pytest.mark.cluster
def test_a_catalog_table_is_replaced_only_if_it_is_ours_and_whole(cli, served, spark, monkeypatch):
    spark.sql("create database shop")
    command = ["recommend", "--model", served("bias"), "--output", "table:shop.scores"]
    cli(*command, "--top-k", 1)
    assert "--overwrite" in cli.refused(*command)
    command.append("--overwrite")
    assert "would replace the input" in cli.refused(*command, "--deny", "table:shop.scores")

    def fail(*_):
        raise OSError("outage")

    rename = TableOutput._rename
    for owner, name, broken in [
        (DataFrameWriter, "insertInto", fail),
        (TableOutput, "_rename", lambda self, old, new: (fail if "staging" in old else rename)(self, old, new)),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, broken)
            assert cli.run(*command).status == 1
        assert spark.table("shop.scores").count() == 400
    spark.sql("alter table shop.scores rename to shop.scores__sparkcf_previous")  # as a kill would leave it
    assert "back in place" in cli(*command, "--top-k", 2).err and spark.table("shop.scores").count() == 800
    assert [row.tableName for row in spark.sql("show tables in shop").collect() if not row.isTemporary] == ["scores"]

    spark.table("shop.scores").limit(1).write.saveAsTable("shop.mine")
    spark.table("shop.mine").write.insertInto("shop.scores")
    assert "wrote only 800" in cli.refused(*command)
    assert "did not write it" in cli.refused(*command, "--output", "table:shop.mine")


@pytest.mark.cluster
def test_a_default_training_prints_a_line_per_phase(served, log, tmp_path, capsys):
    model = shutil.copytree(served("lcrbm:events"), tmp_path / "model")
    main(["train", "lcrbm", *map(str, log_flags(log)), "--output", str(model)])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 12 and not any("epoch" in line for line in lines) and "genres (set)" in lines[2]
