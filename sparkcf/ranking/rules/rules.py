"""Business rules, as every ranker applies them: before a list is cut, and without changing the order of the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.numerics.sparse import chosen_rows, row_numbers
from sparkcf.core.users import Users
from sparkcf.ranking.request import Lists
from sparkcf.ranking.retrieval.pool import Pool

_ENTRIES_PER_SEARCH = 8  # looking one item up in a set takes as long as reading so many of its entries


class Caps(NamedTuple):
    members: Sparse  # (items, values), over all the capped attributes
    limits: Ints  # per value, the most items that a list may have


@dataclass(frozen=True)
class ItemSets:
    """For each query some items, perhaps with a value each. The queries of one group, such as a store, share a row."""

    matrix: Sparse  # (groups, items), sorted within each row
    groups: Ints  # per query; -1 has no items
    is_shared: bool = False  # whether a group's number means the same in every block of one call's queries

    @classmethod
    def per_query(cls, matrix: Sparse) -> "ItemSets":
        matrix = sp.csr_matrix(matrix)
        return cls(matrix if matrix.has_sorted_indices else matrix.sorted_indices(), np.arange(matrix.shape[0]))

    def __getitem__(self, rows: slice | Ints) -> "ItemSets":
        return replace(self, groups=self.groups[rows])

    @property
    def counts(self) -> Ints:
        starts, ends = self._bounds(self.groups)
        return ends - starts

    def row(self, query: int) -> tuple[Ints, Floats]:
        """Returns one query's items and their values."""
        entries = slice(*self._bounds(self.groups[query]))
        return self.matrix.indices[entries], self.matrix.data[entries]

    def values(self, rows: Ints, items: Ints) -> Floats:
        """Returns each pair's value, or 0 if the item is not in that query's set."""
        if not self.matrix.nnz:
            return np.zeros(len(rows), self.matrix.dtype)
        _, ends = self._bounds(self.groups)
        entries = self._search(self.groups[rows], items)
        is_there = (entries < ends[rows]) & (self.matrix.indices.take(entries, mode="clip") == items)
        return self.matrix.data.take(entries, mode="clip") * is_there

    def within(self, pool: Pool) -> tuple[tuple[Ints, Ints], Floats]:
        """Returns the cells that the sets have in a (queries, pool) matrix, and their values."""
        starts, ends = self._bounds(self.groups)
        if isinstance(pool.items, slice) and not pool.is_whole:
            starts = self._search(self.groups, pool.items.start)
            ends = self._search(self.groups, pool.items.stop)
        counts = ends - starts
        if counts.sum() > _ENTRIES_PER_SEARCH * len(counts) * len(pool):
            values = self.values(np.arange(len(counts)).repeat(len(pool)), np.tile(pool.numbers, len(counts)))
            cells = np.flatnonzero(values)
            return np.divmod(cells, len(pool)), values[cells]
        rows = np.repeat(np.arange(len(counts)), counts)
        entries = np.arange(len(rows)) + (ends - np.cumsum(counts))[rows]
        columns = pool.columns(self.matrix.indices[entries])
        is_pooled = columns >= 0
        return (rows[is_pooled], columns[is_pooled]), self.matrix.data[entries[is_pooled]]

    def _bounds(self, groups: Ints) -> tuple[Ints, Ints]:
        """Returns where each group's entries start and end. Both are 0 for the group -1."""
        return np.where(groups >= 0, self.matrix.indptr[groups], 0), self.matrix.indptr[groups + 1]

    def _search(self, groups: Ints, items: Ints | int) -> Ints:
        """Returns where each item is, or would be, among its group's entries. SciPy would scan the group's row."""
        indices = self.matrix.indices
        wanted = np.broadcast_to(items, len(groups)).astype(indices.dtype)
        if len(groups) and groups.min() == groups.max():
            start, end = self._bounds(groups[0])
            return start + indices[start:end].searchsorted(wanted)
        order = np.argsort(groups, kind="stable")
        firsts = np.flatnonzero(np.diff(groups[order], prepend=-2))
        starts, ends = self._bounds(groups[order[firsts]])
        found = np.empty(len(groups), int)
        for pairs, start, end in zip(np.split(order, firsts[1:]), starts, ends):
            found[pairs] = start + indices[start:end].searchsorted(wanted[pairs])
        return found


class Reserves(NamedTuple):
    """Places that every list keeps for some items. An item counts towards each reserve that it belongs to."""

    members: Sparse  # (reserves, items), sorted within each row
    places: tuple[int, ...]  # per reserve, the fewest of its items that a list should have

    def item_sets(self, reserve: int, queries: int) -> ItemSets:
        """Returns one reserve's items, for each of so many queries."""
        return ItemSets(self.members, np.full(queries, reserve), is_shared=True)

    def open_places(self, reserve: int, rows: Ints, items: Ints, queries: int) -> Ints:
        """Returns how many of one reserve's places each query has yet to fill, given the pairs that are listed."""
        is_member = self.item_sets(reserve, queries).values(rows, items) != 0
        filled = np.bincount(rows[is_member], minlength=queries)
        return np.maximum(self.places[reserve] - filled, 0)

    def are_unmet(self, rows: Ints, items: Ints, queries: int) -> Bools:
        """Returns whether each query has an open place in any reserve, given the pairs that are listed."""
        open_places = [self.open_places(reserve, rows, items, queries) for reserve in range(len(self.places))]
        return np.sum(open_places, axis=0) > 0


