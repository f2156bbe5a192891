"""The backend that works through RDDs on Spark's executors, and through Hadoop on files."""

import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pyspark import AccumulatorParam, SparkContext
from pyspark.sql import DataFrame, SparkSession

from sparkcf.backends.arrow_files import ArrowLocation, is_volume
from sparkcf.backends.backend import Accumulator, R, Shards, Shared, SparkBackend, T
from sparkcf.backends.classic import cluster, compatibility
from sparkcf.backends.classic.broadcasts import Broadcast
from sparkcf.backends.classic.hadoop import HadoopLocation
from sparkcf.backends.classic.job_progress import showing_tasks
from sparkcf.backends.classic.shards import SparkShards
from sparkcf.backends.files import Location
from sparkcf.backends.frames import batches_by_rows, pieces_by_shard
from sparkcf.backends.heap import Capacity
from sparkcf.backends.scratch import Scratch
from sparkcf.backends.shard_tables import ShardTables


class ClassicBackend(SparkBackend):
    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        self._context = spark.sparkContext
        self.scratch = Scratch(self.location, self._usual_scratch)

    def ship(self, archive: Path) -> None:
        self._context.addPyFile(archive.as_uri())

    def check(self) -> None:
        compatibility.check(self._spark, cluster.is_local(self._context.master))

    def warm_up(self) -> None:
        if cluster.is_local(self._context.master):
            self._context.parallelize([], 1).count()
        else:  # the check starts the workers, and meanwhile this loads Spark SQL for the driver's tables
            self._spark.range(0)

    def showing_tasks(self, what: str) -> AbstractContextManager[None]:
        return showing_tasks(self._spark, what)

    def _usual_scratch(self) -> str:
        if cluster.is_local(self._context.master):
            return Path(tempfile.mkdtemp(prefix="sparkcf-")).as_uri()
        return f"{self._context.getCheckpointDir() or self._spark.conf.get('spark.sql.warehouse.dir')}/_sparkcf-scratch"

    @property
    def parallelism(self) -> int:
        return cluster.total_cores(self._context)

    def location(self, path: str) -> Location:
        return ArrowLocation(self._spark, path) if is_volume(path) else HadoopLocation(self._spark, path)

    def capacity(self) -> Capacity:
        return cluster.capacity(self._context)

    def share(self, value: T) -> Shared[T]:
        return Broadcast(self._context, value)

    def accumulator(self) -> Accumulator[Any]:
        return _KeyedAccumulator(self._context)

    def run_tasks(self, function: Callable[[T], R], values: Sequence[T]) -> list[R]:
        return self._context.parallelize(values, len(values)).map(function).collect()

    def shard(self, frames: Mapping[str, DataFrame], count: int) -> Shards[ShardTables]:
        with batches_by_rows(*frames.values()):
            rows = pieces_by_shard(frames, count).rdd
        pieces = rows.map(lambda row: (row[0], (row[1], row[2])))
        return SparkShards.gather(self, self._spark, pieces, ShardTables.of, count)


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
