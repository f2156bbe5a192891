"""Which users have seen which items, and what is known of each such pair."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.numerics.sorting import stable_argsort
from sparkcf.core.numerics.sparse import kept_pointers, row_entries, row_numbers, row_pointers

NO_KIND = 255
# The arrays that hold one value per entry, each with its value for "not known".
PAIR_ARRAYS: dict[str, np.generic] = {
    "ratings": np.float32("nan"),
    "times": np.float64("nan"),
    "kinds": np.uint8(NO_KIND),
    "amounts": np.float32("nan"),
    "baskets": np.uint32(0),
    "values": np.float32("nan"),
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
    times: Floats | None = None  # in seconds; repeated ratings that were merged have the latest one's
    kinds: Ints | None = None
    amounts: Floats | None = None
    baskets: Ints | None = None  # a hash of the order's or the visit's id
    values: Floats | None = None  # in money, such as the spend or the margin

    @classmethod
    def of(cls, rows: Ints, items: Ints, shape: tuple[int, int], arrays: PairArrays) -> "Interactions":
        """Builds the interactions from entries that are sorted already."""
        return cls(row_pointers(rows, shape[0]), items.astype(np.int32, copy=False), shape[1], **arrays)

    @classmethod
    def ordered(cls, rows: Ints, items: Ints, shape: tuple[int, int], arrays: PairArrays) -> "Interactions":
        """Builds the interactions from entries in any order. A pair's entries are sorted by their values."""
        pairs = rows.astype(np.int64) * shape[1] + items
        order = stable_argsort(pairs)
        values = [arrays[name] for name in PAIR_ARRAYS if name in arrays]
        tied = _in_unsorted_pairs(pairs[order], order, values)
        if len(tied):
            chosen = order[tied]
            order[tied] = chosen[np.lexsort([*(each[chosen] for each in values[::-1]), pairs[chosen]])]
        return cls.of(rows[order], items[order], shape, {name: values[order] for name, values in arrays.items()})

    @classmethod
    def none(cls, users: int, item_count: int) -> "Interactions":
        return cls(np.zeros(users + 1, np.int32), np.zeros(0, np.int32), item_count, np.zeros(0, np.float32))

    @classmethod
    def events(cls, indptr: Ints, items: Ints, item_count: int) -> "Interactions":
        """Builds events of which nothing else is known."""
        return cls(indptr, items.astype(np.int32, copy=False), item_count, np.full(len(items), PAIR_ARRAYS["ratings"]))

    @classmethod
    def one_each(cls, items: Ints, item_count: int) -> "Interactions":
        return cls.events(np.arange(len(items) + 1, dtype=np.int32), items, item_count)

    @classmethod
    def stacked(cls, blocks: Sequence["Interactions"]) -> "Interactions":
        indptr = np.concatenate([[0], np.cumsum(np.concatenate([block.counts for block in blocks]))]).astype(np.int32)
        items = np.concatenate([block.items for block in blocks])
        return cls(indptr, items, blocks[0].item_count, **joined_arrays(blocks))

    def __getstate__(self) -> dict[str, object]:
        """Returns the fields to pickle. Events travel without their missing ratings."""
        unrated = len(self.items) and np.isnan(self.ratings[0]) and np.isnan(self.ratings).all()
        return {**vars(self), "ratings": None if unrated else self.ratings}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if state["ratings"] is None:
            vars(self)["ratings"] = np.full(len(self.items), PAIR_ARRAYS["ratings"])

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice | Ints) -> "Interactions":
        if isinstance(rows, slice) and rows.step is None:
            first, stop, _ = rows.indices(len(self))
            bounds = self.indptr[first : max(first, stop) + 1]
            return self._with_pairs((bounds - bounds[0]).astype(np.int32), slice(bounds[0], bounds[-1]))
        return self._with_pairs(*row_entries(self.indptr, rows))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.item_count

    @property
    def counts(self) -> Ints:
        """Returns the number of each user's entries."""
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def rows(self) -> Ints:
        """Returns the user of each entry."""
        return row_numbers(self.indptr)

    @property
    def arrays(self) -> PairArrays:
        return {name: getattr(self, name) for name in PAIR_ARRAYS if getattr(self, name) is not None}

    @property
    def keys(self) -> Ints:
        """Returns each entry's pair, as one number."""
        return self.rows.astype(np.int64) * self.item_count + self.items

    @property
    def opens_pair(self) -> Bools:
        """Says whether each entry is its pair's first."""
        opens = np.ones(len(self.items), bool)
        np.not_equal(self.items[1:], self.items[:-1], out=opens[1:])
        opens[self.indptr[:-1][self.counts > 0]] = True
        return opens

    @property
    def is_copy(self) -> Bools:
        """Says whether each entry equals the one before it in every way."""
        same = ~self.opens_pair
        later = np.flatnonzero(same)
        for values in self.arrays.values():
            this, last = values[later], values[later - 1]
            both_nan = (this != this) & (last != last)
            same[later] &= (this == last) | both_nan
        return same

    def distinct(self) -> "Interactions":
        """Returns one entry per pair, with nothing else known of it."""
        opens = self.opens_pair
        return Interactions.events(kept_pointers(self.indptr, opens), self.items[opens], self.item_count)

    def with_untimed_last(self) -> "Interactions":
        """Returns the same entries, where one that has no time is later than any other."""
        times = np.full(len(self.items), np.nan) if self.times is None else self.times
        return replace(self, times=np.where(np.isnan(times), np.finfo(np.float32).max, times))

    def beside(self, other: "Interactions") -> "Interactions":
        """Returns these entries together with the other's, which are of the same users."""
        if not len(self.items) or not len(other.items):
            return self if len(self.items) else other
        rows = np.r_[self.rows, other.rows]
        items = np.r_[self.items, other.items]
        return Interactions.ordered(rows, items, self.shape, joined_arrays([self, other]))

    def having(self, names: Iterable[str]) -> "Interactions":
        """Returns the same entries with these arrays and no others. One that was lacking is all "not known"."""
        arrays = {name: self._array_or_unknown(name) for name in names}
        return Interactions(self.indptr, self.items, self.item_count, **arrays)

    def by_user(self, combine: np.ufunc, values: Floats) -> Floats:
        """Returns, for each entry, the combination of all its user's values."""
        counts = self.counts[self.counts > 0]
        return np.repeat(combine.reduceat(values, np.cumsum(counts) - counts), counts)

    def matrix(self, values: Floats) -> Sparse:
        """Returns (users, items), with one of these values for each entry."""
        return sp.csr_matrix((values, self.items, self.indptr), self.shape)

    def pattern(self) -> Sparse:
        return self.matrix(np.ones(len(self.items), np.float32))

    def kept(self, keep: Bools) -> "Interactions":
        return self._with_pairs(kept_pointers(self.indptr, keep), keep)

    def leading(self, item_count: int) -> "Interactions":
        """Returns the entries of only the first items of the catalogue."""
        if item_count == self.item_count:
            return self
        return replace(self.kept(self.items < item_count), item_count=item_count)

    def _array_or_unknown(self, name: str) -> NDArray[Any]:
        values = getattr(self, name)
        return np.full(len(self.items), PAIR_ARRAYS[name]) if values is None else values

    def _with_pairs(self, indptr: Ints, pairs: slice | Ints | Bools) -> "Interactions":
        arrays = {name: values[pairs] for name, values in self.arrays.items()}
        return Interactions(indptr, self.items[pairs], self.item_count, **arrays)


def _in_unsorted_pairs(pairs: Ints, order: Ints, values: list[NDArray[Any]]) -> Ints:
    """Returns the places in `order` of the pairs in which a value falls. In a log that is sorted by time, few do."""
    is_repeat = pairs[1:] == pairs[:-1]
    places = np.flatnonzero(is_repeat)
    falls = np.zeros(len(places), bool)
    for each in values:
        earlier, later = each[order[places]], each[order[places + 1]]
        falls |= ~(earlier <= later) & (later == later)  # NaN sorts last
    numbers = np.r_[0, np.cumsum(~is_repeat)]
    is_unsorted = np.zeros(numbers[-1] + 1, bool)
    is_unsorted[numbers[places[falls]]] = True
    return np.flatnonzero(is_unsorted[numbers])


def joined_arrays(blocks: Sequence[Interactions]) -> PairArrays:
    """Returns the blocks' arrays end to end. One that only some blocks have is "not known" in the others."""
    names = [name for name in PAIR_ARRAYS if any(name in block.arrays for block in blocks)]
    return {name: np.concatenate([block._array_or_unknown(name) for block in blocks]) for name in names}
