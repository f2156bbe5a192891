"""Attribute tables and kernel tables, in the one shape that the rest of the package reads."""

from collections.abc import Iterator
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from sparkcf.dataset.columns.history import current_rows
from sparkcf.dataset.columns.ids import IdColumn
from sparkcf.errors import InputError
from sparkcf.features.attributes import AttributeSchema
from sparkcf.io.column_names import SIMILARITY, ColumnNames
from sparkcf.io.conditions import chosen_rows
from sparkcf.io.expressions import as_text, column, number_column
from sparkcf.io.names import is_row_number, squeeze
from sparkcf.io.option_types import AttributeKind
from sparkcf.io.table import Table


def attribute_rows(table: Table, names: ColumnNames) -> tuple[DataFrame, AttributeSchema]:
    """Returns the id and then every other column as text, so that a value is the same in every file format."""
    table = _flat(replace(table, frame=chosen_rows(table)))
    key = IdColumn.of(table, names, table.role.sides[0])
    chosen = [key.ids.cast("string").alias("id")]
    spelt: dict[str, str] = {}
    for each in table.frame.schema:
        name = squeeze(each.name)
        if each.name == key.name or not name or is_row_number(each.name):
            continue
        first = spelt.setdefault(name, each.name)
        if first != each.name:
            raise InputError(f'{table.name} has both "{first}" and "{each.name}". Rename or remove one.')
        chosen.append(as_text(each).alias(f"attribute_{name}"))
    schema = AttributeSchema(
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
    return current_rows(table.frame.select(chosen)), schema


def _flat(table: Table) -> Table:
    """Returns the table with a column for each field of an object, such as `labels.topic`."""
    columns = [leaf for each in table.frame.schema for leaf in _leaves(column(each.name), each.name, each.dataType)]
    return replace(table, frame=table.frame.select(columns))


def _leaves(values: Column, name: str, kind: T.DataType) -> Iterator[Column]:
    if not isinstance(kind, T.StructType) or not kind.fields:
        yield values.alias(name)
        return
    for each in kind:
        yield from _leaves(values.getField(each.name), f"{name}.{each.name}", each.dataType)


def _declared(table: Table) -> dict[str, AttributeKind]:
    """Returns the declared kinds by squeezed name. An object's kind holds for each of its fields."""
    declared: dict[str, AttributeKind] = {}
    for name, kind in sorted(table.options.attributes.items(), key=lambda each: len(each[0])):
        fields = [each for each in table.frame.columns if "." in each and squeeze(each.split(".")[0]) == squeeze(name)]
        is_column = squeeze(name) in map(squeeze, table.frame.columns)
        declared |= dict.fromkeys(map(squeeze, fields if fields and not is_column else [name]), kind)
    return declared


def kernel_rows(table: Table, names: ColumnNames) -> DataFrame:
    """Returns the columns first, second and similarity."""
    if len(table.frame.columns) != 3:
        raise InputError(
            f"{table.name} has {len(table.frame.columns)} columns, but a kernel has three: id, id, similarity. "
            "Write a square matrix as one row per pair."
        )
    given = [squeeze(name) for name in table.frame.columns]
    columns = ["first", "second"]
    columns.insert(given.index(SIMILARITY) if SIMILARITY in given else 2, SIMILARITY)
    table = replace(table, frame=table.frame.toDF(*columns))
    side = table.role.sides[0]
    ids = [IdColumn(table, name, side, side in names.decimal).ids.alias(name) for name in ("first", "second")]
    return table.frame.select(*ids, number_column(table, SIMILARITY).alias(SIMILARITY))
