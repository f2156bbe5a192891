"""The runner that keeps shards on Spark's executors."""

import gc
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.sql import DataFrame, SparkSession

from sparkcf.engine.parcels import pack, unpack
from sparkcf.engine.session import is_local
from sparkcf.engine.shards import Build, Shards, Split
from sparkcf.engine.sharing import Shared
from sparkcf.engine.sums import Combine, Partial, add, finish, merge_siblings

_MOST_RESULTS_AT_DRIVER = 4
_FAN_IN = 8


class SparkShards(Shards):
    def __init__(self, spark: SparkSession, rdd: RDD, count: int) -> None:
        """`rdd` holds (index, shard)."""
        self.spark, self._rdd, self.count = spark, rdd, count

    @classmethod
    def gather(cls, spark: SparkSession, pieces: RDD, build: Build, count: int) -> "SparkShards":
        """Shuffle (destination, piece) pairs, and build one shard from each destination's pieces."""
        rdd = pieces.partitionBy(count, int).mapPartitionsWithIndex(
            lambda index, mine: [(index, build(index, [piece for _, piece in mine]))]
        )
        context = spark.sparkContext
        if is_local(context.master) and count > context.defaultParallelism:
            # A task costs time and sends a result of its own, so each core takes a run of shards.
            rdd = rdd.coalesce(context.defaultParallelism)
        return cls(spark, rdd, count)

    def total(self, function: Callable[..., Any], *args: Any, combine: Combine = add) -> Any:
        shared = Shared(self.spark, args)
        partials = self._rdd.mapPartitions(partial(_total_of_task, function, shared, combine))
        tasks, span = self._rdd.getNumPartitions(), 1
        while tasks > _MOST_RESULTS_AT_DRIVER:
            span *= _FAN_IN
            groups = math.ceil(self.count / span)
            if groups < tasks:
                tasks, partials = groups, _merged(partials, groups, span, combine)
        try:
            return finish(partials.collect(), combine)
        finally:
            shared.destroy()
            if span > 1 and self._rdd.is_cached:
                partials.cleanShuffleDependencies()

    def map(self, function: Callable[..., Any], *args: Any) -> "SparkShards":
        shared = Shared(self.spark, args)
        rdd = self._rdd.mapValues(lambda shard: function(shard, *shared.value))
        return SparkShards(self.spark, rdd, self.count)._cached()

    def regroup(self, split: Split, build: Build, *args: Any) -> "SparkShards":
        shared = Shared(self.spark, args)
        pieces = self._rdd.flatMap(lambda pair: split(pair[1], *shared.value))
        return SparkShards.gather(self.spark, pieces, build, self.count)._cached()

    def table(self, function: Callable[[Any], Iterable[pa.RecordBatch]], schema: str) -> DataFrame:
        """The batches that the function yields for each shard, as a lazy DataFrame. Large values go as `Shared`."""
        packed = self._rdd.flatMap(lambda pair: ((pack(batch),) for batch in function(pair[1])))
        return self.spark.createDataFrame(packed, "packed binary", verifySchema=False).mapInArrow(_unpacked, schema)

    def release(self) -> None:
        self._rdd.unpersist()

    def _cached(self) -> "SparkShards":
        self._rdd.persist(StorageLevel.MEMORY_AND_DISK)
        return self


def _total_of_task(
    function: Callable[..., Any], shared: Shared[tuple[Any, ...]], combine: Combine, shards: Iterable[tuple[int, Any]]
) -> list[Partial]:
    _freeze_imports()
    return merge_siblings((((0, index), function(shard, *shared.value)) for index, shard in shards), combine)


@cache
def _freeze_imports() -> None:
    """Spark collects garbage after every task, and would walk all of pandas and scipy each time."""
    gc.freeze()


def _merged(partials: RDD, groups: int, span: int, combine: Combine) -> RDD:
    """One level of the tree: each run of `span` neighbouring shards meets in one task."""
    by_run = partials.partitionBy(groups, lambda node: (node[1] << node[0]) // span)
    return by_run.mapPartitions(lambda nodes: merge_siblings(nodes, combine))


def _unpacked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for packed in batch.column(0):
            yield from unpack(packed.as_buffer()).to_batches()
