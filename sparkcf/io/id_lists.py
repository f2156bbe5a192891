"""Whether a Python list holds ids or tables."""

import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress

import pandas as pd
from pyspark.sql import SparkSession

from sparkcf.backends.session import location
from sparkcf.errors import InputError

_LOOKS_LIKE_A_PATH = re.compile(r"^table:|[/\\]|\.(csv|tsv|txt|parquet|jsonl?|gz)$", re.IGNORECASE)
_LOOKED_UP = 100  # of a list's strings; each one is a call to the file system


def is_list(source: object) -> bool:
    return isinstance(source, Collection) and not isinstance(source, str | pd.DataFrame | Mapping)


def holds_tables(spark: SparkSession, values: Collection[object], role: str, known_ids: Collection[str]) -> bool:
    """A known id is an id, whatever it looks like. Another string is a path if it exists, or if it looks like one.

    Looks say nothing where the known ids look like paths too, as the addresses of pages do.
    """
    known = set(known_ids)
    unknown = [each for each in values if isinstance(each, str) and each not in known]
    paths = {each for each in unknown[:_LOOKED_UP] if _exists(spark, each)}
    if unknown and not any(map(_LOOKS_LIKE_A_PATH.search, known)):
        paths.update(filter(_LOOKS_LIKE_A_PATH.search, unknown))
    others = [each for each in values if not _is_table(each)]
    if not paths and len(others) == len(values):
        return False
    ids = [each for each in others if each not in paths]
    if ids:
        raise InputError(
            f'{role} mixes tables with "{ids[0]}", which is an id or a path that does not exist. '
            "Give a list of tables, with any ids in a DataFrame of their own."
        )
    return True


def require_no_table(spark: SparkSession, values: Collection[object], role: str) -> None:
    """Refuse a list that names a table, where only one table or a list of ids will do."""
    paths = [each for each in values if isinstance(each, str) and _LOOKS_LIKE_A_PATH.search(each)]
    if any(map(_is_table, values)) or any(_exists(spark, each) for each in paths[:_LOOKED_UP]):
        raise InputError(f"{role} takes one table or a list of ids, and not a list of tables. Give the table itself.")


def _is_table(value: object) -> bool:
    return isinstance(value, os.PathLike | pd.DataFrame) or hasattr(value, "sparkSession")


def _exists(spark: SparkSession, text: str) -> bool:
    """Only the default file system is asked. An address on another is taken to exist, unless it is a web page's."""
    if re.match(r"table:|\w+://", text):
        return not text.startswith("http")
    if text.strip(" ./") and ":" not in text and not text.startswith("//"):
        with suppress(InputError, OSError):
            return location(spark, text).exists()
    return False
