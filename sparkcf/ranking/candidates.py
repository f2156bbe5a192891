"""Each query's candidates, held in a fixed number of slots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.numerics.sparse import scatter_add
from sparkcf.ranking.request import Lists

CANDIDATES = 200  # for each query


@dataclass(frozen=True)
class Candidates:
    items: Ints  # (queries, slots), in the catalogue's order
    filled: Bools  # (queries, slots); an empty slot holds item 0
    item_count: int

    @classmethod
    def of(cls, retrieved: Lists, queries: int, item_count: int, slots: int = CANDIDATES) -> "Candidates":
        empty = item_count  # which sorts after every item
        items = np.full((queries, min(slots, item_count)), empty, np.int32)
        listed = retrieved.take(retrieved.ranks <= slots)
        items[listed.rows, listed.ranks - 1] = listed.items
        items.sort(1)
        return cls(items % empty, items < empty, item_count)

    @classmethod
    def none(cls, queries: int, item_count: int) -> "Candidates":
        return cls(np.zeros((queries, 0), np.int32), np.zeros((queries, 0), bool), item_count)

    @property
    def slots(self) -> int:
        return self.items.shape[1]

    def pairs(self) -> tuple[Ints, Ints]:
        """Returns the row and the item of every slot, row by row."""
        return np.repeat(np.arange(len(self.items)), self.slots), self.items.ravel()

    def hits(self, wanted: Sparse) -> Bools:
        """Returns whether each slot holds one of its query's `wanted` items, which are (queries, items)."""
        rows = np.arange(len(self.items))[:, None]
        return (wanted[rows, self.items].toarray() > 0) & self.filled

    def holds(self, items: Ints) -> Bools:
        """Returns whether each of (queries, any number of) items is a candidate of its query."""
        rows = np.arange(len(items), dtype=np.int32)[:, None]
        return self.slots_of(rows, items) < self.slots

    def slots_of(self, rows: Ints, items: Ints) -> Ints:
        """Returns each pair's slot. An item that is no candidate gets a spare slot, after the last."""
        item_columns, slots = self._lookup
        columns = items if item_columns is None else item_columns.take(items)
        return slots.ravel().take(rows * np.int32(slots.shape[1]) + columns)

    def cells(self, rows: Ints, items: Ints) -> Ints:
        """Returns each pair's place in a flat (queries, slots + 1) array, whose last column is the spare slot."""
        return self.slots_of(rows, items) + rows * np.int32(self.slots + 1)

    def placed(self, retrieved: Lists) -> Floats:
        """Returns the scores that the candidates were retrieved with, as (queries, slots)."""
        cells = self.cells(retrieved.rows, retrieved.items)[:, None]
        return self.summed(cells, np.ones(cells.shape), retrieved.scores[:, None])[:, 0]

    def summed(self, cells: Ints, weights: Floats, vectors: Floats) -> Floats:
        """Adds each row of `vectors` at its cells, times their weights. Returns (queries, columns, slots)."""
        queries = len(self.items)
        columns = vectors.shape[1]
        sums = np.zeros((queries * (self.slots + 1), columns), np.float32)
        scatter_add(sums, cells, weights, vectors)
        return sums.reshape(queries, self.slots + 1, columns)[:, : self.slots].transpose(0, 2, 1)

    @cached_property
    def _lookup(self) -> tuple[Ints | None, Ints]:
        """Returns each item's column, or None if that is its number, and a (queries, columns) table of slots."""
        rows, slots = np.nonzero(self.filled)
        columns = self.items[rows, slots]
        item_columns = None
        width = self.item_count
        if width > 2 * self.items.size:
            # To keep the table small, the items that are no one's candidates share column 0.
            width = len(columns) + 1
            item_columns = np.zeros(self.item_count, np.int32)
            item_columns[columns] = np.arange(1, width)
            columns = item_columns[columns]
        table = np.full((len(self.items), width), self.slots, np.min_scalar_type(self.slots))
        table[rows, columns] = slots
        return item_columns, table
