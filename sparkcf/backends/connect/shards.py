"""Shards as a DataFrame with a row for each, and the Python that is still to be applied to those rows."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, Concatenate, TypeAlias, cast

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends import row_blocks
from sparkcf.backends.backend import Arguments, Backend, P, R, S, Shards, Shared, T
from sparkcf.backends.connect.placement import Placement
from sparkcf.backends.connect.rows import SCHEMA, as_rows, collected, from_rows
from sparkcf.backends.files import Location, load_literally
from sparkcf.backends.scratch import require_all_parts
from sparkcf.backends.sums import Combine, Partial, add, finish, merge_siblings

_MOST_DIRECT_SUMS = 4  # more tasks' sums meet in a shuffle first, so that the driver gets only their total
_MOST_BLOCKS = 128

Read: TypeAlias = Callable[[Iterable[pa.RecordBatch]], Iterable[tuple[int, Any]]]  # gives (index, shard)


class ConnectShards(Shards[S]):
    def __init__(
        self,
        backend: Backend[DataFrame],
        placement: Placement,
        count: int,
        plan: Callable[[], tuple[DataFrame, Read]],
        *parents: "ConnectShards[Any]",
    ) -> None:
        """`plan` is called anew for each job, since a parent may have been cached or released meanwhile."""
        self.backend = backend
        self.count = count
        self._placement = placement
        self._plan = plan
        self._parents = parents
        self._kept: DataFrame | None = None
        self._files: Location | None = None
        self._is_read_later = False
        self._free_arguments: weakref.finalize | None = None

    def _sum(self, function: Callable[..., R], arguments: Arguments) -> R:
        with self._for_one_round(arguments) as shared:
            frame, partials = self._partials(add, function, shared)
            return self._sum_by_block(frame, partials)

    def _sum_by_block(self, frame: DataFrame, partials: Callable[[Iterable[pa.RecordBatch]], list[Partial]]) -> Any:
        tasks = self.backend.task_count(self.count)
        if tasks <= _MOST_DIRECT_SUMS:
            pieces = collected(frame, lambda batches: row_blocks.cut(partials(batches), 1))
            return row_blocks.whole(row_blocks.summed(pieces, to_send=False))
        blocks = min(tasks, _MOST_BLOCKS)
        frame = frame.mapInArrow(
            lambda batches: as_rows((each.block, each) for each in row_blocks.cut(partials(batches), blocks)), SCHEMA
        )
        by_block = self._placement.spread(frame, blocks, blocks)
        with self._placement.removing_shuffles():
            sums = collected(by_block, lambda rows: row_blocks.summed(each for _, each in from_rows(rows)))
        return row_blocks.whole(sums)

    def reduce(
        self,
        combine: Callable[[R, R], R],
        function: Callable[Concatenate[S, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        with self._for_one_round((args, kwargs)) as arguments:
            return finish(collected(*self._partials(combine, function, arguments)), combine)

    def map(self, function: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs) -> "ConnectShards[R]":
        arguments = self.backend.share((args, kwargs))
        apply = partial(_applied, function, arguments)

        def plan() -> tuple[DataFrame, Read]:
            frame, read = self._source()
            return frame, lambda batches: ((index, apply(shard)) for index, shard in read(batches))

        mapped: ConnectShards[R] = ConnectShards(self.backend, self._placement, self.count, plan, self)
        # Released shards may be computed again, so their arguments last for as long as anything refers to them.
        mapped._free_arguments = weakref.finalize(mapped, arguments.destroy)
        return mapped

    def shuffle(
        self: Shards[Iterable[tuple[int, T]]], build: Callable[[int, list[T]], R], count: int | None = None
    ) -> Shards[R]:
        mine = cast(ConnectShards[Any], self)
        return gathered(mine.backend, mine._placement, mine._pieces, build, count or mine.count, mine)

    def beside(self, other: Shards[T]) -> Shards[tuple[S, T]]:
        theirs = cast(ConnectShards[T], other)

        def pieces() -> DataFrame:
            return self._rows(lambda shard: (0, shard)).union(theirs._rows(lambda shard: (1, shard)))

        return gathered(self.backend, self._placement, pieces, _pair, self.count, self, theirs)

    def to_table(self, function: Callable[[S], Iterable[pa.RecordBatch]], schema: str) -> DataFrame:
        self._keep_files()
        frame, read = self._source()
        return frame.mapInArrow(
            lambda batches: (each for _, shard in read(batches) for each in function(shard)), schema
        )

    def cached(self) -> Shards[S]:
        kept = self._placement.persisted(self._rows())
        if kept is None:
            self._save()
        else:
            self._kept = kept
        return self

    def saved(self) -> Shards[S]:
        self._save()
        kept = cast(DataFrame, self._kept)
        self._plan = lambda: (kept, from_rows)
        self._parents = ()
        return self

    def release(self) -> None:
        if self._files and self._is_read_later:
            return
        if self._files:
            self._files.delete()
        elif self._kept is not None:
            self._kept.unpersist()
        self._kept = None
        self._files = None

    def _source(self) -> tuple[DataFrame, Read]:
        return self._plan() if self._kept is None else (self._kept, from_rows)

    def _rows(self, change: Callable[[S], Any] = lambda shard: shard) -> DataFrame:
        frame, read = self._source()
        return frame.mapInArrow(
            lambda batches: as_rows((index, change(shard)) for index, shard in read(batches)), SCHEMA
        )

    def _pieces(self) -> DataFrame:
        frame, read = self._source()
        return frame.mapInArrow(lambda batches: as_rows(each for _, shard in read(batches) for each in shard), SCHEMA)

    @contextmanager
    def _for_one_round(self, value: T) -> Iterator[Shared[T]]:
        shared = self.backend.share(value)
        try:
            yield shared
        finally:
            shared.destroy()

    def _partials(
        self, combine: Combine, function: Callable[..., Any], arguments: Shared[Any]
    ) -> tuple[DataFrame, Callable[[Iterable[pa.RecordBatch]], list[Partial]]]:
        frame, read = self._source()
        apply = partial(_applied, function, arguments)
        return frame, lambda batches: merge_siblings(
            (((0, index), apply(each)) for index, each in read(batches)), combine
        )

    def _save(self) -> None:
        """Writes a file for each shard, since parquet's reader would hold thousands of rows at once."""
        place = self.backend.scratch.new_place()
        self._rows().write.options(maxRecordsPerFile=1, compression="none").parquet(place.uri)
        require_all_parts(place.parquet_rows(), self.count, place)
        self._kept = load_literally(place.spark.read.format("parquet").schema(SCHEMA), [place.uri])
        self._files = place

    def _keep_files(self) -> None:
        """Keeps the files that a lazy table will read, until the scratch folder goes."""
        self._is_read_later = True
        if self._free_arguments:
            self._free_arguments.detach()
        if not self._files:
            for parent in self._parents:
                parent._keep_files()


