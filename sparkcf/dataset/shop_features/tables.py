"""Finding the columns of the tables of features, on Spark."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.dataset.columns.ids import id_values
from sparkcf.dataset.columns.interactions import thousands_by_column
from sparkcf.dataset.shop_features.feature import PAIR
from sparkcf.dataset.shop_features.rows import FeatureSchema, not_numeric
from sparkcf.errors import InputError
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.expressions import number_column, time_column
from sparkcf.io.id_lists import is_list
from sparkcf.io.names import is_row_number, squeeze
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.io.roles import SIDES, Side
from sparkcf.io.table import Table

_LISTED = "listed"  # the one feature of a table of bare pairs


@dataclass(frozen=True)
class FeatureTable:
    source: Table
    names: ColumnNames
    number: int
    sides: list[Side]
    time: str | None
    value_columns: list[str]  # as the source has them

    @classmethod
    def of(cls, source: Table, names: ColumnNames, number: int) -> "FeatureTable":
        ids = {side: name for side in SIDES if (name := names.find(source, side))}
        if not ids:
            names.require(source, "item")
        time = names.find(source, "time")
        unread = source.options.ignored | {squeeze(name) for name in (*ids.values(), time) if name}
        columns = [name for name in source.frame.columns if squeeze(name) not in unread and not is_row_number(name)]
        if not columns and len(ids) == 1:
            raise InputError(
                f"{source.name} (--features) has no feature. Its columns are: {', '.join(source.frame.columns)}. "
                "Add one of numbers, or of true and false."
            )
        return cls(source, names, number, list(ids), time, columns)

    @property
    def kind(self) -> str:
        return PAIR if len(self.sides) > 1 else self.sides[0]

    @property
    def columns(self) -> list[str]:
        """Returns the names of its features."""
        return self.value_columns or [_LISTED]

    def rows(self, renamed: dict[str, str] | None = None) -> tuple[DataFrame, FeatureSchema]:
        """Returns the rows that have their ids, and their schema, in which some columns may have new names."""
        names = {name: name for name in self.columns} | (renamed or {})
        source = self.source
        selected = [id_values(source, self.names, side).alias(side) for side in self.sides]
        if self.time:
            selected.append(time_column(source, self.time).alias("time"))
        selected += [self._values(name).alias(f"value_{place}") for place, name in enumerate(names)]
        thousands = thousands_by_column(source, self.value_columns)
        schema = FeatureSchema(
            table=source.name,
            role=source.role.value,
            day_first=source.options.day_first,
            number=self.number,
            kind=self.kind,
            columns=list(names.values()),
            is_timed=bool(self.time),
            thousands={names[name]: signs for name, signs in thousands.items()},
        )
        return source.frame.select(selected).dropna(subset=list(map(str, self.sides))), schema

    def _values(self, name: str) -> Column:
        if not self.value_columns:
            return F.lit(1.0)
        kind = self.source.frame.schema[name].dataType
        if not isinstance(kind, T.NumericType | T.BooleanType | T.StringType | T.NullType):
            raise not_numeric(self.source.name, name, f"is {kind.simpleString()}")
        return number_column(self.source, name)


def read_features(reader: TableReader, sources: TableLike | None) -> list[FeatureTable]:
    """Opens one table or several. A feature is known by its column and by what it describes, and not by its table."""
    if sources is None:
        return []
    several = cast(Collection[Any], sources) if is_list(sources) else [sources]
    opened = [reader.read(source, "features") for source in several]
    tables = [FeatureTable.of(source, reader.names, number) for number, source in enumerate(opened)]
    _require_distinct_names(tables)
    return tables


def _require_distinct_names(tables: Sequence[FeatureTable]) -> None:
    holders: dict[tuple[str, str], str] = {}
    for table in tables:
        for column in table.columns:
            key = table.kind, squeeze(column)
            if key in holders:
                raise InputError(
                    f'the feature "{column}" is in {holders[key]}, and again in {table.source.name} (--features). '
                    "Name each feature once. If these are parts of one table, give their folder or a pattern."
                )
            holders[key] = table.source.name
