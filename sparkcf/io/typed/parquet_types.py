"""Parquet's types that Spark refuses or mistakes. Given a schema, it reads the plain numbers or bytes beneath them."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.io.expressions import column
from sparkcf.io.typed.byte_columns import uuid_text

_PHYSICAL_TYPES: dict[str, T.DataType] = {
    "BOOLEAN": T.BooleanType(),
    "INT32": T.IntegerType(),
    "INT64": T.LongType(),
    "INT96": T.TimestampType(),
    "FLOAT": T.FloatType(),
    "DOUBLE": T.DoubleType(),
    "BYTE_ARRAY": T.BinaryType(),
    "FIXED_LEN_BYTE_ARRAY": T.BinaryType(),
}
_FOREIGN_TYPES = ("UUID", "Time", "Float16", "Null", "Interval", "Geometry", "Geography")
_UNITS_PER_SECOND = {"milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}


@dataclass(frozen=True)
class _Reading:
    stored: T.DataType  # what Spark is told that the file holds
    convert: Callable[[Column], Column] | None = None


def leaf_types(schema: pq.ParquetSchema) -> tuple[tuple[str, str], ...]:
    """Returns the path of each column or nested field, and its type as parquet spells it."""
    return tuple((leaf.path, f"{leaf.physical_type} {leaf.logical_type.to_json()}") for leaf in _leaves(schema))


def has_foreign_types(schema: pq.ParquetSchema) -> bool:
    return any(json.loads(leaf.logical_type.to_json())["Type"] in _FOREIGN_TYPES for leaf in _leaves(schema))


def read_foreign_types(schema: pq.ParquetSchema, load: Callable[[T.StructType], DataFrame]) -> DataFrame:
    """Loads the file with UUIDs and times of day as text, and half floats as floats, at any depth."""
    leaves = _leaves(schema)
    readings = {field.name: _reading(field.type, leaves) for field in schema.to_arrow_schema()}
    frame = load(_struct_type(readings))
    for name, reading in readings.items():
        if reading.convert:
            frame = frame.withColumn(name, reading.convert(column(name)))
    return frame


def from_nanoseconds(values: Column) -> Column:
    return F.timestamp_micros((values.cast("decimal(20)") / 1000).cast("long"))


def _leaves(schema: pq.ParquetSchema) -> Iterator[pq.ColumnSchema]:
    return map(schema.column, range(len(schema)))


def _reading(kind: pa.DataType, leaves: Iterator[pq.ColumnSchema]) -> _Reading:
    """Returns how to read a field. Arrow's type gives the nesting, and parquet lists its leaves in the same order."""
    if isinstance(kind, pa.BaseExtensionType):
        return _reading(kind.storage_type, leaves)
    if pa.types.is_struct(kind):
        fields = {field.name: _reading(field.type, leaves) for field in kind}
        is_converted = any(each.convert for each in fields.values())
        return _Reading(_struct_type(fields), partial(_converted_struct, fields) if is_converted else None)
    if pa.types.is_map(kind):
        key = _reading(kind.key_type, leaves)
        value = _reading(kind.item_type, leaves)
        return _Reading(T.MapType(key.stored, value.stored))
    if pa.types.is_nested(kind):
        member = _reading(kind.value_type, leaves)
        return _Reading(
            T.ArrayType(member.stored), partial(_converted_list, member.convert) if member.convert else None
        )
    return _leaf_reading(next(leaves))


def _leaf_reading(leaf: pq.ColumnSchema) -> _Reading:
    physical = _PHYSICAL_TYPES[leaf.physical_type]
    match json.loads(leaf.logical_type.to_json()):
        case {"Type": "String" | "Enum" | "JSON"}:
            return _Reading(T.StringType())
        case {"Type": "Decimal", "precision": precision, "scale": scale}:
            return _Reading(T.DecimalType(precision, scale))
        case {"Type": "Int", "isSigned": False, "bitWidth": 32}:
            return _Reading(T.LongType())
        case {"Type": "Int", "isSigned": False, "bitWidth": 64}:
            return _Reading(T.DecimalType(20))
        case {"Type": "Date"}:
            return _Reading(T.DateType())
        case {"Type": "Timestamp", "timeUnit": "nanoseconds"}:
            return _Reading(physical, from_nanoseconds)
        case {"Type": "Timestamp", "isAdjustedToUTC": has_zone}:
            return _Reading(T.TimestampType() if has_zone else T.TimestampNTZType())
        case {"Type": "Time", "timeUnit": unit}:
            return _Reading(physical, partial(_time_of_day, _UNITS_PER_SECOND[unit]))
        case {"Type": "UUID"}:
            return _Reading(physical, uuid_text)
        case {"Type": "Float16"}:
            return _Reading(physical, _half_float)
        case {"Type": "Null"}:  # Spark would take it for integers
            return _Reading(physical, lambda _: F.lit(None))
    return _Reading(physical)


def _struct_type(fields: dict[str, _Reading]) -> T.StructType:
    return T.StructType([T.StructField(name, each.stored) for name, each in fields.items()])


def _converted_struct(fields: dict[str, _Reading], values: Column) -> Column:
    members = [
        (each.convert(values[name]) if each.convert else values[name]).alias(name) for name, each in fields.items()
    ]
    return F.when(values.isNotNull(), F.struct(*members))


def _converted_list(convert: Callable[[Column], Column], values: Column) -> Column:
    return F.transform(values, lambda member: convert(member))


def _time_of_day(units_per_second: int, values: Column) -> Column:
    seconds = (values / units_per_second).cast("int")
    parts = (seconds / 3600).cast("int"), (seconds % 3600 / 60).cast("int"), seconds % 60
    return F.when(values.isNotNull(), F.format_string("%02d:%02d:%02d", *parts))


def _half_float(values: Column) -> Column:
    """Returns the value of IEEE 754's binary16, with the low byte first. Infinity and NaN become null."""
    high_first = F.concat(F.substring(values, 2, 1), F.substring(values, 1, 1))
    bits = F.conv(F.hex(high_first), 16, 10).cast("int")
    sign = 1 - 2 * F.shiftright(bits, 15)
    exponent = F.shiftright(bits, 10) % 32
    fraction = bits % 1024
    size = F.when(exponent == 0, fraction * 2.0**-24).when(exponent < 31, (1024 + fraction) * F.pow(2.0, exponent - 25))
    return (sign * size).cast("float")
