"""The shapes and formats in which scores leave."""

import re

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.files import Location, load_literally
from sparkcf.io.expressions import column

FORMATS = ("parquet", "json", "csv")
# A spreadsheet runs a cell that starts with one of these, unless it is only a number.
_FORMULA = r"^(?![+-]?\d+(\.\d+)?\z)(?=\s*[=+\-@]|[\t\r])"
_CSV = {"header": "true", "escape": '"', "ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
_PLURALS = {"score": "scores", "prediction": "predictions", "basis": "bases", "because": "because"}


def nested(rows: DataFrame, members: str) -> DataFrame:
    """Returns a row for each list. The column before `rank` becomes the array `members`, and later ones arrays too."""
    place = rows.columns.index("rank")
    keys = rows.columns[: place - 1]
    names = {rows.columns[place - 1]: members}
    names |= {name: _PLURALS[name] for name in rows.columns[place + 1 :]}
    entry = F.struct("rank", *(column(name).alias(plural) for name, plural in names.items()))
    lists = rows.groupBy(list(map(column, keys))).agg(F.sort_array(F.collect_list(entry)).alias("_list"))
    return lists.where(F.size("_list") > 0).select(
        *map(column, keys), *(F.col("_list")[each].alias(each) for each in names.values())
    )


def entries(rows: DataFrame, members: str | None) -> int:
    """Returns how many rows these were before they were nested."""
    if not members:
        return rows.count()
    is_text = dict(rows.dtypes)[members] == "string"
    length = "json_array_length" if is_text else "size"
    return rows.agg(F.sum(F.expr(f"{length}({members})"))).collect()[0][0] or 0


def with_json_text(rows: DataFrame, kinds: tuple[type, ...]) -> DataFrame:
    """Returns the rows with the columns of these types as JSON text, for a format that lacks the types."""
    return rows.select(
        [
            F.to_json(column(each.name)).alias(each.name) if isinstance(each.dataType, kinds) else column(each.name)
            for each in rows.schema
        ]
    )


def write_rows(rows: DataFrame, place: Location, kind: str, members: str | None) -> int:
    """Writes the rows in the format `kind`, and returns how many entries arrived there."""
    reader = place.spark.read.format(kind)
    if kind == "parquet":
        rows.write.parquet(place.uri)
        if not members:
            return place.parquet_rows()
    elif kind == "json":
        rows.write.option("ignoreNullFields", "false").json(place.uri)
    else:
        rows = _for_a_spreadsheet(rows)
        reader = reader.options(multiLine="true", **_CSV)
        rows.write.options(emptyValue="", **_CSV).csv(place.uri)
    return entries(load_literally(reader.schema(rows.schema), [place.uri]), members)


def _for_a_spreadsheet(rows: DataFrame) -> DataFrame:
    """Returns the rows with an apostrophe before each text or column name that would be a formula."""
    rows = with_json_text(rows, (T.ArrayType, T.MapType, T.StructType))
    python_formula = _FORMULA.replace(r"\z", r"\Z")
    columns = []
    for field in rows.schema:
        cells = column(field.name)
        if field.dataType == T.StringType():
            cells = F.regexp_replace(cells, _FORMULA, "'")
        columns.append(cells.alias(re.sub(python_formula, "'", field.name)))
    return rows.select(columns)
