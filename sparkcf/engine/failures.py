"""Making Spark's errors readable."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

from sparkcf.errors import InputError

# How an InputError appears in an executor's traceback. Checks written in Spark SQL raise with the same words.
INPUT_ERROR_MARK = "sparkcf.errors.InputError: "


@contextmanager
def step(spark: SparkSession, description: str) -> Iterator[None]:
    """Name the jobs inside in Spark's UI, and let an executor's InputError out as itself."""
    context, key = spark.sparkContext, "spark.job.description"
    outer: Any = context.getLocalProperty(key)
    context.setLocalProperty(key, f"sparkcf: {description}")
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        text = _full_text(error)
        if found := re.search(re.escape(INPUT_ERROR_MARK) + r"(.*?)( SQLSTATE: \w+)?$", text, re.MULTILINE):
            raise InputError(found[1]) from None
        if found := re.search(r"(?:error while reading file|Could not read footer for file:?) (\S+)", text):
            raise InputError(f"cannot read {found[1]} {root_cause(error)}. Mend or export it again.") from None
        raise
    finally:
        if context._jsc is not None:
            context.setLocalProperty(key, outer)


def root_cause(error: Exception) -> str:
    """The one line of a Java or Python trace that says what happened."""
    lines = re.findall(r"^(?:Caused by: |: )?[\w.$]*(?:Error|Exception)\w*: (.+)$", _full_text(error), re.MULTILINE)
    cause = lines[-1] if lines else next(iter(str(error).strip().splitlines()), type(error).__name__)
    return re.sub(r" SQLSTATE: \w+", "", cause)[:400].rstrip(". ")


def _full_text(error: Exception) -> str:
    return f"{error}\n{getattr(error, '_stackTrace', None) or getattr(error, 'stackTrace', None) or ''}"
