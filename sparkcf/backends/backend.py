"""All that the rest of the package may ask of a cluster. `session.backend_of` picks the backend for a session."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar

import pyarrow as pa

from sparkcf.backends.heap import Capacity
from sparkcf.backends.resume import remembered_round
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.backends.sums import add
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.compiled import compiling_as_here, imported_numba

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from sparkcf.backends.files import Location
    from sparkcf.backends.scratch import Scratch

log = logging.getLogger(__name__)

# More would save little, and make a retry long.
_MOST_SHARDS_PER_TASK = 16
_ROUNDS_PER_SNAPSHOT, _MOST_ASKED_WORKERS = 8, 64

P = ParamSpec("P")
S = TypeVar("S")
R = TypeVar("R")
T = TypeVar("T")
Frame = TypeVar("Frame")
Batches: TypeAlias = Callable[[Any], Iterable[pa.RecordBatch]]
MakeTable: TypeAlias = Callable[[Any, str], "DataFrame"]  # such as `mapInArrow`


class Shared(ABC, Generic[T]):
    """A value that is sent to each executor once. Put it in a task's closure."""

    @property
    @abstractmethod
    def value(self) -> T: ...

    def destroy(self) -> None:
        """Otherwise it is freed once nothing refers to it, or at the latest with the scratch folder."""


class Accumulator(ABC, Generic[T]):
    """Values that tasks report to the driver. Put it in a task's closure, and never in a `Shared` value."""

    @abstractmethod
    def add(self, key: Hashable, value: T) -> None:
        """A key counts once, even if its task runs twice."""

    @abstractmethod
    def values(self) -> list[T]:
        """Ask only once every one of its tables has been computed."""

    def table(self, make: "MakeTable", function: Batches, schema: str) -> "DataFrame":
        """`make(function, schema)`, for a function that adds to this. It must yield a batch after each `add`."""
        return make(function, schema)


class Backend(ABC, Generic[Frame]):
    scratch: "Scratch"

    @property
    @abstractmethod
    def parallelism(self) -> int: ...

    @abstractmethod
    def location(self, path: str) -> "Location": ...

    def capacity(self) -> Capacity | None:
        """None if there is no JVM."""
        return None

    def task_count(self, shards: int) -> int:
        """A task costs time and sends a result of its own, so each core takes a run of shards."""
        cores = self.parallelism
        return min(shards, cores * math.ceil(shards / cores / _MOST_SHARDS_PER_TASK))

    def showing_tasks(self, what: str) -> AbstractContextManager[None]:
        """Log how far the jobs inside have come."""
        log.info(what)
        return nullcontext()

    def warn_of_plain_loops(self) -> None:
        """For a job that would use compiled ones. Its workers import numba here, and not in their first task."""
        if not all(self.run_tasks(_has_compiler, range(min(self.parallelism, _MOST_ASKED_WORKERS)))):
            log.warning(
                "some executors lack numba, or it fails to import there. They run the plain loops, which give the "
                "same results more slowly. Install numba on every node, or --set compiled=false."
            )

    @abstractmethod
    def share(self, value: T) -> Shared[T]: ...

    @abstractmethod
    def accumulator(self) -> Accumulator[Any]: ...

    @abstractmethod
    def run_tasks(self, function: Callable[[T], R], values: Sequence[T]) -> list[R]:
        """One task for each value."""

    @abstractmethod
    def shard(self, frames: Mapping[str, Frame], count: int) -> "Shards[ShardTables]":
        """All rows with the same first column come together, whichever table they were in."""


class SparkBackend(Backend["DataFrame"]):
    """One that has executors."""

    @abstractmethod
    def ship(self, archive: Path) -> None:
        """Make a zip of this package importable there."""

    @abstractmethod
    def check(self) -> None:
        """Refuse versions that do not work together."""

    def warm_up(self) -> None:
        """Start what the first job would wait for."""


