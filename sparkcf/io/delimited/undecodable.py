"""Bytes that do not decode. Spark turns them into U+FFFD, which would make one id of two."""

import codecs

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcf.backends.files import load_literally
from sparkcf.errors import InputError
from sparkcf.io.expressions import column, refuse

REPLACEMENT = "\ufffd"


def encoding_remedy(role: str) -> str:
    return f"Save it as UTF-8, or name its encoding: --set {role}.encoding=ISO-8859-1 (or windows-1252, UTF-16)."


def unknown_encoding(encoding: str, role: str) -> InputError:
    return InputError(f'{role}.encoding is "{encoding}", which is unknown. {encoding_remedy(role)}')


def java_name(encoding: str, role: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        raise unknown_encoding(encoding, role) from None
    spelt_otherwise = {"iso8859-1": "ISO-8859-1", "utf-8": "UTF-8", "utf-8-sig": "UTF-8", "ascii": "US-ASCII"}
    return spelt_otherwise.get(name, name.replace("-le", "le").replace("-be", "be"))


def require_utf8(spark: SparkSession, paths: list[str], name: str, role: str) -> None:
    """Refuses invalid bytes. Spark's plain text reader keeps a line's bytes, and only valid ones survive decoding."""
    lines = load_literally(spark.read.format("text"), paths)
    decoded = F.regexp_replace("value", REPLACEMENT, REPLACEMENT)
    broken = lines.where(F.col("value").rlike(REPLACEMENT) & (decoded.cast("binary") != F.col("value").cast("binary")))
    around = F.regexp_extract(decoded, f".{{0,40}}{REPLACEMENT}.{{0,20}}", 0)
    if found := broken.agg(F.min(around)).collect()[0][0]:
        raise InputError(f'{name} is not valid UTF-8: see "{found}". {encoding_remedy(role)}')


def refusing_replacements(frame: DataFrame, texts: list[str], name: str, role: str, encoding: str) -> DataFrame:
    """Returns a frame that fails on U+FFFD, if the encoding cannot spell it and so it marks a bad byte."""
    if REPLACEMENT.encode(encoding, "ignore"):
        return frame
    line = F.concat_ws(" ", F.lit(""), *map(column, texts))
    message = f'{name} is not valid {encoding}: see "{{}}". {encoding_remedy(role)}'
    return frame.where(F.when(line.contains(REPLACEMENT), refuse(message, line)).otherwise(True))
