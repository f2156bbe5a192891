"""Splitting ratings into training and test rows, before anything is learnt from them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.data.cells import TableSchema, parse_times
from sparkcf.data.columns import column, id_column, select_ratings
from sparkcf.data.inputs import Inputs
from sparkcf.data.options import Table
from sparkcf.engine.shard_tables import joined
from sparkcf.errors import InputError

SPLITS = ("random", "kfold", "time", "new-users", "new-items")


def split(inputs: Inputs, how: str, share: float, folds: int, seed: int) -> list[tuple[Inputs, Table]]:
    """(training inputs, test table) for each fold. Hashing keeps a pair's repeats on one side."""
    if not 0 < share < 1 or not 2 <= folds <= 20:
        raise InputError("--test-share must lie between 0 and 1, and --folds from 2 to 20.")
    table, names = inputs.ratings, inputs.resolved_names
    if how == "time":
        table, masks = _by_time(inputs, share)
    else:
        keys = {"new-users": [names.user], "new-items": [names.item]}.get(how, [names.user, names.item])
        hashed = F.xxhash64(*(id_column(table, str(key)).cast("string") for key in keys), F.lit(str(seed)))
        draw = F.pmod(hashed, F.lit(2**40)) / 2**40
        masks = [F.floor(draw * folds) == fold for fold in range(folds)] if how == "kfold" else [draw < share]
    return [
        (
            replace(inputs, ratings=replace(table, frame=table.frame.where(~mask))),
            replace(table, frame=table.frame.where(mask), name=f"the test part of {table.name}"),
        )
        for mask in masks
    ]


def _by_time(inputs: Inputs, share: float) -> tuple[Table, list[Column]]:
    table = inputs.ratings
    frame, names = select_ratings(table, inputs.names)
    if not names.time:
        raise InputError(f"--split time needs a time column, and {table.name} has none. Name it with --time-col.")
    schema = ", ".join(f"{name} {'double' if name == 'time' else kind}" for name, kind in frame.dtypes)
    cells = TableSchema(table.name, day_first=table.options.day_first)
    timed: DataFrame = frame.mapInArrow(partial(_with_seconds, cells), schema)
    cuts = timed.approxQuantile("time", [1 - share, 1.0], 1e-4)
    if not cuts or cuts[0] == cuts[1]:
        raise InputError(
            f'column "{names.time}" of {table.name} has too few distinct times to split by. Use --split random.'
        )
    renamed = timed.toDF(str(names.user), str(names.item), str(names.rating), names.time)
    return replace(table, frame=renamed), [F.coalesce(column(names.time) > cuts[0], F.lit(False))]


def _with_seconds(cells: TableSchema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches):
        seconds = pa.array(parse_times(table["time"], cells), from_pandas=True)
        yield from table.set_column(3, "time", seconds).to_batches()
