"""Letting Spark read delimited text."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.files import load_literally
from sparkcf.io.column_names import squeeze
from sparkcf.io.delimited.text import TextLayout
from sparkcf.io.delimited.undecodable import java_name, refusing_replacements
from sparkcf.io.expressions import column
from sparkcf.io.roles import TableRole
from sparkcf.io.table import TableOptions


@dataclass(frozen=True)
class TextTable:
    name: str
    role: TableRole
    options: TableOptions
    id_names: Sequence[str]
    used_names: Sequence[str]  # of the columns that a row may not leave out

    @property
    def multi_line(self) -> bool:
        """It stops a file from being split, so by default it is kept for the small tables that hold prose."""
        return self.options.is_on("multiLine", self.role.has_attributes or "16" in self.options.encoding)


def read_text(
    spark: SparkSession, paths: list[str], partitions: Sequence[str], layout: TextLayout, table: TextTable, base: str
) -> DataFrame:
    """Every column as text."""
    cells = [f"_cell{number}" for number in range(len(layout.names))]
    reader = csv_reader(spark, layout, table, [*cells, *partitions]).options(
        **({"basePath": base} if partitions else {})
    )
    frame = load_literally(reader, paths).where(~_is_blank_or_heading(cells, layout))
    frame = refusing_replacements(frame, cells, table.name, table.role, table.options.encoding)
    named = [F.trim(cell).alias(header) for cell, header in zip(cells, layout.names) if header]
    in_file = set(map(squeeze, layout.names))
    return frame.select(*named, *(column(each) for each in partitions if squeeze(each) not in in_file))


def csv_reader(spark: SparkSession, layout: TextLayout, table: TextTable, columns: Sequence[str]) -> DataFrameReader:
    reading: dict[str, Any] = {
        "sep": layout.separator,
        "encoding": java_name(table.options.encoding, table.role),
        "escape": '"',
        "multiLine": table.multi_line,
        **({"lineSep": layout.line_end} if table.multi_line else {}),  # or CRLF and LF could not be mixed
        "ignoreLeadingWhiteSpace": True,
        "ignoreTrailingWhiteSpace": True,
        **table.options.options,
        "recursiveFileLookup": False,  # the files are listed already
    }
    schema = T.StructType([T.StructField(each, T.StringType()) for each in columns])
    return spark.read.format("csv").options(**reading).schema(schema)


def _is_blank_or_heading(cells: list[str], layout: TextLayout) -> Column:
    """The last character settles most rows, at a fraction of a regex's cost."""
    joined, ignored = F.concat_ws("", *cells), string.whitespace + '"\ufeff'
    may_be = F.substring(joined, -1, 1).isin("", *ignored, *(each[-1:] for each in layout.skipped))
    return F.when(may_be, F.regexp_replace(joined, f"[{ignored}]", "").isin("", *layout.skipped)).otherwise(False)
