"""Python takes pandas tables, paths and lists of ids, and does what the commands do."""

import os

import numpy as np
import pandas as pd
import pytest

import sparkcf
from sparkcf.io.reader import TableReader
from tests.support import quick_settings, saved

QUICK = {"epochs": 1, "exposure_rounds": 1, "ranker": "exposure"}
NANOS = "spark.sql.legacy.parquet.nanosAsLong"


def in_order(frame):
    table = frame.toPandas()
    return table.sort_values(list(table.columns[:2]), ignore_index=True)


@pytest.mark.cluster
def test_pandas_tables_and_paths_train_the_model_that_the_command_does(served, shop, spark):
    ratings = pd.read_parquet(shop / "ratings").astype({"user_id": "uint32", "item_id": "Int64"})
    items = pd.read_parquet(shop / "items").astype({"genres": "category"}).set_index("item_id")
    model = sparkcf.train("lcrbm", ratings, str(shop / "users"), items, **quick_settings("lcrbm"))
    ours, theirs = (in_order(each.predict(shop / "test")) for each in (model, sparkcf.load(served("lcrbm"))))
    np.testing.assert_allclose(ours["prediction"], theirs["prediction"], atol=1e-5)


def test_a_pandas_time_is_utc_and_nan_is_missing_whatever_the_sessions_zone(spark):
    frame = pd.DataFrame({"id": [1.0, np.nan], "time": pd.to_datetime(["2020-01-01 00:00:01.000000007", None])})
    before = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        rows = TableReader(spark).read(frame, "events").frame.selectExpr("id", "unix_seconds(time)").collect()
    finally:
        spark.conf.set("spark.sql.session.timeZone", before)
    assert list(map(tuple, rows)) == [(1.0, 1_577_836_801), (None, None)]


def test_lists_of_ids_name_users_and_items(served, tmp_path):
    model, recalled = sparkcf.load(served("bias")), saved(tmp_path / "recalled.parquet", item_id=[4])
    lists = model.recommend(50, for_users=[1, 2], allow=range(8), deny=[str(recalled)], include_seen=True).toPandas()
    assert set(lists["user_id"]) == {1, 2} and set(lists["item_id"]) == set(range(8)) - {4}
    lists = model.recommend(50, for_users=np.array([1]), allow=["3", "5"], deny=[], include_seen=True).toPandas()
    assert set(lists["item_id"]) == {3, 5}
    with pytest.raises(sparkcf.InputError, match="nothing could be recommended"):
        model.recommend(allow=[])


@pytest.mark.parametrize(
    ("table", "message"),
    [([(1, 2, 3.0)], "ratings is a list. Give a path"), (pd.DataFrame({"user": [1, "a"]}), "one type")],
)
def test_what_is_no_table_gets_a_message(table, message, spark):
    with pytest.raises(sparkcf.InputError, match=message):
        sparkcf.train("bias", table)


def test_a_kernel_is_refused_by_a_model_that_would_ignore_it(shop):
    with pytest.raises(sparkcf.InputError, match="lcrbm takes no kernel"):
        sparkcf.train("lcrbm", shop / "ratings", item_kernel=shop / "items")


def test_saving_keeps_keep_versions_and_the_version_that_it_reads_from(shop, spark, tmp_path):
    first = sparkcf.train("bias", shop / "ratings", keep_versions=2, **QUICK).save(tmp_path)
    loaded = sparkcf.load(tmp_path)
    names = [loaded.save(tmp_path, gate=False) for _ in range(3)]
    assert sorted(os.listdir(tmp_path / "versions")) == [first, *names[1:]]


def test_a_command_leaves_the_callers_session_as_it_was(cli, shop, spark, tmp_path):
    pd.read_parquet(shop / "ratings").assign(time=pd.Timestamp("2020-01-01").as_unit("ns")).to_parquet(tmp_path / "r")
    spark.conf.unset(NANOS)
    cli("train", "bias", "--ratings", tmp_path / "r", "--dry-run")
    assert spark.conf.get(NANOS) == "false"
