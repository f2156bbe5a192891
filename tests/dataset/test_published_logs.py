"""Traits of logs as shops export them, through the commands. Where a message gives advice, it is followed."""

import datetime as dt
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sparkcf.backends.frames import collect
from sparkcf.dataset.cleaning.events import clean_events
from sparkcf.dataset.columns.interactions import as_events
from sparkcf.dataset.inputs import event_rows
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.expressions import as_text
from sparkcf.io.reader import TableReader
from sparkcf.io.roles import TableRole
from sparkcf.io.sources import read_table
from sparkcf.io.table import TableOptions
from tests.support import QUICK, read

LOGS = Path(__file__).parent / "logs"
CLEAN = pd.read_csv(LOGS / "clean/events.csv", dtype=str)
SECONDS = (pd.to_datetime(CLEAN["timestamp"]) - pd.Timestamp(0)).dt.total_seconds()


def events_in(spark, source, **options):
    """(user, item, time, amount) of each event of interest, sorted."""
    is_path = isinstance(source, Path)
    table = (
        read_table(spark, str(source), TableRole("events"), TableOptions(**options), ColumnNames())
        if is_path
        else source
    )
    frame, schema = event_rows(as_events(table, ColumnNames()), {})
    found = clean_events(collect(frame), schema)
    assert not found.time_fault
    rows = found.interactions.having(["ratings", "times", "amounts"])
    columns = found.user_ids[rows.rows], found.item_ids[rows.items], rows.times, rows.amounts
    return pd.DataFrame(dict(zip(("user_id", "item_id", "time", "amount"), columns)))


def assert_is_clean(events, seconds=SECONDS):
    expected = CLEAN[["user_id", "item_id"]].assign(time=seconds).sort_values(["user_id", "item_id"])
    assert events.drop(columns="amount").to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.parametrize(
    "file",
    [
        *(
            "compact_dates/seconds.csv",
            "date_and_time/events.csv",
            "duration_as_time/events.csv",
            "go_times/events.csv",
        ),
        *("label_column/events.csv", "negative_kinds/events.csv", "nested_fields/events.jsonl"),
        *("unused_columns/event_name.csv", "zero_amount/events.csv", "placeholder_ids/not_set.csv"),
    ],
)
def test_a_log_reads_as_the_clean_one(file, spark):
    assert_is_clean(events_in(spark, LOGS / file))


@pytest.mark.parametrize("file", ["compact_dates/days.csv", "unused_columns/t_dat.csv"])
def test_a_date_is_its_midnight(file, spark):
    assert_is_clean(events_in(spark, LOGS / file), SECONDS // 86400 * 86400)


def test_amounts_are_counts_and_never_money(spark):
    assert set(events_in(spark, LOGS / "thousands_amount/events.csv")["amount"]) == {90, 180, 1750, 2000}
    assert events_in(spark, LOGS / "unused_columns/weight.tsv")["amount"].max() == 548
    assert events_in(spark, LOGS / "money_amount/events.csv")["amount"].isna().all()


def test_a_refund_of_money_is_a_return(spark, tmp_path):
    CLEAN.assign(amount=["-$12.50", *["$1,099.00"] * 59]).to_csv(tmp_path / "log", index=False)
    assert len(events_in(spark, tmp_path / "log")) == 59


def test_a_list_of_products_gives_an_event_for_each(spark, tmp_path):
    orders = (
        {"user": {"id": user}, "ts": time, "order": {"products": [{"product_id": item, "quantity": 2}]}}
        for user, item, time in CLEAN.to_numpy()
    )
    (tmp_path / "log").write_text("\n".join(map(json.dumps, orders)))
    assert_is_clean(events := events_in(spark, tmp_path / "log"))
    assert set(events["amount"]) == {2}


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("guest_majority/events.csv", "blank in 83%"),
        ("item_lists/events.tsv", "several items in one cell"),
        ("no_header_order/events.dat", "no header"),
        ("placeholder_ids/guest_zero.parquet", 'the user "0"'),
        ("placeholder_ids/not_set.csv", "lack an item"),
    ],
)
@pytest.mark.cluster
def test_following_the_message_gives_the_clean_log(file, cause, cli):
    command = "train", "trending", "--dry-run", "--events", LOGS / file
    said = cli.refused(*command)
    assert cause in said
    out = cli(*command, *shlex.split(re.search(r"--(set|user-col) ('[^']*'|\S+)", said)[0])).out
    assert "60 events by 12 users of 10 items" in out and "to 2024-05-19 18:38" in out


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles"])
def test_sparks_time_zone_moves_no_time(zone, spark):
    row = dt.date(2024, 3, 10), dt.datetime(2024, 3, 10, 2, 30), dt.datetime(2024, 3, 10, 2, 30, tzinfo=dt.timezone.utc)
    spark.conf.set("spark.sql.session.timeZone", zone)
    try:
        frame = spark.createDataFrame([row], "a date, b timestamp_ntz, c timestamp")
        logs = (frame.selectExpr("1 as user", "2 as item", f"{name} as time") for name in "abc")
        times = [events_in(spark, TableReader(spark).read(log, "events"))["time"][0] for log in logs]
        spelt = list(frame.select([as_text(each) for each in frame.schema]).head())
    finally:
        spark.conf.unset("spark.sql.session.timeZone")
    assert times == [1710028800, 1710037800, 1710037800]
    assert spelt == ["2024-03-10", "2024-03-10 02:30:00", "2024-03-10 02:30:00"]


def test_a_disliked_item_is_never_listed_and_scoring_reads_a_log_as_training_did(cli, tmp_path):
    log = (
        pd.read_csv(LOGS / "negative_kinds/events.csv")
        .rename(columns={"user_id": "rank"})
        .assign(click=np.arange(66) % 2)
    )
    log.to_csv(tmp_path / "log", index=False)
    settings = ["repeats=true", "events.ignore=click", "kinds.Meh=-1", "kinds.purchase=4"]
    flags = [*QUICK, "--user-col", "rank", *(part for each in settings for part in ("--set", each))]
    said = cli("train", "trending", "--events", tmp_path / "log", *flags, "--output", tmp_path / "model").out
    assert "Weights of the kinds: purchase 4, view 1" in said

    log[:2].assign(event_type=["MEH", "thumbsDown"]).to_csv(tmp_path / "late", index=False)
    cli("recommend", "--model", tmp_path / "model", "--events", tmp_path / "late", "--output", tmp_path / "lists")
    lists = read(tmp_path / "lists")[["user_id", "item_id"]].astype(int)
    everything = {(user, item) for user in log["rank"] for item in log["item_id"]}
    assert everything - set(map(tuple, lists.to_numpy())) == {(107, 509), (106, 510), (112, 508), (111, 503)}
