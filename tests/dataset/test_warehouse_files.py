"""Files as warehouses and lakes write them: ORC, UUIDs, bytes, padding, split dates, empty days and renamed columns."""

import datetime
import hashlib
import json
import re
import shlex
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from sparkcf.backends.failures import step
from sparkcf.cli.config import apply_assignments
from sparkcf.dataset.columns.interactions import as_events
from sparkcf.errors import InputError
from sparkcf.io.cells import TableSchema, parse_times
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.reader import TableReader
from sparkcf.io.table import table_options
from tests.support import saved

pytestmark = pytest.mark.cluster

USERS, ITEMS = ["u1", "u22", "José", "u1"], ["a", "b", "a", "ccc"]
MOMENTS = pd.to_datetime(["2024-01-05 08:00", "2024-01-16 00:00", "2024-06-20 23:00", "2025-11-02 09:00"])
SECONDS = [int(each.timestamp()) for each in MOMENTS]
LOG = pa.table({"user_id": USERS, "item_id": ITEMS, "timestamp": SECONDS})
ROWS = list(zip(USERS, ITEMS, SECONDS))
KEYS = [uuid.uuid5(uuid.NAMESPACE_DNS, each) for each in USERS]


def write(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(table, path)
    elif path.suffix == ".orc":
        orc.write_table(table, path)
    elif path.suffix == ".json":
        path.write_text("\n".join(map(json.dumps, table.to_pylist())) + "\n")
    else:
        table.to_pandas().to_csv(path, index=False)
    return path


def changed(**columns):
    return pa.table({**dict(zip(LOG.column_names, LOG.columns)), **columns})


def reader_with(spark, *assignments):
    tables = {}
    apply_assignments(assignments, tables)
    return TableReader(spark, options=table_options(tables))


def events_in(spark, source, *assignments):
    """The user, the item and the time of each row, from the earliest."""
    with step(spark, "read"):
        rows = as_events(reader_with(spark, *assignments).read(source, "events"), ColumnNames()).frame.collect()
    seconds, _ = parse_times(pa.chunked_array([[row["time"] for row in rows]]), TableSchema())
    return sorted(zip((row["user"] for row in rows), (row["item"] for row in rows), seconds), key=lambda row: row[2])


def first_remedy(error):
    return shlex.split(re.search(r"--set ('[^']*'|\S*[^\s.)])", str(error.value))[1])[0]


def test_orc_is_known_by_its_content_and_a_header_that_starts_like_it_is_not(spark, tmp_path):
    write(LOG, tmp_path / "log.orc").rename(tmp_path / "000000_0")
    assert events_in(spark, tmp_path / "000000_0") == ROWS
    assert events_in(spark, write(LOG.add_column(0, "ORCID", [ITEMS]), tmp_path / "log.csv")) == ROWS


def test_orc_times_with_a_zone_are_read(spark, tmp_path):
    zoned = changed(timestamp=pa.array(MOMENTS.tz_localize("UTC")))
    assert events_in(spark, write(zoned, tmp_path / "log.orc")) == ROWS


def test_parquet_types_that_spark_refuses_are_read_at_any_depth(spark, tmp_path):
    keys = pa.array([each.bytes for each in KEYS], pa.uuid())
    halves = np.array([0.5, -1.25, 6e-8, 65504], np.float16)
    table = changed(
        user_id=keys,
        timestamp=pa.array(MOMENTS).cast(pa.timestamp("ns")),
        context=pa.StructArray.from_arrays([keys, pa.array(range(4), pa.uint32())], ["key", "size"]),
        vector=pa.ListArray.from_arrays([0, 4, 4, 4, 4], pa.array(halves)),
        opens=pa.array([datetime.time(9, 5, 7)] * 4, pa.time32("ms")),
        closes=pa.array([datetime.time(23, 59)] * 4, pa.time64("ns")),
        small=pa.array(range(4), pa.int8()),
        notes=pa.array([[("a", 1)]] * 4, pa.map_(pa.string(), pa.int64())),
    )
    write(table, tmp_path / "log" / "shop=007" / "part.parquet")
    assert events_in(spark, tmp_path / "log") == list(zip(map(str, KEYS), ITEMS, SECONDS))
    first = TableReader(spark).read(tmp_path / "log", "events").frame.head()
    assert tuple(first["context"]) == (str(KEYS[0]), 0) and first["vector"] == list(map(float, halves))
    assert [first[name] for name in ("opens", "closes", "notes", "shop")] == ["09:05:07", "23:59:00", {"a": 1}, "007"]


@pytest.mark.parametrize("form", ["parquet", "orc", "json", "csv"])
def test_an_empty_day_changes_nothing(form, spark, tmp_path):
    kind = pa.float64() if form == "orc" else pa.null()
    write(pa.table({name: pa.array([], kind) for name in LOG.column_names}), tmp_path / f"0.{form}")
    times = changed(timestamp=pa.array(MOMENTS).cast(pa.timestamp("us"))) if form == "parquet" else LOG
    write(times, tmp_path / f"1.{form}")
    write(pa.table({}), tmp_path / f"2.{form}")
    assert events_in(spark, tmp_path) == ROWS


def test_a_column_with_no_values_takes_the_type_that_other_files_give_it(spark, tmp_path):
    write(pa.table({"user_id": [2**60 + 1], "item_id": [1], "tags": [["new"]]}), tmp_path / "0.parquet")
    write(pa.table({"user_id": pa.nulls(1, pa.float64()), "item_id": [2], "tags": [[]]}), tmp_path / "1.parquet")
    rows = TableReader(spark).read(tmp_path, "events").frame.orderBy("item_id").collect()
    assert list(map(tuple, rows)) == [(2**60 + 1, 1, ["new"]), (None, 2, [])]


def test_types_that_cannot_be_united_are_named_with_their_files(spark, tmp_path):
    write(changed(extra=[[1]] * 4)[:2], tmp_path / "0.parquet")
    write(changed(extra=[1] * 4)[2:], tmp_path / "1.parquet")
    with pytest.raises(InputError, match=r'"extra" is array<bigint> in .*0\.parquet') as error:
        events_in(spark, tmp_path)
    assert events_in(spark, tmp_path, first_remedy(error)) == ROWS


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ([each.encode() for each in USERS], USERS),
        ([each.encode().ljust(16, b"\0") for each in USERS], USERS),
        ([each.bytes for each in KEYS], list(map(str, KEYS))),
        ([hashlib.sha1(each.bytes).digest() for each in KEYS], [hashlib.sha1(each.bytes).hexdigest() for each in KEYS]),
    ],
    ids=["text", "filled text", "UUIDs", "hashes"],
)
def test_ids_of_bytes_are_read_as_text(stored, read, spark, tmp_path):
    table = changed(user_id=stored, item_id=[[each.encode()] for each in ITEMS], photo=[b"\xff", b"\xff\x00"] * 2)
    assert events_in(spark, write(table, tmp_path / "log.parquet")) == list(zip(read, ITEMS, SECONDS))


