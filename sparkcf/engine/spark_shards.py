"""Shards as an RDD."""

import gc
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, Concatenate, cast

import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.sql import DataFrame, SparkSession

from sparkcf.engine.runner import P, R, Runner, S, Shards, Shared, T
from sparkcf.engine.session import is_local
from sparkcf.engine.shard_tables import pack, unpack
from sparkcf.engine.sums import Combine, Partial, finish, merge_siblings

_MOST_RESULTS_AT_DRIVER = 4
_FAN_IN = 8

_Arguments = Shared[tuple[tuple[Any, ...], dict[str, Any]]]


class SparkShards(Shards[S]):
    def __init__(self, runner: Runner[DataFrame], spark: SparkSession, rdd: RDD, count: int) -> None:
        """`rdd` holds (index, shard)."""
        self.runner, self._spark, self._rdd, self.count = runner, spark, rdd, count

    @staticmethod
    def gather(
        runner: Runner[DataFrame], spark: SparkSession, pieces: RDD, build: Callable[[int, list[T]], R], count: int
    ) -> Shards[R]:
        """Shuffle (destination, piece) pairs, and build one shard from each destination's pieces."""
        rdd = pieces.partitionBy(count, int).mapPartitionsWithIndex(
            lambda index, mine: [(index, build(index, [piece for _, piece in mine]))]
        )
        if is_local(spark.sparkContext.master) and count > runner.parallelism:
            # A task costs time and sends a result of its own, so each core takes a run of shards.
            rdd = rdd.coalesce(runner.parallelism)
        return SparkShards(runner, spark, rdd, count)

    def reduce(
        self,
        combine: Callable[[R, R], R],
        function: Callable[Concatenate[S, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        arguments: _Arguments = self.runner.share((args, kwargs))
        partials = self._rdd.mapPartitions(partial(_sum_of_task, partial(_apply, function, arguments), combine))
        tasks, span = self._rdd.getNumPartitions(), 1
        while tasks > _MOST_RESULTS_AT_DRIVER:
            span *= _FAN_IN
            groups = math.ceil(self.count / span)
            if groups < tasks:
                tasks, partials = groups, _merged(partials, groups, span, combine)
        try:
            return finish(partials.collect(), combine)
        finally:
            arguments.destroy()
            if span > 1 and self._rdd.is_cached:
                partials.cleanShuffleDependencies()

    def map(self, function: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs) -> Shards[R]:
        call: Any = partial(_apply, function, self.runner.share((args, kwargs))) if args or kwargs else function
        return SparkShards(self.runner, self._spark, self._rdd.mapValues(call), self.count)

    def shuffle(self: Shards[Iterable[tuple[int, T]]], build: Callable[[int, list[T]], R]) -> Shards[R]:
        mine = cast(SparkShards[Any], self)
        return mine.gather(mine.runner, mine._spark, mine._rdd.flatMap(lambda pair: pair[1]), build, mine.count)

    def to_table(self, function: Callable[[S], Iterable[pa.RecordBatch]], schema: str) -> DataFrame:
        packed = self._rdd.flatMap(lambda pair: ((pack(batch),) for batch in function(pair[1])))
        return self._spark.createDataFrame(packed, "packed binary", verifySchema=False).mapInArrow(_unpacked, schema)

    def cached(self) -> Shards[S]:
        self._rdd.persist(StorageLevel.MEMORY_AND_DISK)
        return self

    def release(self) -> None:
        self._rdd.unpersist()


def _apply(function: Callable[..., R], arguments: _Arguments, shard: Any) -> R:
    args, kwargs = arguments.value
    return function(shard, *args, **kwargs)


def _sum_of_task(function: Callable[[Any], Any], combine: Combine, shards: Iterable[tuple[int, Any]]) -> list[Partial]:
    _freeze_imports()
    return merge_siblings((((0, index), function(shard)) for index, shard in shards), combine)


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
