"""A shortlist, and adding things up at its places."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.sparse import scatter_add
from sparkcf.ranking.request import Lists

PLACES = 200


@dataclass(frozen=True)
class Shortlist:
    items: Ints  # (users, places), in the catalogue's order
    real: Bools  # which places are filled
    item_count: int

    @classmethod
    def of(cls, rough: Lists, users: int, item_count: int) -> "Shortlist":
        items, listed = np.full((users, min(PLACES, item_count)), item_count, np.int32), rough.ranks <= PLACES
        items[rough.rows[listed], rough.ranks[listed] - 1] = rough.items[listed]
        items.sort(1)
        return cls(items % item_count, items < item_count, item_count)

    def slots(self, rows: Ints, items: Ints) -> Ints:
        """Each pair's number in a (users, places + 1) array. The spare place takes whatever is not listed."""
        columns, places = self._lookup
        cells = rows * np.int32(places.shape[1]) + (items if columns is None else columns.take(items))
        return places.ravel().take(cells) + rows * np.int32(self.items.shape[1] + 1)

    def summed(self, slots: Ints, weights: Floats, vectors: Floats) -> Floats:
        """(users, columns, places): each row of `vectors`, added at its slots with its weights."""
        (users, places), columns = self.items.shape, vectors.shape[1]
        sums = np.zeros((users * (places + 1), columns), np.float32)
        scatter_add(sums, slots, weights, vectors)
        return sums.reshape(users, places + 1, columns)[:, :places].transpose(0, 2, 1)

    @cached_property
    def _lookup(self) -> tuple[Ints | None, Ints]:
        """Each item's column, and (users, columns) of places. On a large catalogue, unlisted items share column 0."""
        (rows, filled), columns, width = np.nonzero(self.real), None, self.item_count
        listed = self.items[rows, filled]
        if width > 2 * self.items.size:
            columns, width = np.zeros(self.item_count, np.int32), len(listed) + 1
            columns[listed] = np.arange(1, width)
            listed = columns[listed]
        places = np.full((len(self.items), width), self.items.shape[1], np.uint8)
        places[rows, listed] = filled
        return columns, places
