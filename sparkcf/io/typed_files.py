"""Parquet and JSON Lines, which bring their own columns and types."""

import json
import re
from collections import defaultdict
from contextlib import AbstractContextManager, suppress
from functools import reduce
from typing import Any
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.failures import JAVA_ERRORS, explained
from sparkcf.backends.files import Location, load_literally
from sparkcf.backends.session import location
from sparkcf.backends.settings import set_if_allowed, setting_for_now, spark_setting
from sparkcf.errors import InputError
from sparkcf.io.expressions import as_text, column
from sparkcf.io.listing import Listing
from sparkcf.io.table import TableOptions
from sparkcf.io.undecodable import java_name, refusing_replacements, require_utf8

_NANOS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"


def read_parquet(spark: SparkSession, listing: Listing, options: TableOptions) -> DataFrame:
    """With every file's columns, and not only the first one's."""
    reading = {"mergeSchema": len(listing.files) > 1, "recursiveFileLookup": listing.recursive, **options.options}
    try:
        with setting_for_now(spark, _NANOS_AS_LONG, "false"):
            frame = _load(spark.read.format("parquet").options(**reading), listing.roots, listing)
            if not any(re.fullmatch(r"timestamp\w*\(\d\)", kind) for _, kind in frame.dtypes):
                return frame
    except JAVA_ERRORS as error:
        if not re.search("NANOS|CANNOT_MERGE|Failed to merge|Failed merging", str(error)):
            raise
    # Spark merges no two types, and reads pandas' nanoseconds only as numbers: so files go by their own schemas.
    reads_nanoseconds = set_if_allowed(spark, _NANOS_AS_LONG, "true")
    by_schema = defaultdict(list)
    for file, partitions in listing.files.items():
        if (place := location(spark, file)).head(1):
            by_schema[tuple(place.parquet_fields().items()), partitions].append(file)
    frames = []
    for (fields, partitions), files in by_schema.items():
        if not reads_nanoseconds and any("TIMESTAMP(NANOS" in kind for _, kind in fields):
            raise InputError(
                f"{files[0]} has times in nanoseconds, which this Spark may not read. Write them in microseconds: "
                'in pandas, to_parquet(coerce_timestamps="us").'
            )
        own = {"mergeSchema": False, "recursiveFileLookup": False, **({"basePath": listing.base} if partitions else {})}
        frame = _load(spark.read.format("parquet").options(**{**reading, **own}), files, listing)
        nanos = [name for name, kind in fields if "TIMESTAMP(NANOS" in kind and dict(frame.dtypes)[name] == "bigint"]
        frames.append(frame.withColumns({name: _from_nanoseconds(name) for name in nanos}))
    return _united(frames)


def _from_nanoseconds(name: str) -> Column:
    return F.timestamp_micros((column(name).cast("decimal(20)") / 1000).cast("long"))


def _united(frames: list[DataFrame]) -> DataFrame:
    """A column that is text in one file is text in all: Spark would make the id 007 a number.

    So is one that holds two types of time, which Spark would unite by its own time zone.
    """
    kinds = defaultdict(set)
    for name, kind in (each for frame in frames for each in frame.dtypes):
        kinds[name.lower()].add(kind)
    texts = {name for name, its in kinds.items() if "string" in its or ("timestamp" in its and len(its) > 1)}
    frames = [
        frame.withColumns({each.name: as_text(each) for each in frame.schema if each.name.lower() in texts})
        for frame in frames
    ]
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)


def read_json(source: Location, listing: Listing, head: bytes, role: str, options: TableOptions) -> DataFrame:
    spark, encoding = source.spark, java_name(options.encoding, role)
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
    for name in schema.names:
        if others := [other for other in schema.names if other != name and other.lower() == name.lower()]:
            raise InputError(f'{source} has both the keys "{name}" and "{others[0]}". Spell them alike.')
    frame = load_literally(reader.schema(_one_spelling(schema)), listing.roots)
    texts = [name for name, kind in frame.dtypes if kind == "string"]
    return refusing_replacements(frame, texts, str(source), role, options.encoding)


def _one_spelling(kind: Any) -> Any:
    """Spark refuses nested keys that differ only in letter case."""
    if isinstance(kind, T.ArrayType):
        return T.ArrayType(_one_spelling(kind.elementType))
    if not isinstance(kind, T.StructType):
        return kind
    fields = {each.name.lower(): T.StructField(each.name, _one_spelling(each.dataType)) for each in kind}
    return T.StructType(list(fields.values()))


def _load(reader: DataFrameReader, paths: list[str], listing: Listing) -> DataFrame:
    """Partitions keep their text: Spark would read the folder `user=007` as the number 7."""
    frame, names = load_literally(reader, paths), {name for each in listing.files.values() for name in each}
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
    """A table with times in nanoseconds needs a setting for as long as it is read, so only the job can undo it."""
    return setting_for_now(spark, _NANOS_AS_LONG, spark_setting(spark, _NANOS_AS_LONG))