def gathered(
    backend: Backend[DataFrame],
    placement: Placement,
    pieces: Callable[[], DataFrame],
    build: Callable[[int, list[Any]], R],
    count: int,
    *parents: ConnectShards[Any],
    read: Read = from_rows,
) -> ConnectShards[R]:
    """Shuffles pieces by their first column, and builds one shard from each destination's."""

    def built(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, R]]:
        for index, mine in groupby(read(batches), itemgetter(0)):
            yield index, build(index, [piece for _, piece in mine if piece is not None])

    def plan() -> tuple[DataFrame, Read]:
        frame = pieces()
        key, *others = frame.dtypes
        # A shard may have no piece, so each gets an empty one.
        empty = frame.sparkSession.range(count, numPartitions=1).select(
            F.col("id").cast("int"), *(F.lit(None).cast(kind) for _, kind in others)
        )
        by_task = placement.spread(frame.union(empty), count, backend.task_count(count))
        return by_task.sortWithinPartitions(key[0]), built

    return ConnectShards(backend, placement, count, plan, *parents)


def _applied(function: Callable[..., R], arguments: Shared[Any], shard: Any) -> R:
    args, kwargs = arguments.value
    return function(shard, *args, **kwargs)


def _pair(_: int, pieces: list[tuple[int, Any]]) -> tuple[Any, Any]:
    return dict(pieces)[0], dict(pieces)[1]
