"""The items that one pass scores for every query."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from sparkcf.core.arrays import Bools, Ints
from sparkcf.core.caching import ByOwner

T = TypeVar("T")


class Pool:
    """A range of the catalogue, or some items in rising order. Each has a column in the pass's matrices."""

    def __init__(self, items: slice | Ints, item_count: int, is_closed: bool = False) -> None:
        """Links that leave a closed pool are not followed, which saves a third of a list's time."""
        self.items = items
        self.item_count = item_count  # of the whole catalogue
        self.is_closed = is_closed or self.is_whole
        self._prepared = ByOwner()

    @classmethod
    def whole(cls, item_count: int) -> "Pool":
        return cls(slice(0, item_count), item_count)

    def __len__(self) -> int:
        return self.items.stop - self.items.start if isinstance(self.items, slice) else len(self.items)

    @property
    def is_whole(self) -> bool:
        return isinstance(self.items, slice) and len(self) == self.item_count

    @property
    def numbers(self) -> Ints:
        """Returns the items as an array, even if they are a range."""
        return self.at(np.arange(len(self)))

    def among(self, chosen: Bools) -> "Pool":
        """Returns the pool of its chosen items. `chosen` has a value for every item of the catalogue."""
        is_chosen = chosen[self.items]
        # It is never this very pool, which would outlive its call if it held itself among what it has prepared.
        return Pool(self.items if is_chosen.all() else self.numbers[is_chosen], self.item_count, self.is_closed)

    def columns(self, items: Ints) -> Ints:
        """Returns each item's column, which is negative for an item outside the pool."""
        if isinstance(self.items, slice):
            return np.where(items < self.items.stop, items - self.items.start, -1)
        return self.every_column[items]

    def at(self, columns: Ints) -> Ints:
        """Returns the items in these columns."""
        return columns + self.items.start if isinstance(self.items, slice) else self.items[columns]

    def cells(self, rows: Ints, items: Ints) -> tuple[Ints, Ints]:
        """Returns the rows and columns of those pairs whose items are in the pool."""
        columns = self.columns(items)
        is_inside = columns >= 0
        return rows[is_inside], columns[is_inside]

    def prepared(self, owner: object, make: Callable[[slice | Ints], T]) -> T:
        """Returns what `make` gives for the pool's items, which is computed once for each owner."""
        return self._prepared.get(owner, lambda: make(self.items))

    @cached_property
    def every_column(self) -> Ints:
        """Returns `columns` of every item of the catalogue."""
        columns = np.full(self.item_count, -1, np.int32)
        columns[self.items] = np.arange(len(self))
        return columns
