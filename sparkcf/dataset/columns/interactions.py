"""A table of ratings or events, with its columns found and in the one shape that the rest of the package reads."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.failures import step
from sparkcf.backends.frames import collect
from sparkcf.dataset.columns.ids import IdColumn
from sparkcf.dataset.columns.roles import RoleFinder, Roles
from sparkcf.dataset.columns.sample import LABELS, ColumnSample
from sparkcf.errors import InputError
from sparkcf.io import values
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.decimal_ids import plain_decimal
from sparkcf.io.expressions import as_text, column, number_column, refuse, time_column
from sparkcf.io.names import squeeze
from sparkcf.io.table import Table
from sparkcf.io.typed.byte_columns import byte_columns, with_bytes_as_text
from sparkcf.io.typed.renamed_columns import require_one_name

# An id that was taken for none without being declared; whether one was declared none; and whether a label is 0.
NOTES = ("placeholder", "excused", "passed_over")
_PLAIN_TYPES = T.NumericType, T.StringType, T.BooleanType, T.NullType, T.DateType, T.TimestampType, T.TimestampNTZType
_SAMPLED_ROWS = 10_000  # enough to judge a column's role by its values
_SAMPLED_CHARACTERS = 80  # of a cell


@dataclass(frozen=True)
class InteractionTable(Table):
    """A table whose frame has user and item; rating, time, kind, amount, basket and value, if found; any `NOTES`."""

    roles: Roles = field(default_factory=lambda: Roles(ColumnNames()))
    stored_as: dict[str, tuple[str, str]] = field(default_factory=dict)  # for each role, a name and a Spark type
    thousands: str = ""  # the signs that group the digits of its amounts
    value_thousands: str = ""  # and of its values
    options_role: str | None = None  # under which the user gives its options, if not its own

    @property
    def names(self) -> ColumnNames:
        return self.roles.names

    def where(self, mask: Column) -> "InteractionTable":
        return replace(self, frame=self.frame.where(mask))


def as_ratings(table: Table, given: ColumnNames) -> InteractionTable:
    return _shaped(table, given, rated=True)


def as_events(table: Table, given: ColumnNames) -> InteractionTable:
    return _shaped(table, given, rated=False)


def _shaped(source: Table, given: ColumnNames, rated: bool) -> InteractionTable:
    """Returns the table with its columns found, and under the package's own names."""
    if isinstance(source, InteractionTable):  # a part of one that was split
        return source
    table = _with_an_item_per_row(source, given)
    table = _with_nested_bytes_as_text(table, source)
    user = IdColumn.of(table, given, "user")
    item = IdColumn.of(table, given, "item")
    required = _required_names(table, given, user, item, rated)

    sample = _sample_of(table)
    finder = RoleFinder(table, given, required, sample)
    ids = [user.ids.alias("user"), item.ids.alias("item")]
    roles = finder.of_ratings() if rated else finder.of_events()
    require_one_name(table, roles.names.named())
    if roles.date_parts:
        table = replace(table, frame=table.frame.withColumn(roles.date_parts.name, roles.date_parts.joined()))

    frame = table.frame.select([*ids, *_values(table, roles), *_notes_on_ids(user, item, rated)])
    return InteractionTable(
        **vars(replace(table, frame=frame)),
        roles=roles,
        stored_as=_stored_as(table, source, roles.names),
        thousands=_thousands(table, roles.names.amount, sample),
        value_thousands=_value_thousands(table, roles.names.value, sample),
    )


def _required_names(table: Table, given: ColumnNames, user: IdColumn, item: IdColumn, rated: bool) -> ColumnNames:
    """Returns the names of the ids and of any rating, which must be different columns."""
    decimal = tuple(key.side for key in (user, item) if isinstance(key.type, T.DecimalType))
    rating = given.require(table, "rating") if rated else None
    required = ColumnNames(user.name, item.name, rating, decimal=decimal)
    found = required.named()
    require_one_name(table, found)
    if len(set(found.values())) < len(found):
        raise InputError(f"the {' and '.join(found)} columns of {table.name} must differ: {', '.join(found.values())}.")
    return required


