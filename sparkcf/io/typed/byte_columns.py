"""Columns of bytes, which hold text that its writer did not mark as such, UUIDs, or hashes."""

import codecs
import re
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.failures import step
from sparkcf.io.delimited.undecodable import REPLACEMENT, encoding_remedy, java_name
from sparkcf.io.expressions import column, refuse

_SAMPLED_VALUES = 1000
_SAMPLED_BYTES = 200  # of a value
_UUID_BYTES = 16
_CONTROL_SIGN = re.compile(r"[\x00-\x08\x0e-\x1f]")


def byte_columns(frame: DataFrame) -> list[str]:
    return [name for name, kind in frame.dtypes if kind == "binary"]


def with_bytes_as_text(frame: DataFrame, names: Sequence[str], table: str, role: str, encoding: str) -> DataFrame:
    """Returns the frame with these columns as text. One that is neither text nor keys of one length stays."""
    for name in names:
        with step(frame.sparkSession, f"look at the columns of {table}"):
            values = frame.select(F.substring(column(name), 1, _SAMPLED_BYTES).alias("value"))
            sample = {bytes(row[0]) for row in values.where(F.length("value") > 0).head(_SAMPLED_VALUES)}
        charset = java_name(encoding, role)
        texts = {each for each in sample if _is_text(each, encoding)}
        is_mostly_text = len(texts) >= len(sample) / 2
        if texts == sample:
            text = _decoded(column(name), charset, f'column "{name}" of {table}', role)
        elif not is_mostly_text and set(map(len, sample)) == {_UUID_BYTES}:
            text = uuid_text(column(name))
        elif not is_mostly_text and _are_keys(sample):
            text = F.lower(F.hex(column(name)))
        else:
            continue
        frame = frame.withColumn(name, text)
    return frame


def uuid_text(values: Column) -> Column:
    """Returns sixteen bytes as xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx."""
    return F.regexp_replace(F.lower(F.hex(values)), "^(.{8})(.{4})(.{4})(.{4})(.{12})$", "$1-$2-$3-$4-$5")


def _is_text(value: bytes, encoding: str) -> bool:
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(value, final=len(value) < _SAMPLED_BYTES)
    except UnicodeError:
        return False
    return not _CONTROL_SIGN.search(text.rstrip("\0"))


def _are_keys(sample: set[bytes]) -> bool:
    """Says whether the values have one length, and are not text in some other encoding."""
    lengths = set(map(len, sample))
    return len(lengths) == 1 and max(lengths) < _SAMPLED_BYTES and not all(_is_text(each, "latin-1") for each in sample)


def _decoded(values: Column, charset: str, where: str, role: str) -> Column:
    text = values.cast("string") if charset == "UTF-8" else F.decode(values, charset)
    # A column of a fixed width is filled with zero bytes. The regular expression also marks the bytes that are invalid.
    text = F.regexp_replace(text, r"\x00+$", "")
    message = f'{where} is not valid {charset}: see "{{}}". {encoding_remedy(role)}'
    return F.when(text.contains(REPLACEMENT), refuse(message, text)).otherwise(text)