def test_bytes_in_another_encoding_are_read_once_it_is_named(spark, tmp_path):
    path = write(changed(user_id=[each.encode("latin-1") for each in USERS]), tmp_path / "log.parquet")
    with pytest.raises(InputError, match="holds bytes") as error:
        events_in(spark, path)
    assert events_in(spark, path, first_remedy(error)) == ROWS


def test_padded_ids_beside_plain_ones_are_refused_until_they_are_trimmed(cli, tmp_path):
    ids, model = ["a", "b", "ccc"], tmp_path / "model"
    events = saved(tmp_path / "events", user_id=[*"uuvvww"], item_id=ids * 2)
    padded = saved(tmp_path / "padded", item_id=[each.ljust(3) for each in ids], kind=[*"xxy"])
    train = ["train", "trending", "--events", events, "--items", padded, "--set", "validation=0", "--output", model]
    assert "spaces" in (said := cli.refused(*train)) and "items.trim_ids=true" in said
    assert "describes 3 of the 3" in cli(*train, "--set", "items.trim_ids=true").out
    denied = saved(tmp_path / "denied", item_id=["a  ", "ccc"])
    score = ["recommend", "--model", model, "--anonymous", "--deny", denied, "--output", tmp_path / "lists"]
    assert "spaces" in (said := cli.refused(*score)) and "deny.trim_ids=true" in said
    cli(*score, "--set", "deny.trim_ids=true")
    assert list(pd.read_parquet(tmp_path / "lists")["item_id"]) == ["b"]


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_date_is_joined_from_its_partitions(form, spark, tmp_path):
    for row, moment in enumerate(MOMENTS):
        write(LOG.drop(["timestamp"])[row : row + 1], tmp_path / f"{moment:year=%Y/month=%m/day=%d/hour=%H}/0.{form}")
    assert events_in(spark, tmp_path) == ROWS


@pytest.mark.parametrize(
    "spellings",
    [
        {"YR": "%y", "Mo": "%b", "DD": "%d.0", "HH": "%H"},
        {
            "eventYear": "%Y",
            "eventMonth": "%m",
            "eventDay": "%d",
            "time": "%H:%M",
            "ship_year": "%Y",
            "ship_month": "1",
        },
        {"year": "%Y", "month": "%B", "date": "%d", "hour": "%H", "minute": "%M"},
    ],
    ids="-".join,
)
def test_a_date_is_joined_from_columns_of_any_usual_spelling(spellings, spark, tmp_path):
    parts = {name: list(MOMENTS.strftime(spelling)) for name, spelling in spellings.items()}
    assert events_in(spark, write(changed(**parts).drop(["timestamp"]), tmp_path / "log.parquet")) == ROWS


@pytest.mark.parametrize(
    ("form", "old", "new"),
    [
        ("parquet", "user_id", "customer_id"),
        ("orc", "item_id", "sku"),
        ("json", "timestamp", "happened"),
        ("csv", "user_id", "account no"),
    ],
)
def test_a_renamed_column_is_refused_until_it_is_declared(form, old, new, spark, tmp_path):
    write(LOG[:2], tmp_path / f"0.{form}")
    write(LOG[2:3].rename_columns([new if each == old else each for each in LOG.column_names]), tmp_path / f"1.{form}")
    write(LOG[3:], tmp_path / f"2.{form}")
    with pytest.raises(InputError, match=f'lacks the column "{old}".* has "{new}"') as error:
        events_in(spark, tmp_path)
    assert events_in(spark, tmp_path, first_remedy(error)) == ROWS


def test_files_may_spell_a_name_differently_and_have_columns_of_their_own(spark, tmp_path):
    write(changed(quantity=[1] * 4)[:2], tmp_path / "orders.parquet")
    write(
        LOG.rename_columns(["userId", "item_id", "timestamp"]).append_column("page", [ITEMS])[2:],
        tmp_path / "v.parquet",
    )
    assert events_in(spark, tmp_path) == ROWS


def test_a_renamed_id_of_a_rule_is_refused(spark, tmp_path):
    write(pa.table({"item_id": ["a"]}), tmp_path / "0.parquet")
    write(pa.table({"sku": ["b"]}), tmp_path / "1.parquet")
    with pytest.raises(InputError, match=r"deny\.renamed\.sku=item_id"):
        TableReader(spark).read(tmp_path, "deny")
