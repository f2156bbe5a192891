"""The items that one pass scores for every query."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from sparkcf.core.arrays import Bools, Ints

T = TypeVar("T")


class Pool:
    """A range of the catalogue, or some items in rising order. Each has a column in the pass's matrices."""

    def __init__(self, items: slice | Ints, item_count: int, is_closed: bool = False) -> None:
        """In a closed pool, nothing is asked about the items outside it."""
        self.items, self.item_count = items, item_count
        self.is_closed = is_closed or self.is_whole
        self._prepared: dict[int, Any] = {}

    @classmethod
    def whole(cls, item_count: int) -> "Pool":
        return cls(slice(0, item_count), item_count)

    def __len__(self) -> int:
        return self.items.stop - self.items.start if isinstance(self.items, slice) else len(self.items)

    @property
    def is_whole(self) -> bool:
        return isinstance(self.items, slice) and len(self) == self.item_count

    def among(self, chosen: Bools) -> "Pool":
        """The pool of those of its items that are `chosen`, which is per item of the catalogue."""
        if chosen[self.items].all():
            return self
        return Pool(self.at(np.flatnonzero(chosen[self.items])), self.item_count, self.is_closed)

    def columns(self, items: Ints) -> Ints:
        """Negative for an item outside the pool."""
        if isinstance(self.items, slice):
            return np.where(items < self.items.stop, items - self.items.start, -1)
        return self.every_column[items]

    def at(self, columns: Ints) -> Ints:
        """The items there."""
        return columns + self.items.start if isinstance(self.items, slice) else self.items[columns]

    def cells(self, rows: Ints, items: Ints) -> tuple[Ints, Ints]:
        """Of those pairs whose items are in the pool."""
        columns = self.columns(items)
        return rows[columns >= 0], columns[columns >= 0]

    def prepared(self, owner: object, make: Callable[[slice | Ints], T]) -> T:
        """What `make` returns for the pool's items, computed once for each owner."""
        if id(owner) not in self._prepared:
            self._prepared[id(owner)] = make(self.items)
        return self._prepared[id(owner)]

    @cached_property
    def every_column(self) -> Ints:
        """By item."""
        columns = np.full(self.item_count, -1, np.int32)
        columns[self.items] = np.arange(len(self))
        return columns
