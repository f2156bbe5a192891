"""Business rules, as every ranker applies them: before a list is cut, and without changing the order of the rest."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.users import Users
from sparkcf.ranking.request import Lists
from sparkcf.ranking.retrieval.pool import Pool


class Caps(NamedTuple):
    members: Sparse  # (items, values), over all the capped attributes
    limits: Ints  # per value


@dataclass(frozen=True)
class ItemSets:
    """For each query some items, perhaps with a value each. The queries of one group, such as a store, share a row."""

    matrix: Sparse  # (groups, items), sorted within each row
    groups: Ints  # per query; -1 has no items
    is_shared: bool = False  # whether a group's number means the same in every block of one call's queries

    @classmethod
    def per_query(cls, matrix: Sparse) -> "ItemSets":
        return cls(sp.csr_matrix(matrix).sorted_indices(), np.arange(matrix.shape[0]))

    def __getitem__(self, rows: slice | Ints) -> "ItemSets":
        return replace(self, groups=self.groups[rows])

    @property
    def counts(self) -> Ints:
        starts, ends = self._bounds(self.groups)
        return ends - starts

    def row(self, query: int) -> tuple[Ints, Floats]:
        entries = slice(*self._bounds(self.groups[query]))
        return self.matrix.indices[entries], self.matrix.data[entries]

    def values(self, rows: Ints, items: Ints) -> Floats:
        """0 for a pair that is not among them."""
        if not self.matrix.nnz:
            return np.zeros(len(rows), self.matrix.dtype)
        at, ends = self._first_from(groups := self.groups[rows], items), self._bounds(groups)[1]
        is_there = (at < ends) & (self.matrix.indices.take(at, mode="clip") == items)
        return self.matrix.data.take(at, mode="clip") * is_there

    def within(self, pool: Pool) -> tuple[tuple[Ints, Ints], Floats]:
        """Their cells in a (queries, pool) matrix, and their values."""
        starts, ends = self._bounds(self.groups)
        if isinstance(pool.items, slice) and not pool.is_whole:
            starts, ends = (self._first_from(self.groups, edge) for edge in (pool.items.start, pool.items.stop))
        rows = np.repeat(np.arange(len(starts)), ends - starts)
        entries = np.arange(len(rows)) + (ends - np.cumsum(ends - starts))[rows]
        pooled = (columns := pool.columns(self.matrix.indices[entries])) >= 0
        return (rows[pooled], columns[pooled]), self.matrix.data[entries[pooled]]

    def _bounds(self, groups: Ints) -> tuple[Ints, Ints]:
        return self.matrix.indptr[groups] * (groups >= 0), self.matrix.indptr[groups + 1]

    def _first_from(self, groups: Ints, items: Ints | int) -> Ints:
        """Where each item is, or would be, among its group's entries. SciPy would scan the group's row."""
        indices, found, order = self.matrix.indices, np.empty(len(groups), int), np.argsort(groups, kind="stable")
        wanted = np.broadcast_to(items, len(groups)).astype(indices.dtype)
        firsts = np.flatnonzero(np.diff(groups[order], prepend=-2))
        for pairs, start, end in zip(np.split(order, firsts[1:]), *self._bounds(groups[order[firsts]])):
            found[pairs] = start + indices[start:end].searchsorted(wanted[pairs])
        return found


@dataclass(frozen=True)
class Rules:
    """For a block of queries."""

    eligible: Bools | None = None  # per item, for everyone
    allowed: tuple[ItemSets, ...] = ()  # an item must be in each
    denied: tuple[ItemSets, ...] = ()
    boosts: tuple[ItemSets, ...] = ()  # of factors
    pins: tuple[ItemSets, ...] = ()  # of ranks; the first to name a rank or an item has it
    caps: Caps | None = None
    max_repeats: int | None = None
    full: Sparse = None  # (queries, values): the caps that a list has reached
    page_items: Ints | None = None  # per query: the item whose page shows the list, which counts towards the caps

    def __getitem__(self, rows: slice | Ints) -> "Rules":
        tables = (tuple(each[rows] for each in kind) for kind in (self.allowed, self.denied, self.boosts, self.pins))
        allowed, denied, boosts, pins = tables
        full = None if self.full is None else self.full[rows]
        page_items = None if self.page_items is None else self.page_items[rows]
        return replace(self, allowed=allowed, denied=denied, boosts=boosts, pins=pins, full=full, page_items=page_items)

    def denying(self, pairs: Sparse) -> "Rules":
        return replace(self, denied=(*self.denied, ItemSets.per_query(pairs)))

    def for_users(self, users: Users, include_seen: bool) -> "Rules":
        """With what their own pasts rule out."""
        rules = self if users.dislikes is None else self.denying(users.dislikes.pattern())
        return rules if include_seen else rules.denying(users.history.pattern())

    def admits(self, rows: Ints, items: Ints) -> Bools:
        admitted = np.ones(len(items), bool) if self.eligible is None else self.eligible[items]
        for tables, wanted in ((self.allowed, True), (self.denied, False)):
            for table in tables:
                admitted &= (table.values(rows, items) != 0) == wanted
        if self.caps and self.full is not None:
            admitted &= self.caps.members[items].multiply(self.full[rows]).getnnz(1) == 0
        return admitted

    def factors(self, rows: Ints, items: Ints) -> Floats:
        """The product of each pair's boosts."""
        factors = np.ones(len(items))
        for table in self.boosts:
            factors *= np.where((given := table.values(rows, items)) > 0, given, 1)
        return factors

    def largest_factors(self, queries: int) -> Floats:
        """At least 1."""
        largest = np.ones(queries)
        for table in self.boosts:
            _, firsts, groups = np.unique(table.groups, return_index=True, return_inverse=True)
            largest *= np.array([table.row(first)[1].max(initial=1) for first in firsts])[groups]
        return largest

    def apply(self, scores: Floats, pool: Pool) -> None:
        """Boost a (queries, pool) matrix, and set to minus infinity each cell that may not be listed."""
        for table in self.boosts:
            cells, factors = table.within(pool)
            scores[cells] = boosted(scores[cells], factors)
        if self.eligible is not None:
            scores[:, ~self.eligible[pool.items]] = -np.inf
        for table in self.allowed:
            kept = scores[cells := table.within(pool)[0]]
            scores[:] = -np.inf
            scores[cells] = kept
        if self.caps and self.full is not None:
            values = np.unique(self.full.indices)
            scores[(self.caps.members[pool.items][:, values] @ self.full[:, values].toarray().T).T > 0] = -np.inf
        for table in self.denied:
            scores[table.within(pool)[0]] = -np.inf


NO_RULES = Rules()


def boosted(scores: Floats, factors: Floats) -> Floats:
    """A factor above 1 raises a score and one below 1 lowers it, so a negative score is divided by its factor."""
    return np.where(scores < 0, scores / factors, scores * factors)


# A ranker's order for a block of queries. Given some of them, their rules and a count, it returns that many of each
# one's admitted items, by boosted score. The lists' rows are positions among those that were given.
Order: TypeAlias = Callable[[Ints, Rules, int], Lists]
