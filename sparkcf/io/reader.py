"""A table in any form that a user gives it: a path, a Spark or pandas DataFrame, or a list of ids."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias, cast

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from sparkcf.errors import InputError
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.id_lists import holds_tables, is_list, require_no_table
from sparkcf.io.roles import TableRole
from sparkcf.io.sources import read_table
from sparkcf.io.table import Table, TableOptions
from sparkcf.io.typed.byte_columns import byte_columns, with_bytes_as_text
from sparkcf.io.typed.renamed_columns import require_one_name, with_one_name_each

TableLike: TypeAlias = DataFrame | pd.DataFrame | str | os.PathLike[str] | Collection[Any]

_ROWS_PER_BATCH = 100_000


@dataclass(frozen=True)
class TableReader:
    spark: SparkSession
    names: ColumnNames = field(default_factory=ColumnNames)
    options: Mapping[str, TableOptions] = field(default_factory=dict)  # by role

    def read(self, source: TableLike, role: str) -> Table:
        """Returns the source as a table whose bytes are text, and whose columns have one name in all its files."""
        table = self._opened(source, TableRole(role))
        table = self._with_text_for_bytes(table)
        table = with_one_name_each(table)
        if table.file_columns and not (table.role.has_interactions or table.role.is_kernel):
            require_one_name(table, self._id_columns(table))
        return table

    def _opened(self, source: TableLike, role: TableRole) -> Table:
        options = self.options.get(role, TableOptions())
        if isinstance(source, str | os.PathLike):
            return read_table(self.spark, os.fspath(source), role, options, self.names)
        if is_list(source) and len(role.sides) == 1 and not role.is_kernel:
            ids = list(cast(Collection[Any], source))
            require_no_table(self.spark, ids, role)
            source = self._of_ids(ids, role)
        if isinstance(source, pd.DataFrame):
            source = _on_spark(self.spark, source, role)
        if not hasattr(source, "sparkSession"):
            raise InputError(f"{role} is a {type(source).__name__}. Give a path, or a Spark or pandas DataFrame.")
        return Table(cast(DataFrame, source), role, f"the {role} table", options)

    def optional(self, source: TableLike | None, role: str) -> Table | None:
        return None if source is None else self.read(source, role)

    def several(self, sources: TableLike, role: str, known_ids: Collection[str] = ()) -> list[Table]:
        """Returns the tables of a list of tables, or else one table, which may be a list of ids."""
        if not is_list(sources):
            return [self.read(sources, role)]
        values = list(cast(Collection[Any], sources))
        if holds_tables(self.spark, values, role, known_ids):
            return [self.read(source, role) for source in values]
        return [self.read(self._of_ids(values, TableRole(role)), role)]

    def _with_text_for_bytes(self, table: Table) -> Table:
        names = byte_columns(table.frame)
        if names and table.role is TableRole.PAIRS:  # whose other columns are passed through as they are
            names = [name for name in names if name in self._id_columns(table).values()]
        frame = with_bytes_as_text(table.frame, names, table.name, table.role, table.options.encoding)
        return replace(table, frame=frame)

    def _id_columns(self, table: Table) -> dict[str, str]:
        found = {side: self.names.find(table, side) for side in table.role.sides}
        return {side: name for side, name in found.items() if name}

    def _of_ids(self, ids: list[Any], role: TableRole) -> pd.DataFrame:
        side = role.sides[-1]
        if any(isinstance(each, str) for each in ids):  # a column has one type
            ids = [str(each) if isinstance(each, int) else each for each in ids]
        return pd.Series(ids, dtype=object).to_frame(getattr(self.names, side) or f"{side}_id")


def _on_spark(spark: SparkSession, frame: pd.DataFrame, role: TableRole) -> DataFrame:
    """Converts the frame through Arrow. Spark's own way makes NaN a value, and reads times in the session's zone."""
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame])
    try:
        table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
        plain = pa.schema(each.with_type(_spark_can_hold(each.type)) for each in table.schema)
        schema = from_arrow_schema(plain)
        table = table.cast(plain).cast(to_arrow_schema(schema), safe=False)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"cannot read the {role} table: {error}. Give each column one name and one type.") from None
    batches = [(bytearray(batch.serialize()),) for batch in table.to_batches(_ROWS_PER_BATCH)]
    return spark.createDataFrame(batches, "batch binary").mapInArrow(partial(_unpacked, table.schema), schema)


def _spark_can_hold(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _spark_can_hold(kind.value_type)
    if pa.types.is_unsigned_integer(kind):
        return pa.decimal128(20) if kind == pa.uint64() else pa.int64()
    return {pa.null(): pa.string(), pa.large_string(): pa.string(), pa.float16(): pa.float32()}.get(kind, kind)


def _unpacked(schema: pa.Schema, rows: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return (pa.ipc.read_record_batch(cell.as_py(), schema) for batch in rows for cell in batch.column(0))