def _sample_of(table: Table) -> ColumnSample:
    kinds = {each.name: each.dataType for each in table.frame.schema}
    readable = [name for name, kind in kinds.items() if isinstance(kind, _PLAIN_TYPES) or kind.typeName() == "time"]
    return ColumnSample(readable, partial(_sampled, table, readable))


def _notes_on_ids(user: IdColumn, item: IdColumn, rated: bool) -> Iterator[Column]:
    placeholders = [each for each in (user.placeholder, item.placeholder) if each is not None]
    if placeholders:
        yield F.coalesce(*placeholders).alias("placeholder")
    if not user.table.options.missing_ids:
        return
    if rated:
        yield (user.is_declared_missing | item.is_declared_missing).alias("excused")
    else:  # an event with no user is a guest's, and needs no excuse
        yield (item.is_declared_missing & user.ids.isNotNull()).alias("excused")


def _stored_as(table: Table, source: Table, names: ColumnNames) -> dict[str, tuple[str, str]]:
    """Returns the name and the Spark type that each role's column gets in outputs."""
    stored_as = {}
    for meaning, name in names.named().items():
        output_name = name if name in source.frame.columns else _flat_name(name)
        stored_as[meaning] = (output_name, table.frame.schema[name].dataType.simpleString())
    return stored_as


def _values(table: Table, roles: Roles) -> Iterator[Column]:
    """Yields the columns beside the ids."""
    names = roles.names
    schema = table.frame.schema
    if names.rating:
        yield number_column(table, names.rating).alias("rating")
    if names.time and roles.time_of_day:
        date = F.regexp_replace(as_text(schema[names.time]), r"[ T]00:00(:00(\.0+)?)?Z?$", "")
        yield F.when(date != "", F.concat_ws(" ", date, as_text(schema[roles.time_of_day]))).alias("time")
    elif names.time:
        yield time_column(table, names.time).alias("time")
    if names.event:
        yield column(names.event).cast("string").alias("kind")
    if names.amount:
        yield number_column(table, names.amount).alias("amount")
    elif roles.money:
        yield F.when(column(roles.money).cast("string").rlike(r"^\D*[-\u2212(].*[1-9]"), -1.0).alias("amount")
    if names.basket:
        text = F.trim(column(names.basket).cast("string"))
        yield F.when(~F.lower(text).isin("", *values.MISSING), F.xxhash64(plain_decimal(text))).alias("basket")
    if names.value:
        yield number_column(table, names.value).alias("value")
    if names.label:
        yield _is_passed_over(table, names.label).alias("passed_over")


def _is_passed_over(table: Table, label: str) -> Column:
    text = F.regexp_replace(F.lower(F.trim(column(label).cast("string"))), r"[.,]0+$", "")
    passed = [spelt for spelt, value in LABELS.items() if value == 0]
    taken = [spelt for spelt, value in LABELS.items() if value == 1]
    is_taken = text.isNull() | text.isin(*taken, *values.MISSING) | text.rlike(r"^\d+$")
    bad = refuse(f'column "{label}" of {table.name} holds "{{}}", but a label is 0 or 1. Mend the row.', text)
    return F.when(text.isin(passed), True).when(is_taken, False).otherwise(bad)


def _with_an_item_per_row(table: Table, given: ColumnNames) -> Table:
    """Returns the table made flat, with a row for each item of a list."""
    table = _flat(table)
    for each in table.frame.schema:
        is_list = isinstance(each.dataType, T.ArrayType) and isinstance(each.dataType.elementType, T.StructType)
        if is_list and not given.find(table, "item"):
            exploded = _flat(replace(table, frame=table.frame.withColumn(each.name, F.explode(column(each.name)))))
            if given.find(exploded, "item"):
                table = exploded
    item = given.require(table, "item")
    sign = table.options.item_separator
    if isinstance(table.frame.schema[item].dataType, T.ArrayType):
        return replace(table, frame=table.frame.withColumn(item, F.explode(column(item))))
    if not sign:
        return table
    members = F.split(F.regexp_replace(column(item).cast("string"), r"""^\[|\]$|["']""", ""), rf"\Q{sign}\E")
    members = F.filter(F.transform(members, lambda each: F.trim(each)), lambda each: each != "")
    return replace(table, frame=table.frame.withColumn(item, F.explode(members)))


