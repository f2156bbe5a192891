"""Shards as an RDD."""

import gc
import heapq
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, Concatenate, cast

import numpy as np
import pyarrow as pa
from pyspark import RDD, StorageLevel
from pyspark.serializers import CPickleSerializer
from pyspark.sql import DataFrame, SparkSession

from sparkcf.backends import row_blocks
from sparkcf.backends.backend import Backend, P, R, S, Shards, Shared, T
from sparkcf.backends.classic import routing
from sparkcf.backends.classic.cluster import executor_count, is_local
from sparkcf.backends.files import Location
from sparkcf.backends.scratch import require_all_parts
from sparkcf.backends.shard_tables import pack, unpack
from sparkcf.backends.sums import Combine, Partial, add, finish, merge_siblings
from sparkcf.core.arrays import Bools, Floats, Ints

_MOST_RESULTS_AT_DRIVER, _FAN_IN = 4, 8
# Two tasks' sums go straight to the driver: a shuffle and then the result would carry more.
_MOST_DIRECT_SUMS, _MOST_BLOCKS = 2, 128

_Arguments = Shared[tuple[tuple[Any, ...], dict[str, Any]]]


@dataclass(eq=False)
class SparkShards(Shards[S]):
    backend: Backend[DataFrame]
    _spark: SparkSession
    _rdd: RDD  # of (index, shard); each task has a run of neighbouring shards
    count: int
    _touched: Callable[[], Bools] | None = None  # (tasks, rows)
    _tables: tuple[Floats, ...] = ()
    _files: Location | None = None  # that hold them

    @staticmethod
    def gather(
        backend: Backend[DataFrame], spark: SparkSession, pieces: RDD, build: Callable[[int, list[T]], R], count: int
    ) -> Shards[R]:
        """Shuffle (destination, piece) pairs, and build one shard from each destination's pieces."""
        tasks = backend.task_count(count)
        by_task = pieces.repartitionAndSortWithinPartitions(tasks, partial(_task_of, tasks, count))
        return SparkShards(backend, spark, by_task.mapPartitionsWithIndex(partial(_built, build, tasks, count)), count)

    def sum(self, function: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        tasks = self._rdd.getNumPartitions()
        blocks = 1 if tasks <= _MOST_DIRECT_SUMS else min(tasks, _MOST_BLOCKS)
        partials, arguments = self._partials(function, (args, kwargs))
        pieces = partials.mapPartitions(partial(row_blocks.cut, blocks=blocks))
        send: Any = (lambda piece: piece) if is_local(self._spark.sparkContext.master) else row_blocks.Parcel
        try:
            if blocks == 1:
                return row_blocks.whole(row_blocks.summed(pieces.map(send).collect(), to_send=False))
            pieces = pieces.map(lambda piece: (piece.block, send(piece))).partitionBy(blocks, int).values()
            return row_blocks.whole(pieces.mapPartitions(row_blocks.summed).map(send).collect())
        finally:
            arguments.destroy()
            if self._rdd.is_cached and (blocks > 1 or self._tables):
                pieces.cleanShuffleDependencies()

    def reduce(
        self,
        combine: Callable[[R, R], R],
        function: Callable[Concatenate[S, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        arguments: _Arguments = self.backend.share((args, kwargs))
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
        call: Any = partial(_apply, function, self.backend.share((args, kwargs))) if args or kwargs else function
        return self._with(self._rdd.mapValues(call))

    def beside(self, other: Shards[T]) -> Shards[tuple[S, T]]:
        pairs = _singly(self._rdd).zip(_singly(cast(SparkShards[T], other)._rdd))
        return self._with(pairs.map(lambda pair: (pair[0][0], (pair[0][1], pair[1][1]))))

    def touching(self, rows: Callable[[S], Ints]) -> Shards[S]:
        return replace(self, _touched=cache(partial(_touched_by_task, self._rdd, rows)))

    def sending(self, *tables: Floats) -> Shards[S]:
        return replace(self, _tables=tuple(each for each in tables if each.nbytes >= row_blocks.SMALLEST_TABLE_BYTES))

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
        place, context = self.backend.scratch.new_place(), self._spark.sparkContext
        self._rdd.saveAsPickleFile(place.uri, batchSize=1)
        # File by file, so that each task has the shards that it had.
        parts = [context.pickleFile(_escaped(file.uri), 1).coalesce(1) for file in sorted(place.data_files(), key=str)]
        require_all_parts(len(parts), self._rdd.getNumPartitions(), place)
        return replace(self._with(context.union(parts)), _files=place)

    def _with(self, rdd: RDD) -> "SparkShards[Any]":
        return SparkShards(self.backend, self._spark, rdd, self.count, self._touched)

    def _partials(self, function: Callable[..., Any], given: tuple[Any, Any]) -> tuple[RDD, Shared[Any]]:
        """Each task's sums, and what to destroy once they have arrived."""
        if (wanted := self._routes()) is None:
            arguments: Shared[Any] = self.backend.share(given)
            return self._rdd.mapPartitions(partial(_sum_of_task, partial(_apply, function, arguments), add)), arguments
        arguments, blocks = (
            self.backend.share(routing.without_tables(given, self._tables)),
            routing.blocks_of(self._tables, wanted),
        )
        sent = self._spark.sparkContext.parallelize(blocks, len(blocks)).flatMap(routing.deliveries)
        by_shard = sent.partitionBy(len(wanted), int).mapPartitionsWithIndex(
            partial(_with_first_shard, len(wanted), self.count)
        )
        pairs = _singly(self._rdd).zip(_singly(by_shard))
        return pairs.mapPartitions(partial(_sum_of_routed_task, function, arguments)), arguments

    def _routes(self) -> Bools | None:
        """(tasks, rows), if sending each task its own rows moves fewer bytes than a broadcast."""
        if not (self._tables and self._touched) or (executors := executor_count(self._spark.sparkContext)) <= 2:
            return None
        touched, rows = self._touched(), max(map(len, self._tables))
        wanted = np.pad(touched[:, :rows], ((0, 0), (0, max(rows - touched.shape[1], 0))))
        return wanted if routing.is_cheaper_than_broadcast(wanted, executors) else None


def _singly(rdd: Any) -> RDD:
    """With each element pickled alone, since `zip` would otherwise batch a hundred shards together."""
    return rdd if type(rdd._jrdd_deserializer) is CPickleSerializer else rdd._reserialize(CPickleSerializer())


def _escaped(path: str) -> str:
    """Hadoop reads an input's path as a pattern."""
    return re.sub(r"[*?\[\]{}\\,]", r"\\\g<0>", path)


def _task_of(tasks: int, count: int, shard: int) -> int:
    return shard * tasks // count


def _shards_of(tasks: int, count: int, task: int) -> list[int]:
    return [shard for shard in range(count) if _task_of(tasks, count, shard) == task]


def _built(
    build: Callable[[int, list[T]], R], tasks: int, count: int, task: int, pieces: Iterable[tuple[int, T]]
) -> Iterator[tuple[int, R]]:
    """From pieces that are sorted by shard. A shard may have none."""
    marks: Any = ((index, None) for index in _shards_of(tasks, count, task))
    for index, mine in groupby(heapq.merge(marks, pieces, key=itemgetter(0)), itemgetter(0)):
        yield index, build(index, [piece for _, piece in mine][1:])


def _touched_by_task(rdd: RDD, rows: Callable[[Any], Ints]) -> Bools:
    def bits(shards: Iterable[tuple[int, Any]]) -> list[Ints]:
        return [np.packbits(np.bincount(np.concatenate([np.unique(rows(shard)) for _, shard in shards])) > 0)]

    by_task = rdd.mapPartitions(bits).collect()
    width = 8 * max(map(len, by_task))
    return np.array([np.unpackbits(each, count=width) for each in by_task]).view(bool)


def _with_first_shard(tasks: int, count: int, task: int, sent: Iterable[tuple[int, T]]) -> list[list[T]]:
    return [[each for _, each in sent], *([] for _ in _shards_of(tasks, count, task)[1:])]


def _sum_of_routed_task(
    function: Callable[..., Any], pickled: Shared[bytes], pairs: Iterable[tuple[tuple[int, Any], list[Any]]]
) -> list[Partial]:
    first, delivered = next(others := iter(pairs))
    args, kwargs = routing.with_tables(pickled.value, delivered)
    shards = chain([first], (shard for shard, _ in others))
    return _sum_of_task(lambda shard: function(shard, *args, **kwargs), add, shards)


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
