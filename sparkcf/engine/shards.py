"""What a model may ask of its data, and the runner that does it in one process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from sparkcf.engine.sums import Combine, add, finish

Split = Callable[..., Iterable[tuple[int, Any]]]
Build = Callable[[int, list[Any]], Any]


class Shards(ABC):
    """A fixed number of blocks of data. Functions take `(shard, *args)` and change neither."""

    count: int

    @abstractmethod
    def total(self, function: Callable[..., Any], *args: Any, combine: Combine = add) -> Any:
        """One round: the sum of the function's results over the shards."""

    @abstractmethod
    def map(self, function: Callable[..., Any], *args: Any) -> "Shards":
        """New shards, kept until released. Use them in a `with` block."""

    @abstractmethod
    def regroup(self, split: Split, build: Build, *args: Any) -> "Shards":
        """New shards: `split` yields (destination, piece), and `build` gets an index and its pieces in any order."""

    def release(self) -> None:  # noqa: B027
        """Free whatever is cached. The shards stay usable, at the price of computing them again."""

    def collect(self) -> list[Any]:
        return self.total(_as_list)

    def __enter__(self) -> "Shards":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class LocalShards(Shards):
    """For unit tests, and for one small tuning trial inside a Spark task."""

    def __init__(self, blocks: Iterable[Any]) -> None:
        self._blocks = list(blocks)
        self.count = len(self._blocks)

    def total(self, function: Callable[..., Any], *args: Any, combine: Combine = add) -> Any:
        return finish((((0, index), function(block, *args)) for index, block in enumerate(self._blocks)), combine)

    def map(self, function: Callable[..., Any], *args: Any) -> Shards:
        return LocalShards(function(block, *args) for block in self._blocks)

    def regroup(self, split: Split, build: Build, *args: Any) -> Shards:
        pieces: list[list[Any]] = [[] for _ in self._blocks]
        for block in self._blocks:
            for destination, piece in split(block, *args):
                pieces[destination].append(piece)
        return LocalShards(build(index, mine) for index, mine in enumerate(pieces))


def _as_list(block: Any) -> list[Any]:
    return [block]
