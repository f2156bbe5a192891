"""Attribute tables and kernel tables, in the one shape that the rest of the package reads."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from sparkcf.dataset.columns.history import current_rows
from sparkcf.dataset.columns.ids import IdColumn
from sparkcf.errors import InputError
from sparkcf.features.attributes import AttributeSchema
from sparkcf.io.column_names import SIMILARITY, ColumnNames, is_row_number, squeeze
from sparkcf.io.expressions import as_text, column, number_column
from sparkcf.io.table import Table


def attribute_rows(table: Table, names: ColumnNames) -> tuple[DataFrame, AttributeSchema]:
    """The id, then every other column as text, so that a value means the same in every file format."""
    table = _flat(table)
    key = IdColumn.of(table, names, table.role.sides[0])
    chosen, seen = [key.ids.cast("string").alias("id")], {"": key.name}
    for each in (each for each in table.frame.schema if each.name != key.name and squeeze(each.name)):
        if is_row_number(each.name):
            continue
        if (other := seen.setdefault(squeeze(each.name), each.name)) != each.name:
            raise InputError(f'{table.name} has both "{other}" and "{each.name}". Rename or remove one.')
        chosen.append(as_text(each).alias(f"attribute_{squeeze(each.name)}"))
    return current_rows(table.frame.select(chosen)), AttributeSchema(
        table.name,
        table.role,
        key.name,
        shown={squeeze(name): name for name in table.frame.columns if not is_row_number(name)},
        overrides=_declared(table),
        day_first=table.options.day_first,
        arrays=frozenset(squeeze(name) for name, kind in table.frame.dtypes if kind.startswith("array")),
        id_was_named=bool(table.options.id) or key.name == dict(names.own_ids).get(table.role),
        decimal=table.options.decimal,
    )


def _flat(table: Table) -> Table:
    """Each field of an object becomes a column, such as `labels.topic`."""
    columns = [leaf for each in table.frame.schema for leaf in _leaves(column(each.name), each.name, each.dataType)]
    return replace(table, frame=table.frame.select(columns))


def _leaves(values: Column, name: str, kind: T.DataType) -> Iterator[Column]:
    if not isinstance(kind, T.StructType) or not kind.fields:
        yield values.alias(name)
        return
    for each in kind:
        yield from _leaves(values.getField(each.name), f"{name}.{each.name}", each.dataType)


def _declared(table: Table) -> dict[str, Any]:
    """By squeezed name. A kind that is declared for an object holds for each of its fields."""
    declared: dict[str, Any] = {}
    for name, kind in sorted(table.options.attributes.items(), key=lambda each: len(each[0])):
        fields = [each for each in table.frame.columns if "." in each and squeeze(each.split(".")[0]) == squeeze(name)]
        is_column = squeeze(name) in map(squeeze, table.frame.columns)
        declared |= dict.fromkeys(map(squeeze, fields if fields and not is_column else [name]), kind)
    return declared


def kernel_rows(table: Table, names: ColumnNames) -> DataFrame:
    if len(table.frame.columns) != 3:
        raise InputError(
            f"{table.name} has {len(table.frame.columns)} columns, but a kernel has three: id, id, similarity. "
            "Write a square matrix as one row per pair."
        )
    given, columns, side = list(map(squeeze, table.frame.columns)), ["first", "second"], table.role.sides[0]
    columns.insert(given.index(SIMILARITY) if SIMILARITY in given else 2, SIMILARITY)
    table = replace(table, frame=table.frame.toDF(*columns))
    ids = (IdColumn(table, name, side, side in names.decimal).ids.alias(name) for name in ("first", "second"))
    return table.frame.select(*ids, number_column(table, SIMILARITY).alias(SIMILARITY))
