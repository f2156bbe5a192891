"""The backend that works in one process: for tests, and for one small fit inside a Spark task."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, NoReturn

import pyarrow as pa

from sparkcf.backends.backend import Accumulator, Backend, P, R, S, Shards, Shared, T
from sparkcf.backends.shard_tables import ShardTables, split
from sparkcf.backends.sums import finish
from sparkcf.errors import InputError

_NEEDS_SPARK = "this needs Spark, and cannot run in one process."


class LocalBackend(Backend[pa.Table]):
    parallelism = 1

    def task_count(self, shards: int) -> int:
        return 1

    def location(self, path: str) -> NoReturn:
        raise InputError(_NEEDS_SPARK)

    def share(self, value: T) -> Shared[T]:
        return _Held(value)

    def accumulator(self) -> Accumulator[Any]:
        return _Collected()

    def run_tasks(self, function: Callable[[T], R], values: Sequence[T]) -> list[R]:
        return list(map(function, values))

    def shard(self, frames: Mapping[str, pa.Table], count: int) -> Shards[ShardTables]:
        pieces = [(index, (name, piece)) for name, table in frames.items() for index, piece in split(table, count)]
        return _gathered(pieces, ShardTables.of, count)


class LocalShards(Shards[S]):
    def __init__(self, blocks: Iterable[S]) -> None:
        self._blocks = list(blocks)
        self.backend = LocalBackend()
        self.count = len(self._blocks)

    def reduce(
        self,
        combine: Callable[[R, R], R],
        function: Callable[Concatenate[S, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        leaves = (((0, index), function(block, *args, **kwargs)) for index, block in enumerate(self._blocks))
        return finish(leaves, combine)

    def map(self, function: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs) -> Shards[R]:
        return LocalShards(function(block, *args, **kwargs) for block in self._blocks)

    def shuffle(
        self: Shards[Iterable[tuple[int, T]]], build: Callable[[int, list[T]], R], count: int | None = None
    ) -> Shards[R]:
        return _gathered([piece for block in self.collect() for piece in block], build, count or self.count)

    def __reduce__(self) -> Any:
        return LocalShards, (self._blocks,)

    def beside(self, other: Shards[T]) -> Shards[tuple[S, T]]:
        return LocalShards(zip(self._blocks, other.collect()))

    def to_table(self, function: Callable[[S], Iterable[pa.RecordBatch]], schema: str) -> NoReturn:
        raise InputError(_NEEDS_SPARK)


class _Held(Shared[T]):
    def __init__(self, value: T) -> None:
        self._value = value

    @property
    def value(self) -> T:
        return self._value


class _Collected(Accumulator[T]):
    def __init__(self) -> None:
        self._by_key: dict[Hashable, T] = {}

    def add(self, key: Hashable, value: T) -> None:
        self._by_key[key] = value

    def values(self) -> list[T]:
        return list(self._by_key.values())


def _gathered(pieces: list[tuple[int, T]], build: Callable[[int, list[T]], R], count: int) -> Shards[R]:
    return LocalShards(build(index, [piece for to, piece in pieces if to == index]) for index in range(count))
