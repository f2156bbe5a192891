"""Which users have seen which items, and what is known of each such pair."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.numerics.sparse import kept_pointers, row_numbers, row_pointers

NO_KIND = 255
# The arrays that hold one value per entry, each with its value for "not known".
PAIR_ARRAYS: dict[str, np.generic] = {
    "ratings": np.float32("nan"),
    "times": np.float64("nan"),
    "kinds": np.uint8(NO_KIND),
    "amounts": np.float32("nan"),
    "baskets": np.uint32(0),
}
PairArrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Interactions:
    """One CSR pattern of users by items, sorted by item within each user, with arrays aligned to it.

    In a history, a pair has an entry for each of its events. An event is an entry with no rating.
    """

    indptr: Ints
    items: Ints
    item_count: int
    ratings: Floats
    times: Floats | None = None  # of the pair's latest row, in seconds
    kinds: Ints | None = None
    amounts: Floats | None = None
    baskets: Ints | None = None  # a hash of the order's or the visit's id

    @classmethod
    def of(cls, rows: Ints, items: Ints, shape: tuple[int, int], arrays: PairArrays) -> "Interactions":
        """From pairs that are sorted already."""
        return cls(row_pointers(rows, shape[0]), items.astype(np.int32, copy=False), shape[1], **arrays)

    @classmethod
    def ordered(cls, rows: Ints, items: Ints, shape: tuple[int, int], arrays: PairArrays) -> "Interactions":
        """From entries in any order. A pair's entries are sorted by their values, so that order cannot matter."""
        pairs = rows.astype(np.int64) * shape[1] + items
        order = np.argsort(pairs)
        repeats = np.diff(pairs[order]) == 0
        if len(tied := np.flatnonzero(np.r_[repeats, False] | np.r_[False, repeats])):
            chosen = order[tied]
            values = [arrays[name][chosen] for name in PAIR_ARRAYS if name in arrays]
            order[tied] = chosen[np.lexsort([*values[::-1], pairs[chosen]])]
        return cls.of(rows[order], items[order], shape, {name: values[order] for name, values in arrays.items()})

    @classmethod
    def none(cls, users: int, item_count: int) -> "Interactions":
        return cls(np.zeros(users + 1, np.int32), np.zeros(0, np.int32), item_count, np.zeros(0, np.float32))

    @classmethod
    def events(cls, indptr: Ints, items: Ints, item_count: int) -> "Interactions":
        """Of which nothing else is known."""
        return cls(indptr, items.astype(np.int32, copy=False), item_count, np.full(len(items), PAIR_ARRAYS["ratings"]))

    @classmethod
    def one_each(cls, items: Ints, item_count: int) -> "Interactions":
        return cls.events(np.arange(len(items) + 1, dtype=np.int32), items, item_count)

    @classmethod
    def stacked(cls, blocks: Sequence["Interactions"]) -> "Interactions":
        indptr = np.concatenate([[0], np.cumsum(np.concatenate([block.counts for block in blocks]))]).astype(np.int32)
        items = np.concatenate([block.items for block in blocks])
        return cls(indptr, items, blocks[0].item_count, **joined_arrays(blocks))

    def __getstate__(self) -> dict[str, Any]:
        """Events travel without their missing ratings."""
        unrated = len(self.items) and np.isnan(self.ratings[0]) and np.isnan(self.ratings).all()
        return {**vars(self), "ratings": None if unrated else self.ratings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        unrated = {"ratings": np.full(len(state["items"]), PAIR_ARRAYS["ratings"])} if state["ratings"] is None else {}
        vars(self).update(state | unrated)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice | Ints) -> "Interactions":
        starts, counts = self.indptr[:-1][rows], self.counts[rows]
        indptr = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
        if isinstance(rows, slice) and rows.step is None and len(starts):
            return self._with_pairs(indptr, slice(starts[0], starts[0] + indptr[-1]))
        return self._with_pairs(indptr, np.repeat(starts - indptr[:-1], counts) + np.arange(indptr[-1]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.item_count

    @property
    def counts(self) -> Ints:
        """Of items, per user."""
        return np.diff(self.indptr)

    @property
    def rows(self) -> Ints:
        """The user of each pair."""
        return row_numbers(self.indptr)

    @property
    def arrays(self) -> PairArrays:
        return {name: values for name in PAIR_ARRAYS if (values := getattr(self, name)) is not None}

    @property
    def keys(self) -> Ints:
        """Each entry's pair, as one number."""
        return self.rows.astype(np.int64) * self.item_count + self.items

    @property
    def opens_pair(self) -> Bools:
        """Whether each entry is its pair's first."""
        opens = np.ones(len(self.items), bool)
        np.not_equal(self.items[1:], self.items[:-1], out=opens[1:])
        opens[self.indptr[:-1][self.counts > 0]] = True
        return opens

    @property
    def is_copy(self) -> Bools:
        """Whether each entry equals the one before it in every way."""
        same = ~self.opens_pair
        later = np.flatnonzero(same)
        for values in self.arrays.values():
            this, last = values[later], values[later - 1]
            same[later] &= (this == last) | ((this != this) & (last != last))
        return same

    def distinct(self) -> "Interactions":
        """One entry per pair, with nothing else known of it."""
        opens = self.opens_pair
        return Interactions.events(kept_pointers(self.indptr, opens), self.items[opens], self.item_count)

    def as_latest(self) -> "Interactions":
        """An entry with no time is later than any other."""
        times = np.full(len(self.items), np.nan) if self.times is None else self.times
        return replace(self, times=np.where(np.isnan(times), np.finfo(np.float32).max, times))

    def beside(self, other: "Interactions") -> "Interactions":
        """With more entries of the same users."""
        if not len(self.items) or not len(other.items):
            return self if len(self.items) else other
        rows, items = np.r_[self.rows, other.rows], np.r_[self.items, other.items]
        return Interactions.ordered(rows, items, self.shape, joined_arrays([self, other]))

    def having(self, names: Iterable[str]) -> "Interactions":
        """With these arrays and no others."""
        known, size = self.arrays, len(self.items)
        arrays = {name: known[name] if name in known else np.full(size, PAIR_ARRAYS[name]) for name in names}
        return Interactions(self.indptr, self.items, self.item_count, **arrays)

    def by_user(self, combine: np.ufunc, values: Floats) -> Floats:
        """For each entry, the combination of its user's values."""
        counts = self.counts[self.counts > 0]
        return np.repeat(combine.reduceat(values, np.cumsum(counts) - counts), counts)

    def matrix(self, values: Floats) -> Sparse:
        """(users, items), with one value per pair."""
        return sp.csr_matrix((values, self.items, self.indptr), self.shape)

    def pattern(self) -> Sparse:
        return self.matrix(np.ones(len(self.items), np.float32))

    def kept(self, keep: Bools) -> "Interactions":
        return self._with_pairs(kept_pointers(self.indptr, keep), keep)

    def leading(self, item_count: int) -> "Interactions":
        """With only the first items of the catalogue."""
        if item_count == self.item_count:
            return self
        return replace(self.kept(self.items < item_count), item_count=item_count)

    def _with_pairs(self, indptr: Ints, pairs: slice | Ints | Bools) -> "Interactions":
        arrays = {name: values[pairs] for name, values in self.arrays.items()}
        return Interactions(indptr, self.items[pairs], self.item_count, **arrays)


def joined_arrays(blocks: Sequence[Interactions]) -> PairArrays:
    """End to end. An array that only some blocks have is "not known" in the others."""
    return {
        name: np.concatenate(
            [each.arrays[name] if name in each.arrays else np.full(len(each.items), unknown) for each in blocks]
        )
        for name, unknown in PAIR_ARRAYS.items()
        if any(name in each.arrays for each in blocks)
    }
