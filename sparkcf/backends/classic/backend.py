"""The backend that works through RDDs on Spark's executors, and through Hadoop on files."""

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyspark import AccumulatorParam, SparkContext, cloudpickle
from pyspark.sql import DataFrame, SparkSession

from sparkcf.backends.backend import Accumulator, Backend, R, Shards, Shared, T
from sparkcf.backends.classic import cluster
from sparkcf.backends.classic.hadoop import HadoopLocation
from sparkcf.backends.classic.shards import SparkShards
from sparkcf.backends.files import Location
from sparkcf.backends.heap import Capacity
from sparkcf.backends.shard_tables import ShardTables, joined, split

_BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"


class ClassicBackend(Backend[DataFrame]):
    def __init__(self, spark: SparkSession) -> None:
        self._spark, self._context = spark, spark.sparkContext

    @property
    def parallelism(self) -> int:
        return self._context.defaultParallelism

    def location(self, path: str) -> Location:
        return HadoopLocation(self._spark, path)

    def capacity(self) -> Capacity:
        return cluster.capacity(self._context)

    def task_count(self, shards: int) -> int:
        return cluster.task_count(self._context, shards)

    def share(self, value: T) -> Shared[T]:
        return _Broadcast(self._context, value)

    def accumulator(self) -> Accumulator[Any]:
        return _KeyedAccumulator(self._context)

    def run_tasks(self, function: Callable[[T], R], values: Sequence[T]) -> list[R]:
        return self._context.parallelize(values, len(values)).map(function).collect()

    def shard(self, frames: Mapping[str, DataFrame], count: int) -> Shards[ShardTables]:
        schema = "destination int, name string, piece binary"
        parts = [frame.mapInArrow(partial(_pieces, name, count), schema) for name, frame in frames.items()]
        has_blobs = any("binary" in dict(frame.dtypes).values() for frame in frames.values())
        with nullcontext() if has_blobs else _batches_limited_by_rows_alone(self._spark):
            rows = reduce(lambda left, right: left.union(right), parts).rdd
        pieces = rows.map(lambda row: (row[0], (row[1], row[2])))
        return SparkShards.gather(self, self._spark, pieces, ShardTables.of, count)


class _Broadcast(Shared[T]):
    def __init__(self, context: SparkContext, value: T) -> None:
        self._broadcast: Any = context.broadcast(_CloudPickled(value))

    @property
    def value(self) -> T:
        return self._broadcast.value

    def destroy(self) -> None:
        self._broadcast.destroy()


class _CloudPickled:
    """Spark broadcasts by plain pickle, which cannot carry a class from the user's script or notebook."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (cloudpickle.dumps(self._value),)


class _KeyedAccumulator(Accumulator[T]):
    def __init__(self, context: SparkContext) -> None:
        self._accumulator: Any = context.accumulator({}, _LatestByKey())

    def add(self, key: Hashable, value: T) -> None:
        self._accumulator.add({key: value})

    def values(self) -> list[T]:
        return list(self._accumulator.value.values())


class _LatestByKey(AccumulatorParam):
    def zero(self, value: Any) -> dict[Any, Any]:
        return {}

    def addInPlace(self, value1: dict[Any, Any], value2: dict[Any, Any]) -> dict[Any, Any]:
        value1.update(value2)
        return value1


@contextmanager
def _batches_limited_by_rows_alone(spark: SparkSession) -> Iterator[None]:
    """For plans made inside. Spark 4 otherwise measures the batch after every row, which doubles the JVM's work."""
    before = spark.conf.get(_BATCH_BYTES, None)
    spark.conf.set(_BATCH_BYTES, str(2**31 - 1))
    try:
        yield
    finally:
        if before is None:
            spark.conf.unset(_BATCH_BYTES)
        else:
            spark.conf.set(_BATCH_BYTES, before)


def _pieces(name: str, count: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches):
        for destination, piece in split(table, count):
            yield pa.record_batch(
                [pa.array([destination], pa.int32()), [name], [piece]], ["destination", "name", "piece"]
            )
