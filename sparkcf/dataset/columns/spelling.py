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
    """Returns what one pass over a table finds. `sides` has the side of each of the frame's id columns."""
    texts = _text_columns(frame, sides)
    is_blank = [F.col(name).isNull() for name in sides]
    is_passed_over = _flag(frame, "passed_over")
    placeholder = F.col("placeholder") if "placeholder" in frame.columns else F.lit(None).cast("string")
    counted = {
        "rows": ~is_passed_over,
        "guests": is_blank[0] & ~is_passed_over,
        "unnamed": (is_blank[0] | is_blank[-1]) & ~is_passed_over,
        "passed_over": is_passed_over,
        "excused": _flag(frame, "excused") & ~is_passed_over,
        "with_placeholder": placeholder.isNotNull(),
    }
    found = frame.agg(
        *(F.count(F.when(condition, 1)).alias(name) for name, condition in counted.items()),
        F.collect_set(placeholder).alias("placeholders"),
        *(F.max(_has_addition(F.col(name))).alias(f"additions_in_{name}") for name in texts),
    ).collect()[0]
    placeholders = tuple(sorted(found["placeholders"]))
    if placeholders:
        _report_placeholders(table, placeholders, found["with_placeholder"], found["rows"] + found["passed_over"])
    with_additions = [name for name in texts if found[f"additions_in_{name}"]]
    return Survey(
        rows=found["rows"],
        guests=found["guests"],
        unnamed=found["unnamed"],
        passed_over=found["passed_over"],
        excused=found["excused"],
        placeholders=placeholders,
        columns=[IdSpelling(side, frame.select(name), name in with_additions, table) for name, side in sides.items()],
    )


def _flag(frame: DataFrame, name: str) -> Column:
    """Returns a column of flags, which is false where it is null or if the frame lacks it."""
    return F.coalesce(name, F.lit(False)) if name in frame.columns else F.lit(False)


def _report_placeholders(table: Table, placeholders: tuple[str, ...], count: int, rows: int) -> None:
    finding = f'{count:,} of the {rows:,} rows of {table.name} have an id such as "{placeholders[0]}"'
    remedy = TableSchema(table.name, table.role, missing_ids=table.options.missing_ids).declaring(placeholders)
    if count > rows / 2:
        raise InputError(f"{finding}, which is none. Mend the export; or, to leave them out: {remedy}")
    log.warning(f"{finding}, which is taken for none. To say so: {remedy}")


def id_spellings(table: Table, frame: DataFrame, sides: dict[str, str]) -> list[IdSpelling]:
    """Returns the id columns as a survey finds them, with no pass over a table whose ids are all integers."""
    if _text_columns(frame, sides):
        return survey(table, frame, sides).columns
    return [IdSpelling(side, frame.select(name), False, table) for name, side in sides.items()]


def require_one_spelling(columns: Sequence[IdSpelling]) -> None:
    """Refuses ids that are spelt in two ways, as when pandas writes 1 as 1.0 in a column with a gap."""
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
    """Returns up to two ids that are spelt both ways: each spelling, and the number of a column that has it."""
    numbered = (
        each.ids.select(F.col(each.ids.columns[0]).cast("string").alias("id"), F.lit(number).alias("column"))
        for number, each in enumerate(columns)
    )
    ids = reduce(lambda left, right: left.union(right), numbered).distinct()
    longer = ids.where(_has_addition(F.col("id"))).select(plain_decimal(F.trim("id")), "id", "column")
    twins = ids.join(longer.toDF("id", "longer", "longer_in"), "id")
    own = [number for number, each in enumerate(columns) if each.table is None]
    if own:
        twins = twins.where(~(F.col("column").isin(own) & F.col("longer_in").isin(own)))
    first = twins.groupBy("id").agg(F.min(F.struct("column", "longer", "longer_in")))
    return [(row[0], *row[1]) for row in first.orderBy(F.length("id"), "id").head(2)]


def _report(side: str, columns: list[IdSpelling], twins: list[tuple[str, int, str, int]]) -> None:
    """Refuses several twins, and only warns of one pair, which may be two real ids."""
    if not twins:
        return
    plain, plain_in, longer, longer_in = twins[0]
    plain_table = columns[plain_in].table
    longer_table = columns[longer_in].table
    here = plain_table.name if plain_table else "the model"
    there = longer_table.name if longer_table else "the model"
    where = (
        f'both "{plain}" and "{longer}" in {here}'
        if here == there
        else f'"{plain}" in {here} and "{longer}" in {there}'
    )
    option = "whole_ids"
    if longer != longer.strip(" "):
        option = "trim_ids"
        where += ", which is padded with spaces"
    if longer_table:
        role = longer_table.role
        remedy = f"If they are one {side}: --set {role}.{option}=true (or false, if they are two)."
    else:
        remedy = f"Spell them as the model does, or train it with {option}=true for the table that has {longer}."
    message = f"{side} ids are spelt in two ways: {where}. {remedy}"
    if len(twins) > 1:
        raise InputError(message)
    log.warning(message)
