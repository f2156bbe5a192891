"""Ids that an export has changed: `1.0` beside `1`, and `NA` for none."""

import logging
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.data import decimals
from sparkcf.data.options import Table
from sparkcf.errors import InputError

log = logging.getLogger(__name__)

DOTTED = r"^-?\d+\.0+$"
_NO_ID = ("NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N", "Total", "TOTAL", "Grand Total")


@dataclass(frozen=True)
class IdColumn:
    side: str  # user or item
    ids: DataFrame  # in its only column
    dotted: bool  # whether some end in .0
    table: Table | None = None  # None for a model's own


@dataclass(frozen=True)
class Survey:
    rows: int
    named: int  # rows whose first id is there
    columns: list[IdColumn]


def survey(table: Table, frame: DataFrame, sides: dict[str, str]) -> Survey:
    """One pass over a table, which warns of ids such as NA. `sides` has the side of each of the frame's id columns."""
    texts = _text_columns(frame, sides)
    found = [F.max(F.when(F.col(each).endswith("0"), F.col(each).rlike(DOTTED))) for each in texts]
    found += [F.collect_set(F.when(F.col(each).isin(*_NO_ID), F.col(each))) for each in texts]
    first = F.count(next(iter(sides)) if table.role == "events" else F.lit(1))
    rows, named, *results = frame.agg(F.count(F.lit(1)), first, *found).collect()[0]
    blanks = sorted({each for spelt in results[len(texts) :] for each in spelt})
    if blanks and table.options.missing_ids is None:
        option = shlex.quote(f"{table.role}.missing_ids={','.join(blanks)}")
        log.warning(
            f'{table.name} has the id "{blanks[0]}", which is read as a real one. If it stands for none: --set {option}'
        )
    dotted = dict(zip(texts, results))
    return Survey(
        rows, named, [IdColumn(side, frame.select(name), bool(dotted.get(name)), table) for name, side in sides.items()]
    )


def id_columns(table: Table, frame: DataFrame, sides: dict[str, str]) -> list[IdColumn]:
    """As a survey finds them, but with no pass over a table whose ids are all integers."""
    if _text_columns(frame, sides):
        return survey(table, frame, sides).columns
    return [IdColumn(side, frame.select(name), False, table) for name, side in sides.items()]


def require_one_spelling(columns: Sequence[IdColumn]) -> None:
    """pandas writes whole numbers as 1.0 once a column has a gap, which would make two people of one."""
    for side in ("user", "item"):
        mine = [each for each in columns if each.side == side and not _is_declared_exact(each)]
        if any(each.dotted for each in mine) and any(each.table for each in mine):
            _report(side, mine, _twins(mine))


def _text_columns(frame: DataFrame, names: Iterable[str]) -> list[str]:
    return [name for name in names if dict(frame.dtypes)[name] == "string"]


def _is_declared_exact(column: IdColumn) -> bool:
    return column.table is not None and column.table.options.whole_ids is False


def _twins(columns: list[IdColumn]) -> list[tuple[str, int, str, int]]:
    """Two ids that are spelt both ways, at most: each spelling, and the number of a column that has it."""
    numbered = (
        each.ids.select(F.col(each.ids.columns[0]).cast("string").alias("id"), F.lit(number).alias("column"))
        for number, each in enumerate(columns)
    )
    ids = reduce(lambda left, right: left.union(right), numbered).distinct()
    dotted = ids.where(F.col("id").rlike(DOTTED)).select(decimals.plain(F.col("id")), "id", "column")
    twins = ids.join(dotted.toDF("id", "dotted", "dotted_in"), "id")
    if own := [number for number, each in enumerate(columns) if each.table is None]:
        twins = twins.where(~(F.col("column").isin(own) & F.col("dotted_in").isin(own)))
    first = twins.groupBy("id").agg(F.min(F.struct("column", "dotted", "dotted_in")))
    return [(row[0], *row[1]) for row in first.orderBy(F.length("id"), "id").head(2)]


def _report(side: str, columns: list[IdColumn], twins: list[tuple[str, int, str, int]]) -> None:
    """A single pair may be two real ids."""
    if not twins:
        return
    plain, plain_in, dotted, dotted_in = twins[0]
    tables = columns[plain_in].table, columns[dotted_in].table
    here, there = (table.name if table else "the model" for table in tables)
    where = (
        f'both "{plain}" and "{dotted}" in {here}'
        if here == there
        else f'"{plain}" in {here} and "{dotted}" in {there}'
    )
    if tables[1]:
        role = tables[1].role
        remedy = f"If they are one {side}: --set {role}.whole_ids=true (or false, if they are two)."
    else:
        remedy = f"Spell them as the model does, or train it with whole_ids=true for the table that has {dotted}."
    message = f"{side} ids are spelt in two ways: {where}. {remedy}"
    if len(twins) > 1:
        raise InputError(message)
    log.warning(message)
