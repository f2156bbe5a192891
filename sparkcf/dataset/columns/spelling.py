"""Ids that an export has changed: `1.0` or a padded `1` beside `1`, and `NA` or `undefined` for none."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.errors import InputError
from sparkcf.io.cells import TableSchema
from sparkcf.io.decimal_ids import plain_decimal
from sparkcf.io.table import Table

log = logging.getLogger(__name__)

DOTTED = r"^-?\d+\.0+$"


@dataclass(frozen=True)
class IdSpelling:
    side: str  # user or item
    ids: DataFrame  # in its only column
    has_additions: bool  # whether some end in .0, or have spaces around them
    table: Table | None = None  # None for a model's own


@dataclass(frozen=True)
class Survey:
    rows: int
    guests: int  # rows with no user
    unnamed: int  # with no user, or no item
    passed_over: int  # these are not among the others
    excused: int
    placeholders: tuple[str, ...]
    columns: list[IdSpelling]


def survey(table: Table, frame: DataFrame, sides: dict[str, str]) -> Survey:
    """One pass over a table. `sides` has the side of each of the frame's id columns."""
    texts, (first, *_, last) = _text_columns(frame, sides), [F.col(name).isNull() for name in (*sides, *sides)]
    passed, excused = (
        F.coalesce(*[name] * (name in frame.columns), F.lit(False)) for name in ("passed_over", "excused")
    )
    spelt = F.col("placeholder") if "placeholder" in frame.columns else F.lit(None).cast("string")
    kinds = ~passed, first & ~passed, (first | last) & ~passed, passed, excused & ~passed, spelt.isNotNull()
    found = [F.max(_has_addition(F.col(each))) for each in texts]
    row = frame.agg(*(F.count(F.when(each, 1)) for each in kinds), F.collect_set(spelt), *found).collect()[0]
    (rows, guests, unnamed, passed_over, excused_rows, count), spellings = row[:6], tuple(sorted(row[6]))
    if count:
        finding = f'{count:,} of the {rows + passed_over:,} rows of {table.name} have an id such as "{spellings[0]}"'
        remedy = TableSchema(table.name, table.role, missing_ids=table.options.missing_ids).declaring(spellings)
        if count > (rows + passed_over) / 2:
            raise InputError(f"{finding}, which is none. Mend the export; or, to leave them out: {remedy}")
        log.warning(f"{finding}, which is taken for none. To say so: {remedy}")
    added = dict(zip(texts, row[7:]))
    columns = [IdSpelling(side, frame.select(name), bool(added.get(name)), table) for name, side in sides.items()]
    return Survey(rows, guests, unnamed, passed_over, excused_rows, spellings, columns)


def id_spellings(table: Table, frame: DataFrame, sides: dict[str, str]) -> list[IdSpelling]:
    """As a survey finds them, but with no pass over a table whose ids are all integers."""
    if _text_columns(frame, sides):
        return survey(table, frame, sides).columns
    return [IdSpelling(side, frame.select(name), False, table) for name, side in sides.items()]


def require_one_spelling(columns: Sequence[IdSpelling]) -> None:
    """pandas writes whole numbers as 1.0 once a column has a gap, which would make two people of one."""
    for side in ("user", "item"):
        mine = [each for each in columns if each.side == side and not _is_declared_exact(each)]
        if any(each.has_additions for each in mine) and any(each.table for each in mine):
            _report(side, mine, _twins(mine))


def _has_addition(ids: Column) -> Column:
    return ids.startswith(" ") | ids.endswith(" ") | (ids.endswith("0") & ids.rlike(DOTTED))


def _text_columns(frame: DataFrame, names: Iterable[str]) -> list[str]:
    return [name for name in names if dict(frame.dtypes)[name] == "string"]


def _is_declared_exact(column: IdSpelling) -> bool:
    return column.table is not None and False in (column.table.options.whole_ids, column.table.options.trim_ids)


def _twins(columns: list[IdSpelling]) -> list[tuple[str, int, str, int]]:
    """Two ids that are spelt both ways, at most: each spelling, and the number of a column that has it."""
    numbered = (
        each.ids.select(F.col(each.ids.columns[0]).cast("string").alias("id"), F.lit(number).alias("column"))
        for number, each in enumerate(columns)
    )
    ids = reduce(lambda left, right: left.union(right), numbered).distinct()
    longer = ids.where(_has_addition(F.col("id"))).select(plain_decimal(F.trim("id")), "id", "column")
    twins = ids.join(longer.toDF("id", "longer", "longer_in"), "id")
    if own := [number for number, each in enumerate(columns) if each.table is None]:
        twins = twins.where(~(F.col("column").isin(own) & F.col("longer_in").isin(own)))
    first = twins.groupBy("id").agg(F.min(F.struct("column", "longer", "longer_in")))
    return [(row[0], *row[1]) for row in first.orderBy(F.length("id"), "id").head(2)]


def _report(side: str, columns: list[IdSpelling], twins: list[tuple[str, int, str, int]]) -> None:
    """A single pair may be two real ids."""
    if not twins:
        return
    plain, plain_in, longer, longer_in = twins[0]
    tables = columns[plain_in].table, columns[longer_in].table
    here, there = (table.name if table else "the model" for table in tables)
    where = (
        f'both "{plain}" and "{longer}" in {here}'
        if here == there
        else f'"{plain}" in {here} and "{longer}" in {there}'
    )
    option = "whole_ids"
    if longer != longer.strip(" "):
        option, where = "trim_ids", f"{where}, which is padded with spaces"
    if tables[1]:
        role = tables[1].role
        remedy = f"If they are one {side}: --set {role}.{option}=true (or false, if they are two)."
    else:
        remedy = f"Spell them as the model does, or train it with {option}=true for the table that has {longer}."
    message = f"{side} ids are spelt in two ways: {where}. {remedy}"
    if len(twins) > 1:
        raise InputError(message)
    log.warning(message)
