"""Spark's settings, which serverless platforms refuse to show or change."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkcf.backends.failures import JVM_LOSS


def spark_setting(spark: SparkSession, name: str, with_default: bool = False) -> str | None:
    with suppress(PySparkException):
        return spark.conf.get(name) if with_default else spark.conf.get(name, None)
    return None


def set_if_allowed(spark: SparkSession, name: str, value: str | None) -> bool:
    """Sets a setting, or unsets it for None, and returns whether the platform allowed that."""
    with suppress(PySparkException):
        if value is None:
            spark.conf.unset(name)
        else:
            spark.conf.set(name, value)
        return True
    return False


@contextmanager
def setting_for_now(spark: SparkSession, name: str, value: str | None) -> Iterator[None]:
    before = spark_setting(spark, name)
    set_if_allowed(spark, name, value)
    try:
        yield
    finally:
        with suppress(*JVM_LOSS):  # the job itself reports that
            set_if_allowed(spark, name, before)
