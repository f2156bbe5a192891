"""Parquet, ORC and JSON Lines, which bring their own columns and types."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import unquote

from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import types as T

from sparkcf.backends.failures import JAVA_ERRORS, explained
from sparkcf.backends.files import Location, load_literally
from sparkcf.backends.session import location
from sparkcf.backends.settings import set_if_allowed, setting_for_now, spark_setting
from sparkcf.errors import InputError
from sparkcf.io.delimited.text import HEAD_BYTES
from sparkcf.io.delimited.undecodable import java_name, refusing_replacements, require_utf8
from sparkcf.io.expressions import column
from sparkcf.io.listing import Listing
from sparkcf.io.table import TableOptions
from sparkcf.io.typed.mixed_types import united
from sparkcf.io.typed.parquet_types import from_nanoseconds, has_foreign_types, leaf_types, read_foreign_types

_NANOS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"
_CANNOT_MERGE = "CANNOT_MERGE|Failed to merge|Failed merging"

_Fields: TypeAlias = tuple[tuple[str, str], ...]  # each column's name and type


def read_parquet(spark: SparkSession, listing: Listing, role: str, options: TableOptions) -> DataFrame:
    """Returns the rows with every file's columns, and not only the first one's."""
    try:
        with setting_for_now(spark, _NANOS_AS_LONG, "false"):
            frame = _load_merged(spark, "parquet", listing, options)
            if not any(re.fullmatch(r"timestamp\w*\(\d\)", kind) for _, kind in frame.dtypes):
                return frame
    except JAVA_ERRORS as error:
        # The index is out of bounds in a file that has no columns.
        if not re.search(f"NANOS|PARQUET_TYPE_|Index 0 out of bounds|{_CANNOT_MERGE}", str(error)):
            raise
    return _read_parquet_by_schema(spark, listing, role, options)


def _read_parquet_by_schema(spark: SparkSession, listing: Listing, role: str, options: TableOptions) -> DataFrame:
    """Reads each group of like files by its own schema, and unites them.

    Spark merges no two types, reads pandas' nanoseconds only as numbers, and refuses some types, such as UUID.
    """
    reads_nanoseconds = set_if_allowed(spark, _NANOS_AS_LONG, "true")
    frames = {}
    for fields, files in _by_schema(spark, listing, lambda file: leaf_types(file.parquet_schema())):
        nanos = [name for name, kind in fields if re.search("Timestamp.*nanoseconds", kind)]
        if nanos and not reads_nanoseconds:
            raise InputError(
                f"{files[0]} has times in nanoseconds, which this Spark may not read. Write them in microseconds: "
                'in pandas, to_parquet(coerce_timestamps="us").'
            )
        load = partial(_load_alike, spark, "parquet", files, listing, options)
        schema = location(spark, files[0]).parquet_schema()
        frame = read_foreign_types(schema, load) if has_foreign_types(schema) else load()
        for name in nanos:
            if dict(frame.dtypes).get(name) == "bigint":
                frame = frame.withColumn(name, from_nanoseconds(column(name)))
        frames[files[0]] = frame
    return united(frames, role, options)


def parquet_columns(spark: SparkSession, file: str) -> list[str]:
    with suppress(InputError):  # Spark passes over a file of no bytes, and may have been told to pass over a broken one
        return location(spark, file).parquet_schema().to_arrow_schema().names
    return []


def read_orc(spark: SparkSession, listing: Listing, role: str, options: TableOptions) -> DataFrame:
    """Returns the rows with every file's columns, and not only the first one's."""
    try:
        frame = _load_merged(spark, "orc", listing, options)
        frame.schema  # noqa: B018 (Spark Connect would find a fault only later)
        return frame
    except JAVA_ERRORS as error:
        if not re.search(_CANNOT_MERGE, str(error)):
            raise
    groups = _by_schema(spark, listing, lambda file: _orc_fields(spark, file.uri))
    frames = {files[0]: _load_alike(spark, "orc", files, listing, options) for _, files in groups}
    return united(frames, role, options)


def orc_columns(spark: SparkSession, file: str) -> list[str]:
    return [name for name, _ in _orc_fields(spark, file)] if location(spark, file).stamp()[0] else []


def _orc_fields(spark: SparkSession, file: str) -> _Fields:
    try:
        return tuple(load_literally(spark.read.format("orc"), [file]).dtypes)
    except JAVA_ERRORS as error:
        if "UNABLE_TO_INFER_SCHEMA" not in str(error):  # which is said of a file that has no columns
            raise
        return ()


def _by_schema(
    spark: SparkSession, listing: Listing, fields_of: Callable[[Location], _Fields]
) -> list[tuple[_Fields, list[str]]]:
    """Returns the groups of files that have the same fields and partitions. A file with no column is in none."""
    groups = defaultdict(list)
    for file, partitions in listing.files.items():
        place = location(spark, file)
        size = place.stamp()[0]
        fields = fields_of(place) if size else ()
        if fields:
            groups[fields, partitions].append(file)
    if not groups:
        raise InputError(f"{listing.roots[0]} has no columns. Check the job that writes it.")
    return [(fields, files) for (fields, _), files in groups.items()]


def _load_merged(spark: SparkSession, form: str, listing: Listing, options: TableOptions) -> DataFrame:
    reading = {"mergeSchema": len(listing.files) > 1, "recursiveFileLookup": listing.recursive, **options.options}
    return _load(spark.read.format(form).options(**reading), listing.roots, listing)


def _load_alike(
    spark: SparkSession,
    form: str,
    files: list[str],
    listing: Listing,
    options: TableOptions,
    schema: T.StructType | None = None,
) -> DataFrame:
    """Loads some of the listed files, which have the same fields and partitions."""
    base = {"basePath": listing.base} if listing.files[files[0]] else {}
    reading = {**options.options, "mergeSchema": False, "recursiveFileLookup": False, **base}
    reader = spark.read.format(form).options(**reading)
    return _load(reader.schema(schema) if schema else reader, files, listing)


def read_json(source: Location, listing: Listing, head: bytes, role: str, options: TableOptions) -> DataFrame:
    spark = source.spark
    encoding = java_name(options.encoding, role)
    first, _, rest = head.decode(options.encoding, "replace").lstrip("\ufeff \t\r\n").partition("\n")
    has_lines = False
    with suppress(ValueError):
        has_lines = json.loads(first) is not None
    if has_lines and rest.strip() and options.is_on("multiLine"):
        raise InputError(f"{source} is JSON Lines, of which {role}.options.multiLine would read one. Leave it out.")
    if encoding == "UTF-8":
        require_utf8(spark, list(listing.files), str(source), role)
    own = {} if encoding == "UTF-8" else {"encoding": encoding, "lineSep": "\n"}
    reading = {"mode": "FAILFAST", "recursiveFileLookup": listing.recursive, **own, **options.options}
    reader = spark.read.format("json").options(**reading)
    try:
        with setting_for_now(spark, "spark.sql.caseSensitive", "true"):
            schema = _load(reader, listing.roots, listing).schema
    except JAVA_ERRORS as error:
        whole = f" If the file is one JSON array: --set {role}.options.multiLine=true"
        remedy = whole if first.startswith("[") and not options.is_on("multiLine") else " Mend or export it again."
        raise explained(error, f"{source} is not JSON Lines, one whole object per line", remedy) from None
    _require_one_case(schema.names, source)
    frame = load_literally(reader.schema(_one_spelling(schema)), listing.roots)
    texts = [name for name, kind in frame.dtypes if kind == "string"]
    return refusing_replacements(frame, texts, str(source), role, options.encoding)


def _require_one_case(keys: list[str], source: Location) -> None:
    for key in keys:
        others = [other for other in keys if other != key and other.lower() == key.lower()]
        if others:
            raise InputError(f'{source} has both the keys "{key}" and "{others[0]}". Spell them alike.')


def json_columns(spark: SparkSession, names: list[str], encoding: str, file: str) -> list[str]:
    """Returns those of the names that are keys in the first rows of the file, in its order."""
    head = location(spark, file).head(HEAD_BYTES).decode(encoding, "replace")
    spelt = {json.dumps(name, ensure_ascii=escaped): name for name in names for escaped in (True, False)}
    keys = dict.fromkeys(re.findall(r'("[^"]*")\s*:', head))
    return [spelt[key] for key in keys if key in spelt]


def _one_spelling(kind: Any) -> Any:
    """Returns the type with one of any nested keys that differ only in letter case, since Spark refuses two."""
    if isinstance(kind, T.ArrayType):
        return T.ArrayType(_one_spelling(kind.elementType))
    if not isinstance(kind, T.StructType):
        return kind
    fields = {each.name.lower(): T.StructField(each.name, _one_spelling(each.dataType)) for each in kind}
    return T.StructType(list(fields.values()))


def _load(reader: DataFrameReader, paths: list[str], listing: Listing) -> DataFrame:
    """Loads the paths with partitions that keep their text: Spark would read the folder `user=007` as the number 7."""
    frame = load_literally(reader, paths)
    names = {name for each in listing.files.values() for name in each}
    pairs = {pair for file in listing.files for pair in re.findall(r"/([^/=]+)=([^/]*)(?=/)", file)}
    texts = {
        unquote(name)
        for name, value in pairs
        if name in names and not re.fullmatch(r"0|-?[1-9]\d{0,18}|__HIVE_DEFAULT_PARTITION__", value)
    }
    if not texts:
        return frame
    fields = [T.StructField(each.name, T.StringType()) if each.name in texts else each for each in frame.schema]
    return load_literally(reader.schema(T.StructType(fields)), paths)


def restoring_settings(spark: SparkSession) -> AbstractContextManager[None]:
    """Returns a context that undoes the setting which times in nanoseconds need while they are read."""
    return setting_for_now(spark, _NANOS_AS_LONG, spark_setting(spark, _NANOS_AS_LONG))