@dataclass(frozen=True)
class Rules:
    """The rules of a block of queries, with every id turned into a number."""

    eligible: Bools | None = None  # per item, for everyone
    allowed: tuple[ItemSets, ...] = ()  # an item must be in each
    denied: tuple[ItemSets, ...] = ()
    boosts: tuple[ItemSets, ...] = ()  # the values are factors
    pins: tuple[ItemSets, ...] = ()  # the values are ranks; the first table to name a rank or an item has it
    caps: Caps | None = None
    max_repeats: int | None = None
    reserves: Reserves | None = None
    full: Bools | None = None  # (queries, values): the caps that a list has reached
    page_items: Ints | None = None  # per query: the item whose page shows the list, which counts towards the caps

    def __getitem__(self, rows: slice | Ints) -> "Rules":
        return replace(
            self,
            allowed=tuple(table[rows] for table in self.allowed),
            denied=tuple(table[rows] for table in self.denied),
            boosts=tuple(table[rows] for table in self.boosts),
            pins=tuple(table[rows] for table in self.pins),
            full=None if self.full is None else self.full[rows],
            page_items=None if self.page_items is None else self.page_items[rows],
        )

    def denying(self, pairs: Sparse) -> "Rules":
        return replace(self, denied=(*self.denied, ItemSets.per_query(pairs)))

    def for_users(self, users: Users, include_seen: bool) -> "Rules":
        """Returns rules that also bar what the users dislike and, unless it is included, what they have seen."""
        rules = self
        if users.dislikes is not None:
            rules = rules.denying(users.dislikes.pattern())
        if not include_seen:
            rules = rules.denying(users.history.pattern())
        return rules

    def admits(self, rows: Ints, items: Ints) -> Bools:
        """Returns whether each pair may be listed."""
        admitted = np.ones(len(items), bool) if self.eligible is None else self.eligible[items]
        for table in self.allowed:
            admitted &= table.values(rows, items) != 0
        for table in self.denied:
            admitted &= table.values(rows, items) == 0
        if self.caps and self.full is not None:
            members = chosen_rows(self.caps.members, items)
            pairs = row_numbers(members.indptr)
            is_full = self.full[rows[pairs], members.indices]
            admitted[pairs[is_full]] = False
        return admitted

    def factors(self, rows: Ints, items: Ints) -> Floats:
        """Returns the product of each pair's boosts."""
        factors = np.ones(len(items))
        for table in self.boosts:
            given = table.values(rows, items)
            factors *= np.where(given > 0, given, 1)
        return factors

    def largest_factors(self, queries: int) -> Floats:
        """Returns for each query a factor, of at least 1, that none of its items' boosts exceeds."""
        largest = np.ones(queries)
        for table in self.boosts:
            _, firsts, groups = np.unique(table.groups, return_index=True, return_inverse=True)
            of_groups = [table.row(first)[1].max(initial=1) for first in firsts]
            largest *= np.array(of_groups)[groups]
        return largest

    def apply(self, scores: Floats, pool: Pool) -> None:
        """Boosts a (queries, pool) matrix in place, and sets each cell that may not be listed to minus infinity."""
        for table in self.boosts:
            cells, factors = table.within(pool)
            scores[cells] = boosted(scores[cells], factors)
        if self.eligible is not None:
            scores[:, ~self.eligible[pool.items]] = -np.inf
        for table in self.allowed:
            cells, _ = table.within(pool)
            allowed = scores[cells]
            scores[:] = -np.inf
            scores[cells] = allowed
        if self.caps and self.full is not None:
            values = np.flatnonzero(self.full.any(0))
            is_barred = self.caps.members[pool.items][:, values] @ self.full[:, values].T > 0
            np.putmask(scores, is_barred.T, -np.inf)
        for table in self.denied:
            cells, _ = table.within(pool)
            scores[cells] = -np.inf


NO_RULES = Rules()


def boosted(scores: Floats, factors: Floats) -> Floats:
    """Returns boosted scores. A factor above 1 must raise a score, so a negative score is divided by its factor."""
    return np.where(scores < 0, scores / factors, scores * factors)


# A ranker's order for a block of queries. Given some of them, their rules and a count, it returns that many of each
# one's admitted items, by boosted score. The lists' rows are positions among those that were given.
Ranking: TypeAlias = Callable[[Ints, Rules, int], Lists]
