"""Attribute tables and kernel tables, in the one shape that the rest of the package reads."""

from dataclasses import replace

from pyspark.sql import DataFrame

from sparkcf.dataset.columns.ids import IdColumn
from sparkcf.errors import InputError
from sparkcf.features.attributes import AttributeSchema
from sparkcf.io.column_names import SIMILARITY, ColumnNames, is_row_number, squeeze
from sparkcf.io.expressions import as_text, number_column
from sparkcf.io.table import Table


def attribute_rows(table: Table, names: ColumnNames) -> tuple[DataFrame, AttributeSchema]:
    """The id, then every other column as text, so that a value means the same in every file format."""
    key = IdColumn.of(table, names, table.role.sides[0])
    chosen, seen = [key.ids.cast("string").alias("id")], {"": key.name}
    for each in (each for each in table.frame.schema if each.name != key.name and squeeze(each.name)):
        if is_row_number(each.name):
            continue
        if (other := seen.setdefault(squeeze(each.name), each.name)) != each.name:
            raise InputError(f'{table.name} has both "{other}" and "{each.name}". Rename or remove one.')
        chosen.append(as_text(each).alias(f"attribute_{squeeze(each.name)}"))
    return table.frame.select(chosen), AttributeSchema(
        table.name,
        table.role,
        key.name,
        shown={squeeze(name): name for name in table.frame.columns if not is_row_number(name)},
        overrides={squeeze(name): kind for name, kind in table.options.attributes.items()},
        day_first=table.options.day_first,
        arrays=frozenset(squeeze(name) for name, kind in table.frame.dtypes if kind.startswith("array")),
        id_was_named=bool(table.options.id) or key.name == dict(names.own_ids).get(table.role),
    )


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
