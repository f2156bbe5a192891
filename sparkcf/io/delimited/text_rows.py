"""Letting Spark read delimited text."""

import string
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.files import load_literally
from sparkcf.io.delimited.text import TextLayout
from sparkcf.io.delimited.undecodable import java_name, refusing_replacements
from sparkcf.io.expressions import column
from sparkcf.io.names import squeeze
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
        """Says whether a value may span lines. That stops a file from being split, so it is for small tables."""
        return self.options.is_on("multiLine", self.role.has_attributes or "16" in self.options.encoding)


def read_text(
    spark: SparkSession, paths: list[str], partitions: Sequence[str], layout: TextLayout, table: TextTable, base: str
) -> DataFrame:
    """Returns the files' rows, with every column as text."""
    cells = [f"_cell{number}" for number in range(len(layout.names))]
    reader = csv_reader(spark, layout, table, [*cells, *partitions])
    if partitions:
        reader = reader.option("basePath", base)
    frame = load_literally(reader, paths).where(~_is_blank_or_heading(cells, layout))
    frame = refusing_replacements(frame, cells, table.name, table.role, table.options.encoding)
    named = [F.trim(cell).alias(header) for cell, header in zip(cells, layout.names) if header]
    in_file = set(map(squeeze, layout.names))
    return frame.select(*named, *(column(each) for each in partitions if squeeze(each) not in in_file))


def csv_reader(spark: SparkSession, layout: TextLayout, table: TextTable, columns: Sequence[str]) -> DataFrameReader:
    reading: dict[str, str | bool] = {
        "sep": layout.separator,
        "encoding": java_name(table.options.encoding, table.role),
        "escape": '"',
        "multiLine": table.multi_line,
        "ignoreLeadingWhiteSpace": True,
        "ignoreTrailingWhiteSpace": True,
    }
    if table.multi_line:
        reading["lineSep"] = layout.line_end  # or CRLF and LF could not be mixed
    reading |= table.options.options
    reading["recursiveFileLookup"] = False  # the files are listed already
    schema = T.StructType([T.StructField(each, T.StringType()) for each in columns])
    return spark.read.format("csv").options(**reading).schema(schema)


def _is_blank_or_heading(cells: list[str], layout: TextLayout) -> Column:
    """Marks the rows that are blank or headings. The last character settles most, at a fraction of a regex's cost."""
    joined = F.concat_ws("", *cells)
    ignored = string.whitespace + '"\ufeff'
    may_be = F.substring(joined, -1, 1).isin("", *ignored, *(each[-1:] for each in layout.skipped))
    return F.when(may_be, F.regexp_replace(joined, f"[{ignored}]", "").isin("", *layout.skipped)).otherwise(False)
