"""Splitting ratings or events into training and test rows, before anything is learnt from them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypedDict

import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkcf.backends.shard_tables import joined
from sparkcf.dataset.columns.interactions import InteractionTable
from sparkcf.dataset.inputs import Inputs
from sparkcf.errors import InputError, unknown_name
from sparkcf.io.cells import TableSchema, parse_times
from sparkcf.io.times import date_in_words

SPLITS = ("random", "kfold", "time", "new-users", "new-items")


class SplitRecord(TypedDict):
    how: str
    cut: float | None
    flatters: bool


class Split(NamedTuple):
    how: str
    folds: list[tuple[Inputs, InteractionTable]]  # the training inputs and the test table
    words: str  # what is tested on
    cut: float | None = None  # the time that the test rows come after
    flatters: bool = False  # timed rows were drawn at random

    def record(self) -> SplitRecord:
        return {"how": self.how, "cut": self.cut, "flatters": self.flatters}


def usual_split(inputs: Inputs) -> str:
    """Returns the split to use when none is named. Lists are made for the future, so a log is judged on it."""
    return "time" if not inputs.ratings and inputs.resolved_names.time else "random"


def split(inputs: Inputs, how: str | None, share: float, folds: int, seed: int) -> Split:
    """Returns the training and test parts. Events beside ratings are cut alike, to give no test row away."""
    how = how or usual_split(inputs)
    if how not in SPLITS:
        raise unknown_name("split", how, SPLITS)
    if not 0 < share < 1 or not 2 <= folds <= 20:
        raise InputError("--test-share must lie between 0 and 1, and --folds from 2 to 20.")
    tables = [table for table in (inputs.ratings, inputs.events) if table]
    cut = None
    if how == "time":
        tables = list(map(_timed, tables))
        cut = _cut(tables[0], share)
        masks = [F.coalesce(F.col("time") > cut, F.lit(False))]
    else:
        masks = _by_hash(how, share, folds, seed)
    main = tables[0]
    parts = [
        (
            replace(inputs, **{each.role: each.where(~mask) for each in tables}),  # type: ignore[arg-type]
            replace(main.where(mask), name=f"the test part of {main.name}"),
        )
        for mask in masks
    ]
    words = {
        "random": f"a random {share:.0%} of the pairs",
        "kfold": f"each of {folds} random parts of the pairs in turn",
        "time": f"the latest {share:.0%} of the rows, which are those after {date_in_words(cut or 0)}",
    }.get(how, f"every row of {share:.0%} of the {how.removeprefix('new-')}, drawn at random")
    return Split(how, parts, words, cut, how in ("random", "kfold") and bool(main.names.time))


def _by_hash(how: str, share: float, folds: int, seed: int) -> list[Column]:
    """Returns a mask of the test rows for each fold. Hashing keeps a pair's repeats on one side."""
    keys = {"new-users": ["user"], "new-items": ["item"]}.get(how, ["user", "item"])
    hashed = F.xxhash64(*(F.col(key).cast("string") for key in keys), F.lit(str(seed)))
    draw = F.pmod(hashed, F.lit(2**40)) / 2**40
    return [F.floor(draw * folds) == fold for fold in range(folds)] if how == "kfold" else [draw < share]


def _timed(table: InteractionTable) -> InteractionTable:
    """Returns the table with its times as seconds."""
    if not table.names.time:
        raise InputError(f"--split time needs a time column, and {table.name} has none. Name it with --time-col.")
    schema = ", ".join(f"{name} {'double' if name == 'time' else kind}" for name, kind in table.frame.dtypes)
    cells = TableSchema(table.name, table.role, table.options.day_first)
    return replace(table, frame=table.frame.mapInArrow(partial(_with_seconds, cells), schema))


def _cut(table: InteractionTable, share: float) -> float:
    cuts = table.frame.where(F.col("user").isNotNull()).select("time").approxQuantile("time", [1 - share, 1.0], 1e-4)
    if not cuts or cuts[0] == cuts[1]:
        raise InputError(
            f'column "{table.names.time}" of {table.name} has too few distinct times to split by. Use --split random.'
        )
    return cuts[0]


def _with_seconds(cells: TableSchema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches):
        seconds = pa.array(parse_times(table["time"], cells)[0], from_pandas=True)
        yield from table.set_column(table.column_names.index("time"), "time", seconds).to_batches()
