"""Each query's candidates, in a fixed number of slots, and adding things up there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.numerics.sparse import scatter_add
from sparkcf.ranking.request import Lists

CANDIDATES = 200


@dataclass(frozen=True)
class Candidates:
    items: Ints  # (users, slots), in the catalogue's order
    filled: Bools  # which slots are filled
    item_count: int

    @classmethod
    def of(cls, retrieved: Lists, users: int, item_count: int, slots: int = CANDIDATES) -> "Candidates":
        items, listed = (
            np.full((users, min(slots, item_count)), item_count, np.int32),
            retrieved.ranks <= slots,
        )
        items[retrieved.rows[listed], retrieved.ranks[listed] - 1] = retrieved.items[listed]
        items.sort(1)
        return cls(items % item_count, items < item_count, item_count)

    @classmethod
    def none(cls, users: int, item_count: int) -> "Candidates":
        return cls(np.zeros((users, 0), np.int32), np.zeros((users, 0), bool), item_count)

    def holds(self, items: Ints) -> Bools:
        """Of (users, any number of) items."""
        cells = self.cells(np.arange(len(items), dtype=np.int32)[:, None], items)
        return cells % (self.items.shape[1] + 1) < self.items.shape[1]

    def cells(self, rows: Ints, items: Ints) -> Ints:
        """Each pair's number in a (users, slots + 1) array. The spare slot takes whatever is not listed."""
        columns, slots = self._lookup
        entries = rows * np.int32(slots.shape[1]) + (items if columns is None else columns.take(items))
        return slots.ravel().take(entries) + rows * np.int32(self.items.shape[1] + 1)

    def placed(self, retrieved: Lists) -> Floats:
        """(users, slots): the scores that they were retrieved with."""
        cells = self.cells(retrieved.rows, retrieved.items)[:, None]
        return self.summed(cells, np.ones(cells.shape), retrieved.scores[:, None])[:, 0]

    def summed(self, cells: Ints, weights: Floats, vectors: Floats) -> Floats:
        """(users, columns, slots): each row of `vectors`, added at its cells with its weights."""
        (users, slots), columns = self.items.shape, vectors.shape[1]
        sums = np.zeros((users * (slots + 1), columns), np.float32)
        scatter_add(sums, cells, weights, vectors)
        return sums.reshape(users, slots + 1, columns)[:, :slots].transpose(0, 2, 1)

    @cached_property
    def _lookup(self) -> tuple[Ints | None, Ints]:
        """Each item's column, and (users, columns) of slots. On a large catalogue, unlisted items share column 0."""
        (rows, numbers), columns, width = np.nonzero(self.filled), None, self.item_count
        listed = self.items[rows, numbers]
        if width > 2 * self.items.size:
            columns, width = np.zeros(self.item_count, np.int32), len(listed) + 1
            columns[listed] = np.arange(1, width)
            listed = columns[listed]
        slots = np.full((len(self.items), width), self.items.shape[1], np.uint8)
        slots[rows, listed] = numbers
        return columns, slots
