"""A signal in which each item points to a few others."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.core.numerics.sparse import row_pointers, scatter_add
from sparkcf.core.stored import stored
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals import loops
from sparkcf.ranking.signals.signal import Explanation, Signal


class _Voters(NamedTuple):
    """Those of the queries' latest items that have links."""

    entries: Ints  # their places among the pairs of `queries.latest`
    rows: Ints  # their queries
    indptr: Ints  # where each query's voters start
    sources: Ints  # their rows in the table of links


@stored("signal.links", "targets weights first")
@dataclass(frozen=True)
class Links(Signal):
    """Each item of a history votes for a few others."""

    targets: Ints  # (items, links); spare slots have the weight 0
    weights: Floats
    first: int = 0  # the item of the first row

    @classmethod
    def joined(cls, tables: list["Links"]) -> "Links":
        """Returns one table with all their links, in which each table's strongest weigh the same."""
        if len(tables) == 1:
            return tables[0]
        weights = np.hstack([each.weights for each in tables])
        scales = [each.weights.max(1).mean() + np.float32(1e-9) for each in tables]
        weights /= np.repeat(scales, [each.weights.shape[1] for each in tables]).astype(weights.dtype)
        return cls(np.hstack([each.targets for each in tables]), weights)

    def retrieve(self, queries: Queries, pool: Pool) -> Floats | Sparse:
        return self._votes_in_pool(queries, pool) if pool.is_closed else self._votes(queries, pool)

    def _votes_in_pool(self, queries: Queries, pool: Pool) -> Floats:
        voters = self._voters(queries)
        strengths = np.ascontiguousarray(queries.latest.overall[voters.entries], np.float32)
        columns, weights = pool.prepared(self, lambda _: self._links_within(pool))
        if loop := compiled(loops.votes_in_pool, exact=True):
            sums = np.empty((len(queries), len(pool)), np.float32)
            loop(voters.indptr, voters.sources, strengths, columns, weights, sums)
            return sums
        sums = np.zeros((len(queries) * len(pool), 1), np.float32)
        cells = columns.take(voters.sources, 0) + (voters.rows * np.int32(len(pool)))[:, None]
        scatter_add(sums, cells, weights.take(voters.sources, 0), strengths[:, None])
        return sums.reshape(len(queries), len(pool))

    def _links_within(self, pool: Pool) -> tuple[Ints, Floats]:
        """Returns each link's column in the pool, and its weight. One that leaves the pool adds 0 to some column."""
        if pool.is_whole:
            return self.targets, self.weights
        columns = pool.every_column[self.targets]
        is_inside = columns >= 0
        return np.where(is_inside, columns, self.targets % np.int32(len(pool))), self.weights * is_inside

    def _votes(self, queries: Queries, pool: Pool) -> Sparse:
        voters = self._voters(queries)
        strengths = queries.latest.overall[voters.entries]
        item_count = queries.pairs.item_count
        source_count, width = self.targets.shape
        if loop := compiled(loops.votes, exact=True):
            votes_per_query = np.diff(voters.indptr) * width
            # The loop lists a query's votes before it merges those for one item, so it needs room for that too.
            room = int(np.minimum(votes_per_query, item_count).sum() + votes_per_query.max(initial=0)) + 1
            ends = np.zeros_like(voters.indptr)
            items = np.empty(room, np.int32)
            values = np.empty(room, np.float32)
            strengths, scratch = laid_out(np.float32, strengths, np.zeros(item_count, np.float32))
            loop(voters.indptr, voters.sources, strengths, self.targets, self.weights, scratch, ends, items, values)
            return sp.csr_matrix((values[: ends[-1]], items[: ends[-1]], ends), queries.pairs.shape)
        histories = sp.csr_matrix((strengths, voters.sources, voters.indptr), (len(queries), source_count))
        return histories @ pool.prepared(self, lambda _: self._rows(item_count))

    def _rows(self, item_count: int) -> Sparse:
        """Returns (the table's rows, targets), which shares the table's memory."""
        count, width = self.targets.shape
        indptr = np.arange(count + 1) * width
        return sp.csr_matrix((self.weights.ravel(), self.targets.ravel(), indptr), (count, item_count))

    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        voters = self._voters(queries)
        views = queries.latest.views[voters.entries]
        if loop := compiled(loops.votes_by_view, exact=True):
            slots_by_item = np.zeros(candidates.item_count, np.min_scalar_type(candidates.slots))
            found = np.empty(self.targets.shape[1] + 1, np.int32)
            sums = np.zeros((len(queries), views.shape[1], candidates.slots), np.float32)
            links = self.targets, self.weights
            listed = candidates.items, candidates.filled
            loop(voters.indptr, voters.sources, views, *links, *listed, slots_by_item, found, sums)
            return sums
        cells = candidates.cells(voters.rows[:, None], self.targets.take(voters.sources, 0))
        return candidates.summed(cells, self.weights.take(voters.sources, 0), views)

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation:
        voters = self._voters(queries)
        pairs = np.flatnonzero(queries.is_latest).astype(np.int32)[voters.entries]
        width = candidates.slots + 1
        slots = candidates.slots_of(voters.rows[:, None], self.targets.take(voters.sources, 0))
        cells = pairs[:, None] * np.int32(width) + slots
        sums = np.zeros((len(queries.rows) * width, 1), np.float32)
        scatter_add(sums, cells, self.weights.take(voters.sources, 0), np.ones((len(pairs), 1)))
        return Explanation(sums.reshape(-1, width)[:, :-1], queries.views)

    def matrix(self, item_count: int) -> Sparse:
        """Returns (sources, targets), over the whole catalogue."""
        count, width = self.targets.shape
        indptr = np.clip(np.arange(item_count + 1) - self.first, 0, count) * width
        return sp.csr_matrix((self.weights.ravel(), self.targets.ravel(), indptr), (item_count, item_count))

    def renumbered(self, numbers: Ints, head: int) -> "Links":
        was_known = numbers != UNKNOWN
        new_numbers = np.full(max(numbers.max(), self.targets.max(initial=0)) + 1, UNKNOWN, np.int32)
        new_numbers[numbers[was_known]] = np.flatnonzero(was_known)

        is_of_tail = self.first > 0
        sources = numbers[head:] if is_of_tail else numbers[:head]
        old_rows = sources - self.first
        had_row = (old_rows >= 0) & (old_rows < len(self.targets))
        targets = new_numbers[self.targets.take(old_rows, 0, mode="clip")]
        weights = self.weights.take(old_rows, 0, mode="clip") * (had_row[:, None] & (targets != UNKNOWN))
        return Links(np.maximum(targets, 0), weights, head if is_of_tail else 0)

    def _voters(self, queries: Queries) -> _Voters:
        latest = queries.latest
        sources = latest.pairs.items - np.int32(self.first)
        entries = np.flatnonzero((sources >= 0) & (sources < len(self.targets)))
        rows = latest.rows[entries]
        return _Voters(entries, rows, row_pointers(rows, len(queries)), sources[entries])
