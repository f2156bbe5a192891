"""A value that every task needs, sent to each executor once."""

import pickle
from typing import Any, Generic, TypeVar

from pyspark import cloudpickle
from pyspark.sql import SparkSession

T = TypeVar("T")


class Shared(Generic[T]):
    """Put it in a task's closure. Unless it is destroyed, Spark frees it once nothing refers to it."""

    def __init__(self, spark: SparkSession, value: T) -> None:
        self._broadcast = spark.sparkContext.broadcast(_CloudPickled(value))

    @property
    def value(self) -> T:
        return self._broadcast.value  # type: ignore[return-value]

    def destroy(self) -> None:
        self._broadcast.destroy()


class _CloudPickled:
    """Spark broadcasts by plain pickle, which cannot carry a class from the user's script or notebook."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (cloudpickle.dumps(self._value),)
