"""Spark expressions that read a column alike in every file format and time zone."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.failures import INPUT_ERROR_MARK
from sparkcf.errors import InputError
from sparkcf.io.table import Table

_EPOCH = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"
_NO_TEXT = r"[\x00-\x08\uFFFD]"  # Java reads what is not UTF-8 as the last


def quoted_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def column(name: str) -> Column:
    """Returns the column of this name, which may hold dots and backticks."""
    return F.col(quoted_name(name))


def refuse(message: str, example: Column) -> Column:
    """Returns an expression that fails the job with an InputError. `{}` in the message stands for the example."""
    before, _, after = message.rpartition("{}")
    shown = F.regexp_replace(F.substring(example.cast("string"), 1, 80), r"\s", " ")
    return F.raise_error(F.concat(F.lit(INPUT_ERROR_MARK + before), shown, F.lit(after)))


def number_column(table: Table, name: str) -> Column:
    """Returns a column of numbers as doubles. Text stays text, to be parsed where a bad value can be shown."""
    kind = table.frame.schema[name].dataType
    if isinstance(kind, T.NumericType | T.BooleanType | T.NullType):
        return column(name).cast("double")
    if isinstance(kind, T.StringType):
        return column(name)
    raise InputError(f'column "{name}" of {table.name} is {kind.simpleString()}, but must hold numbers.')


def time_column(table: Table, name: str) -> Column:
    """Returns a date or a timestamp as seconds since 1970, without the time zone that a cast would bring in."""
    kind = table.frame.schema[name].dataType
    times = column(name)
    if isinstance(kind, T.DateType | T.TimestampNTZType):
        return (times.cast("timestamp_ntz") - F.expr(_EPOCH)).cast("decimal(20, 6)").cast("double")
    return times.cast("double") if isinstance(kind, T.TimestampType) else number_column(table, name)


def as_text(field: T.StructField) -> Column:
    """Returns the column as text. An array's members, and a map's `key: value` pairs, have bars between them."""
    return _text(column(field.name), field.dataType)


def _text(values: Column, kind: T.DataType) -> Column:
    if isinstance(kind, T.TimestampType):  # in UTC, whatever Spark's time zone
        zero = F.lit(0)
        return (F.expr(_EPOCH) + F.make_dt_interval(zero, zero, zero, values.cast("decimal(18, 6)"))).cast("string")
    if type(kind).__name__ == "VectorUDT":
        from pyspark.ml.functions import vector_to_array  # slow to import, and rarely needed

        values = vector_to_array(values)
        kind = T.ArrayType(T.DoubleType())
    if isinstance(kind, T.MapType):
        pair = T.StructType([T.StructField("key", kind.keyType), T.StructField("value", kind.valueType)])
        values = F.map_entries(values)
        kind = T.ArrayType(pair)
    if isinstance(kind, T.ArrayType):
        member = kind.elementType
        if isinstance(member, T.NumericType | T.StringType):  # a cast is far quicker than a function of each
            return F.array_join(values.cast("array<string>"), "|")
        return F.array_join(F.transform(values, lambda each: _text(each, member)), "|")
    if isinstance(kind, T.StructType):
        return F.concat_ws(": ", *(_text(values.getField(each.name), each.dataType) for each in kind))
    if isinstance(kind, T.BinaryType):  # of bytes that are no text, only whether they are equal matters
        return F.when(values.cast("string").rlike(_NO_TEXT), F.md5(values)).otherwise(values.cast("string"))
    return values.cast("string")