class Shards(ABC, Generic[S]):
    """A fixed number of blocks of data. Functions take `(shard, *args)` and change neither."""

    backend: Backend[Any]
    count: int

    def aggregate(self, function: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """One round: the sum of the function's results over the shards. It compiles loops if its caller does."""
        return remembered_round(function, partial(self.sum, compiling_as_here(function), *args, **kwargs))

    def sum(self, function: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """The same, but always computed, even in a training that is being resumed."""
        return self.reduce(add, function, *args, **kwargs)

    @abstractmethod
    def reduce(
        self,
        combine: Callable[[R, R], R],
        function: Callable[Concatenate[S, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """One round, whose results are combined in an order that depends on the shards alone."""

    @abstractmethod
    def map(self, function: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs) -> "Shards[R]":
        """New shards, which are computed in every round that reads them unless they are `cached`."""

    @abstractmethod
    def shuffle(
        self: "Shards[Iterable[tuple[int, T]]]", build: Callable[[int, list[T]], R], count: int | None = None
    ) -> "Shards[R]":
        """Of shards that yield (destination, piece), into as many or `count`. `build` gets the pieces in any order."""

    @abstractmethod
    def to_table(self, function: Callable[[S], Iterable[pa.RecordBatch]], schema: str) -> "DataFrame":
        """The batches that the function yields for each shard, as a lazy DataFrame. Large values go as `Shared`."""

    @abstractmethod
    def beside(self, other: "Shards[T]") -> "Shards[tuple[S, T]]":
        """Of shards that were made from the same ones."""

    def touching(self, rows: Callable[[S], Ints]) -> "Shards[S]":
        """Says which rows of an item-sized table each shard reads, here and in all that are mapped from these."""
        return self

    def sending(self, *tables: Floats) -> "Shards[S]":
        """For one `aggregate`, whose arguments hold these tables. Rows that a shard never reads may arrive as 0."""
        return self

    def evolving(self) -> "ShardStates[S]":
        return ShardStates(self)

    def cached(self) -> "Shards[S]":
        """Kept until they are released. Use them in a `with` block."""
        return self

    def saved(self) -> "Shards[S]":
        """A copy in the scratch folder, made now. It outlives any executor, but not its `release`."""
        return self

    def release(self) -> None:
        """Free whatever is cached. The shards stay usable, at the price of computing them again."""

    def collect(self) -> list[S]:
        return self.aggregate(_as_list)

    def __reduce__(self) -> Any:
        raise TypeError("shards stay where they are")

    def __enter__(self) -> "Shards[S]":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class ShardStates(Generic[S]):
    """Shards that change in every round and stay on the executors.

    Every few rounds they are saved, and what led to them is forgotten. A lost executor's rounds since are repeated.
    """

    def __init__(self, shards: Shards[S]) -> None:
        self.shards, self._rounds = shards, 0
        self._snapshot: Shards[S] | None = None
        self._messages: list[Shared[Any]] = []  # since the snapshot

    def advance(self, step: Callable[[S, T], S], sums: Callable[[S, T], R], message: T) -> R:
        """One round: each shard becomes what `step` makes of it, and the new shards' sums come back.

        `step` may reuse the old shard's memory.
        """
        before, shared, self._rounds = self.shards, self.shards.backend.share(message), self._rounds + 1
        after, is_snapshot = (
            before.map(lambda shard: step(shard, shared.value)),
            not self._rounds % _ROUNDS_PER_SNAPSHOT,
        )
        self.shards = after.saved() if is_snapshot else after.cached()
        self._messages.append(shared)
        try:
            result = self.shards.sum(lambda shard: sums(shard, shared.value))
        finally:
            if before is not self._snapshot and self._rounds > 1:
                before.release()
        if is_snapshot:
            self._forget()
            self._snapshot = self.shards
        return result

    def result(self, function: Callable[[S], R]) -> Shards[R]:
        """What outlives the states, for as long as the scratch folder does."""
        return self.shards.map(function).saved()

    def close(self) -> None:
        self.shards.release()
        self._forget()

    def _forget(self) -> None:
        if self._snapshot:
            self._snapshot.release()
        while self._messages:
            self._messages.pop().destroy()


def _has_compiler(_: object) -> bool:
    return bool(imported_numba())


def _as_list(shard: S) -> list[S]:
    return [shard]
