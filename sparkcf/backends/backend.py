"""All that the rest of the package may ask of a cluster. `session.backend_of` picks the backend for a session."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar

import pyarrow as pa

from sparkcf.backends.heap import Capacity
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.backends.sums import add
from sparkcf.core.numerics.compiled import compiling_as_here, imported_numba

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from sparkcf.backends.files import Location
    from sparkcf.backends.scratch import Scratch

log = logging.getLogger(__name__)

# More would save little, and make a retry long.
_MOST_SHARDS_PER_TASK = 16
# So many rounds are repeated at most when an executor is lost.
_ROUNDS_PER_SNAPSHOT = 8
# Executors are alike, so a sample of the workers shows what they can import or read.
MOST_ASKED_WORKERS = 64

P = ParamSpec("P")
S = TypeVar("S")
R = TypeVar("R")
T = TypeVar("T")
Frame = TypeVar("Frame")
Batches: TypeAlias = Callable[[Any], Iterable[pa.RecordBatch]]
Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]  # positional, and by keyword
MakeTable: TypeAlias = Callable[[Any, str], "DataFrame"]  # such as `mapInArrow`


class Shared(ABC, Generic[T]):
    """A value that is sent to each executor once. Put it in a task's closure."""

    @property
    @abstractmethod
    def value(self) -> T: ...

    def destroy(self) -> None:
        """Frees it now. Otherwise it goes once nothing refers to it, or at the latest with the scratch folder."""


class Accumulator(ABC, Generic[T]):
    """Values that tasks report to the driver. Put it in a task's closure, and never in a `Shared` value."""

    @abstractmethod
    def add(self, key: Hashable, value: T) -> None:
        """Reports a value. A key counts once, even if its task runs twice."""

    @abstractmethod
    def values(self) -> list[T]:
        """Returns the reported values. Ask only once every one of its tables has been computed."""

    def table(self, make: "MakeTable", function: Batches, schema: str) -> "DataFrame":
        """Returns `make(function, schema)`. The function adds to this, and must yield a batch after each `add`."""
        return make(function, schema)


class Backend(ABC, Generic[Frame]):
    scratch: "Scratch"

    @property
    @abstractmethod
    def parallelism(self) -> int: ...

    @abstractmethod
    def location(self, path: str) -> "Location": ...

    def capacity(self) -> Capacity | None:
        """Returns the JVMs' memory and cores, or None if there is no JVM."""
        return None

    def task_count(self, shards: int) -> int:
        """Returns how many tasks a round has. Each costs time and sends a result, so a core takes a run of shards."""
        cores = self.parallelism
        return min(shards, cores * math.ceil(shards / cores / _MOST_SHARDS_PER_TASK))

    def showing_tasks(self, what: str) -> AbstractContextManager[None]:
        """Logs how far the jobs inside have come."""
        log.info(what)
        return nullcontext()

    def warn_of_plain_loops(self) -> None:
        """Warns if executors cannot compile loops. The workers import numba here, and not in their first task."""
        workers = min(self.parallelism, MOST_ASKED_WORKERS)
        if not all(self.run_tasks(_has_compiler, range(workers))):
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
        """Returns the function's result for each value, each from a task of its own."""

    @abstractmethod
    def shard(self, frames: Mapping[str, Frame], count: int) -> "Shards[ShardTables]":
        """Returns shards in which rows with the same first column are together, whichever table they were in."""


class SparkBackend(Backend["DataFrame"]):
    """A backend that has executors."""

    @abstractmethod
    def ship(self, archive: Path) -> None:
        """Makes a zip of this package importable on the executors."""

    @abstractmethod
    def check(self) -> None:
        """Refuses versions that do not work together."""

    def warm_up(self) -> None:
        """Starts what the first job would wait for."""


class Shards(ABC, Generic[S]):
    """A fixed number of blocks of data. Functions take `(shard, *args)` and change neither."""

    backend: Backend[Any]
    count: int

    def aggregate(self, function: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Returns the sum of the function's results over the shards. It compiles loops if its caller does."""
        return self._sum(compiling_as_here(function), (args, kwargs))

    def _sum(self, function: Callable[..., R], arguments: Arguments) -> R:
        """Adds up one round. A backend may move the sums its own way, if it adds them in the order of `reduce`."""
        args, kwargs = arguments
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
        """Returns the function's results over the shards, combined in an order that depends on the shards alone."""

    @abstractmethod
    def map(self, function: Callable[Concatenate[S, P], R], /, *args: P.args, **kwargs: P.kwargs) -> "Shards[R]":
        """Returns new shards, which are computed in every round that reads them unless they are `cached`."""

    @abstractmethod
    def shuffle(
        self: "Shards[Iterable[tuple[int, T]]]", build: Callable[[int, list[T]], R], count: int | None = None
    ) -> "Shards[R]":
        """Returns new shards, built from the (destination, piece) pairs that these hold.

        There are `count` of them, or else as many as now. `build` gets a shard's index, and its pieces in any order.
        """

    @abstractmethod
    def to_table(self, function: Callable[[S], Iterable[pa.RecordBatch]], schema: str) -> "DataFrame":
        """Returns a lazy DataFrame of the batches that the function yields. Give it large values as `Shared`."""

    @abstractmethod
    def beside(self, other: "Shards[T]") -> "Shards[tuple[S, T]]":
        """Returns each shard paired with the other's. Both must have been made from the same shards."""

    def evolving(self) -> "ShardStates[S]":
        return ShardStates(self)

    def cached(self) -> "Shards[S]":
        """Returns these shards, which are now kept until they are released. Use them in a `with` block."""
        return self

    def saved(self) -> "Shards[S]":
        """Returns a copy in the scratch folder, made now. It outlives any executor, but not its `release`."""
        return self

    def release(self) -> None:
        """Frees whatever is cached. The shards stay usable, at the price of computing them again."""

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
        self.shards = shards
        self._rounds = 0
        self._snapshot: Shards[S] | None = None
        self._messages: list[Shared[Any]] = []  # since the snapshot

    def advance(self, step: Callable[[S, T], S], sums: Callable[[S, T], R], message: T) -> R:
        """Replaces each shard by what `step` makes of it, and returns the new shards' sums.

        `step` may reuse the old shard's memory.
        """
        self._rounds += 1
        is_snapshot = self._rounds % _ROUNDS_PER_SNAPSHOT == 0
        before = self.shards
        shared = before.backend.share(message)
        after = before.map(lambda shard: step(shard, shared.value))
        self.shards = after.saved() if is_snapshot else after.cached()
        self._messages.append(shared)
        try:
            result = self.shards.aggregate(lambda shard: sums(shard, shared.value))
        finally:
            if before is not self._snapshot and self._rounds > 1:
                before.release()
        if is_snapshot:
            self._forget()
            self._snapshot = self.shards
        return result

    def result(self, function: Callable[[S], R]) -> Shards[R]:
        """Returns shards that are made from the states, and that last for as long as the scratch folder does."""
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