def _flat(table: Table) -> Table:
    """Returns the table without its ignored columns, and with nested fields under dotted names."""
    ignored = table.options.ignored
    frame = table.frame
    while any(isinstance(each.dataType, T.StructType) for each in frame.schema):
        frame = frame.select([inner for each in frame.schema for inner in _fields(each, ignored)])
    kept = [column(name) for name in frame.columns if squeeze(name) not in ignored]
    return replace(table, frame=frame.select(kept))


def _with_nested_bytes_as_text(table: Table, source: Table) -> Table:
    """Returns the table with text for the bytes that were fields, or members of lists. The reader did the others."""
    nested = [name for name in byte_columns(table.frame) if name not in byte_columns(source.frame)]
    return replace(table, frame=with_bytes_as_text(table.frame, nested, table.name, table.role, table.options.encoding))


def _fields(outer: T.StructField, ignored: set[str]) -> list[Column]:
    if squeeze(outer.name) in ignored:
        return []
    if not isinstance(outer.dataType, T.StructType):
        return [column(outer.name)]
    return [column(outer.name).getField(name).alias(f"{outer.name}.{name}") for name in outer.dataType.names]


def _flat_name(path: str) -> str:
    """Returns the name for an output's column: `properties.sku` is `sku`, and `user.id` is `user_id`."""
    *_, parent, leaf = f".{path}".split(".")
    return f"{parent}_{leaf}" if leaf.lower() == "id" else leaf


def _sampled(table: Table, names: list[str]) -> pd.DataFrame:
    """Returns a sample of these columns as text. It has the same rows however the table is ordered or split."""
    fields = [table.frame.schema[name] for name in names]
    short = [
        F.substring(column(each.name), 1, _SAMPLED_CHARACTERS) if each.dataType == T.StringType() else column(each.name)
        for each in fields
    ]
    frame = table.frame.select([each.alias(name) for each, name in zip(short, names)])
    frame = frame.orderBy(F.xxhash64(*map(column, names))).limit(_SAMPLED_ROWS)
    with step(frame.sparkSession, f"look at the columns of {table.name}"):
        rows = collect(frame.select([as_text(each).alias(f"_{place}") for place, each in enumerate(fields)]))
    return rows.to_pandas().set_axis(names, axis=1) if rows else pd.DataFrame(columns=names, dtype=object)


def thousands_by_column(table: Table, names: list[str]) -> dict[str, str]:
    """Returns the signs that group the digits in each of these columns of numbers."""
    sample = _sample_of(table)
    return {name: _thousands(table, name, sample) for name in names}


def _thousands(table: Table, name: str | None, sample: ColumnSample) -> str:
    """Returns the signs that group the digits of the amounts, if there are any and they are text."""
    if not name or table.frame.schema[name].dataType != T.StringType():
        return ""
    return _thousands_in(sample.values(name), table, name)


def _value_thousands(table: Table, name: str | None, sample: ColumnSample) -> str:
    """Returns the signs that group the digits of the values, which must all be in one currency."""
    if not name or table.frame.schema[name].dataType != T.StringType():
        return ""
    text = sample.values(name)
    digits = values.money_digits(text)
    currencies = sorted(values.currencies(values.with_leading_minus(text[~np.isnan(values.numbers(digits))])))
    if len(currencies) > 1:
        raise InputError(
            f'column "{name}" of {table.name} has values in several currencies, such as {currencies[0]} and '
            f"{currencies[1]}. Convert them to one."
        )
    return _thousands_in(digits, table, name)


def _thousands_in(text: pd.Series, table: Table, name: str) -> str:
    if table.options.decimal:
        return "," if table.options.decimal == "point" else "."
    try:
        return values.thousands_signs(text)
    except values.AmbiguousNumbers as example:
        raise InputError(example.in_words(f'column "{name}" of {table.name}', table.role)) from None
