"""Uniting the files of one table that give a column different types."""

from collections import defaultdict
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.failures import JAVA_ERRORS
from sparkcf.errors import InputError
from sparkcf.io.expressions import as_text, column
from sparkcf.io.names import squeeze
from sparkcf.io.table import TableOptions
from sparkcf.io.typed.byte_columns import byte_columns, with_bytes_as_text


def united(frames: dict[str, DataFrame], role: str, options: TableOptions) -> DataFrame:
    """Returns the rows of all the frames, given by their first file. A type counts only where it has a value."""
    if len(frames) > 1:
        filled = {file: frame for file, frame in frames.items() if not frame.isEmpty()}
        frames = filled or dict([next(iter(frames.items()))])
    for name in _disputed(frames):
        frames = _with_one_type(frames, name, role, options)
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames.values())


def _disputed(frames: dict[str, DataFrame]) -> list[str]:
    kinds = defaultdict(set)
    for frame in frames.values():
        for name, kind in frame.dtypes:
            kinds[name.lower()].add(kind)
    return [name for name, its in kinds.items() if len(its - {"void"}) > 1]


def _with_one_type(frames: dict[str, DataFrame], name: str, role: str, options: TableOptions) -> dict[str, DataFrame]:
    frames = dict(frames)
    is_ignored = squeeze(name) in options.ignored
    fields = {}
    for file, field in _fields(frames, name).items():
        frame = frames[file]
        if is_ignored or frame.where(column(field.name).isNotNull()).isEmpty():
            frames[file] = frame.withColumn(field.name, F.lit(None))
            continue
        if field.name in byte_columns(frame):
            frames[file] = with_bytes_as_text(frame, [field.name], file, role, options.encoding)
        fields[file] = frames[file].schema[field.name]
    kinds = {field.dataType for field in fields.values()}
    if len(kinds) <= 1 or all(isinstance(kind, T.NumericType) for kind in kinds):
        return frames
    # Spark would make the id 007 a number, and unite two types of time by its own time zone.
    if T.BinaryType() not in kinds and (T.StringType() in kinds or all(isinstance(k, T.AtomicType) for k in kinds)):
        return frames | {file: frames[file].withColumn(field.name, as_text(field)) for file, field in fields.items()}
    _require_common_type(frames, fields, role, options)
    return frames


def _fields(frames: dict[str, DataFrame], name: str) -> dict[str, T.StructField]:
    return {file: field for file, frame in frames.items() for field in frame.schema if field.name.lower() == name}


def _require_common_type(
    frames: dict[str, DataFrame], fields: dict[str, T.StructField], role: str, options: TableOptions
) -> None:
    (first_file, first), *others = fields.items()
    own = frames[first_file].select(column(first.name))
    for file, field in others:
        try:
            own.unionByName(frames[file].select(column(field.name)), allowMissingColumns=True).schema  # noqa: B018
        except JAVA_ERRORS:
            raise InputError(
                f'column "{first.name}" is {first.dataType.simpleString()} in {first_file}, but '
                f"{field.dataType.simpleString()} in {file}. Give it one type, or do without it: "
                f"{options.ignoring(role, [first.name])}"
            ) from None
