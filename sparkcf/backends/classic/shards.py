"""Shards as an RDD."""

import gc
import heapq
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Concatenate, cast

import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.serializers import CPickleSerializer
from pyspark.sql import DataFrame, SparkSession

from sparkcf.backends import row_blocks
from sparkcf.backends.backend import Arguments, Backend, P, R, S, Shards, Shared, T
from sparkcf.backends.classic.cluster import is_local
from sparkcf.backends.files import Location
from sparkcf.backends.scratch import require_all_parts
from sparkcf.backends.shard_tables import pack, unpack
from sparkcf.backends.sums import Combine, Partial, add, finish, merge_siblings

# The results of more tasks than this are first combined on the executors, in a tree.
_MOST_RESULTS_AT_DRIVER = 4
_FAN_IN = 8
# Two tasks' sums go straight to the driver: a shuffle and then the result would carry more.
_MOST_DIRECT_SUMS = 2
_MOST_BLOCKS = 128


@dataclass(eq=False)
class SparkShards(Shards[S]):
    backend: Backend[DataFrame]
    _spark: SparkSession
    _rdd: RDD  # of (index, shard); each task has a run of neighbouring shards
    count: int
    _files: Location | None = None  # that hold them, if they were saved

    @staticmethod
    def gather(
        backend: Backend[DataFrame], spark: SparkSession, pieces: RDD, build: Callable[[int, list[T]], R], count: int
    ) -> Shards[R]:
        """Shuffles (destination, piece) pairs, and builds one shard from each destination's pieces."""
        tasks = backend.task_count(count)
        by_task = pieces.repartitionAndSortWithinPartitions(tasks, partial(_task_of, tasks, count))
        return SparkShards(backend, spark, by_task.mapPartitionsWithIndex(partial(_built, build, tasks, count)), count)

    def _sum(self, function: Callable[..., R], arguments: Arguments) -> R:
        tasks = self._rdd.getNumPartitions()
        blocks = 1 if tasks <= _MOST_DIRECT_SUMS else min(tasks, _MOST_BLOCKS)
        shared = self.backend.share(arguments)
        pieces = self._partials(add, function, shared).mapPartitions(partial(row_blocks.cut, blocks=blocks))
        send: Any = (lambda piece: piece) if is_local(self._spark.sparkContext.master) else row_blocks.Parcel
        try:
            if blocks == 1:
                return row_blocks.whole(row_blocks.summed(pieces.map(send).collect(), to_send=False))
            pieces = pieces.map(lambda piece: (piece.block, send(piece))).partitionBy(blocks, int).values()
            return row_blocks.whole(pieces.mapPartitions(row_blocks.summed).map(send).collect())
        finally:
            shared.destroy()
            if self._rdd.is_cached and blocks > 1:
                pieces.cleanShuffleDependencies()

    def reduce(
        self,
        combine: Callable[[R, R], R],
        function: Callable[Concatenate[S, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        arguments: Shared[Arguments] = self.backend.share((args, kwargs))
        partials = self._partials(combine, function, arguments)
        tasks = self._rdd.getNumPartitions()
        span = 1
        while tasks > _MOST_RESULTS_AT_DRIVER:
            span *= _FAN_IN
            groups = math.ceil(self.count / span)
            if groups < tasks:
                partials = _merged(partials, groups, span, combine)
                tasks = groups
        try:
            return finish(partials.collect(), combine)
        finally:
            arguments.destroy()
            if span > 1 and self._rdd.is_cached:
                partials.cleanShuffleDependencies()

    def map(self, function: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs) -> Shards[R]:
        call: Callable[..., R] = function
        if args or kwargs:
            call = partial(_apply, function, self.backend.share((args, kwargs)))
        return self._with(self._rdd.mapValues(call))

    def beside(self, other: Shards[T]) -> Shards[tuple[S, T]]:
        pairs = _singly(self._rdd).zip(_singly(cast(SparkShards[T], other)._rdd))
        return self._with(pairs.map(lambda pair: (pair[0][0], (pair[0][1], pair[1][1]))))

    def shuffle(
        self: Shards[Iterable[tuple[int, T]]], build: Callable[[int, list[T]], R], count: int | None = None
    ) -> Shards[R]:
        mine = cast(SparkShards[Any], self)
        return mine.gather(
            mine.backend, mine._spark, mine._rdd.flatMap(lambda pair: pair[1]), build, count or mine.count
        )

    def to_table(self, function: Callable[[S], Iterable[pa.RecordBatch]], schema: str) -> DataFrame:
        packed = self._rdd.flatMap(lambda pair: ((pack(batch),) for batch in function(pair[1])))
        return self._spark.createDataFrame(packed, "packed binary", verifySchema=False).mapInArrow(_unpacked, schema)

    def cached(self) -> Shards[S]:
        # On the heap, Spark counts its room only at every 16th shard, and runs out. The system keeps files in memory.
        self._rdd = _singly(self._rdd).persist(StorageLevel.DISK_ONLY)
        return self

    def release(self) -> None:
        self._rdd.unpersist()
        if self._files:
            self._files.delete()

    def saved(self) -> Shards[S]:
        place = self.backend.scratch.new_place()
        context = self._spark.sparkContext
        self._rdd.saveAsPickleFile(place.uri, batchSize=1)
        # File by file, so that each task has the shards that it had.
        parts = [context.pickleFile(_escaped(file.uri), 1).coalesce(1) for file in sorted(place.data_files(), key=str)]
        require_all_parts(len(parts), self._rdd.getNumPartitions(), place)
        return replace(self._with(context.union(parts)), _files=place)

    def _with(self, rdd: RDD) -> "SparkShards[Any]":
        return SparkShards(self.backend, self._spark, rdd, self.count)

    def _partials(self, combine: Combine, function: Callable[..., Any], arguments: Shared[Arguments]) -> RDD:
        """Returns the function's results, combined as far as each task can on its own."""
        return self._rdd.mapPartitions(partial(_sum_of_task, partial(_apply, function, arguments), combine))


def _singly(rdd: Any) -> RDD:
    """Returns the RDD with each element pickled alone, since `zip` would otherwise batch a hundred shards."""
    return rdd if type(rdd._jrdd_deserializer) is CPickleSerializer else rdd._reserialize(CPickleSerializer())


def _escaped(path: str) -> str:
    """Returns the path with its signs escaped, since Hadoop reads an input's path as a pattern."""
    return re.sub(r"[*?\[\]{}\\,]", r"\\\g<0>", path)


def _task_of(tasks: int, count: int, shard: int) -> int:
    return shard * tasks // count


def _shards_of(tasks: int, count: int, task: int) -> list[int]:
    return [shard for shard in range(count) if _task_of(tasks, count, shard) == task]


def _built(
    build: Callable[[int, list[T]], R], tasks: int, count: int, task: int, pieces: Iterable[tuple[int, T]]
) -> Iterator[tuple[int, R]]:
    """Yields the task's shards, built from pieces that are sorted by shard. A shard may have no piece."""
    marks: Any = ((index, None) for index in _shards_of(tasks, count, task))
    for index, mine in groupby(heapq.merge(marks, pieces, key=itemgetter(0)), itemgetter(0)):
        yield index, build(index, [piece for _, piece in mine][1:])


def _apply(function: Callable[..., R], arguments: Shared[Arguments], shard: Any) -> R:
    args, kwargs = arguments.value
    return function(shard, *args, **kwargs)


def _sum_of_task(function: Callable[[Any], Any], combine: Combine, shards: Iterable[tuple[int, Any]]) -> list[Partial]:
    _freeze_imports()
    return merge_siblings((((0, index), function(shard)) for index, shard in shards), combine)


@cache
def _freeze_imports() -> None:
    """Hides the imported modules from the garbage collector, which Spark runs after every task."""
    gc.freeze()


def _merged(partials: RDD, groups: int, span: int, combine: Combine) -> RDD:
    """Returns the next level of the tree, where each run of `span` neighbouring shards meets in one task."""
    by_run = partials.partitionBy(groups, lambda node: (node[1] << node[0]) // span)
    return by_run.mapPartitions(lambda nodes: merge_siblings(nodes, combine))


def _unpacked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for packed in batch.column(0):
            yield from unpack(packed.as_buffer()).to_batches()
