"""A signal in which each item points to a few others."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.core.numerics.sparse import row_pointers, scatter_add
from sparkcf.core.stored import stored
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals import loops
from sparkcf.ranking.signals.signal import Explanation, Signal


@stored("signal.links", "targets weights first")
@dataclass(frozen=True)
class Links(Signal):
    """Each item of a history votes for a few others."""

    targets: Ints  # (items, links); spare slots have the weight 0
    weights: Floats
    first: int = 0  # the item of the first row

    @classmethod
    def joined(cls, tables: list["Links"]) -> "Links":
        """In which each table's strongest links weigh the same."""
        if len(tables) == 1:
            return tables[0]
        weights = [each.weights / (each.weights.max(1).mean() + np.float32(1e-9)) for each in tables]
        return cls(np.hstack([each.targets for each in tables]), np.hstack(weights))

    def retrieve(self, queries: Queries, pool: Pool) -> Floats | Sparse:
        if not pool.is_closed:
            return self._votes(queries)
        (latest, sources, entries), count = self._sources(queries), len(pool)
        columns, weights = (
            (self.targets, self.weights) if pool.is_whole else pool.prepared(self, lambda _: self._within(pool))
        )
        if loop := compiled(loops.dense_votes, exact=True):
            sums, rows = np.empty((len(queries), count), np.float32), latest.rows[entries]
            sums[np.bincount(rows, minlength=len(queries)) == 0] = 0
            loop(rows, sources, *laid_out(np.float32, latest.overall[entries]), columns, weights, sums)
            return sums
        sums = np.zeros((len(queries) * count, 1), np.float32)
        cells = columns.take(sources, 0) + (latest.rows[entries] * np.int32(count))[:, None]
        scatter_add(sums, cells, weights.take(sources, 0), latest.overall[entries, None])
        return sums.reshape(len(queries), count)

    def _within(self, pool: Pool) -> tuple[Ints, Floats]:
        """The links' columns and weights. One that leaves the pool adds 0 to some column."""
        columns = pool.every_column[self.targets]
        return np.where(columns < 0, self.targets % np.int32(len(pool)), columns), self.weights * (columns >= 0)

    def _votes(self, queries: Queries) -> Sparse:
        (latest, sources, entries), (count, width) = self._sources(queries), self.targets.shape
        indptr, shape = row_pointers(latest.rows[entries], len(queries)), queries.pairs.shape
        if loop := compiled(loops.votes, exact=True):
            room = (
                int(np.minimum(np.diff(indptr) * width, shape[1]).sum()) + int(np.diff(indptr).max(initial=0)) * width
            )
            ends, items, values = np.zeros_like(indptr), np.empty(room + 1, np.int32), np.empty(room + 1, np.float32)
            strengths, sums = laid_out(np.float32, latest.overall[entries], np.zeros(shape[1], np.float32))
            loop(indptr, sources, strengths, self.targets, self.weights, sums, ends, items, values)
            return sp.csr_matrix((values[: ends[-1]], items[: ends[-1]], ends), shape)
        links = np.arange(count + 1) * width
        table = sp.csr_matrix((self.weights.ravel(), self.targets.ravel(), links), (count, shape[1]))
        return sp.csr_matrix((latest.overall[entries], sources, indptr), (len(queries), count)) @ table

    def matrix(self, item_count: int) -> Sparse:
        """(sources, targets), over the whole catalogue."""
        count, width = self.targets.shape
        indptr = np.clip(np.arange(item_count + 1) - self.first, 0, count) * width
        return sp.csr_matrix((self.weights.ravel(), self.targets.ravel(), indptr), (item_count, item_count))

    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        latest, sources, entries = self._sources(queries)
        if loop := compiled(loops.votes_by_view, exact=True):
            indptr, views = (
                row_pointers(latest.rows[entries], len(queries)),
                np.ascontiguousarray(latest.views[entries]),
            )
            scratch = np.zeros(candidates.item_count, np.uint8), np.empty(self.targets.shape[1] + 1, np.int32)
            sums = np.zeros((len(queries), views.shape[1], candidates.items.shape[1]), np.float32)
            loop(
                indptr, sources, views, self.targets, self.weights, candidates.items, candidates.filled, *scratch, sums
            )
            return sums
        cells = candidates.cells(latest.rows[entries, None], self.targets.take(sources, 0))
        return candidates.summed(cells, self.weights.take(sources, 0), latest.views[entries])

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation:
        (latest, sources, entries), width = self._sources(queries), candidates.items.shape[1] + 1
        cells = candidates.cells(rows := latest.rows[entries, None], self.targets.take(sources, 0))
        cells += (np.flatnonzero(queries.is_latest).astype(np.int32)[entries, None] - rows) * np.int32(width)
        sums = np.zeros((len(queries.rows) * width, 1), np.float32)
        scatter_add(sums, cells, self.weights.take(sources, 0), np.ones((len(sources), 1)))
        return Explanation(sums.reshape(-1, width)[:, :-1], queries.views)

    def renumbered(self, numbers: Ints, head: int) -> "Links":
        first, now = (
            head if self.first else 0,
            np.full(max(numbers.max(), self.targets.max(initial=0)) + 1, UNKNOWN, np.int32),
        )
        now[numbers[numbers != UNKNOWN]] = np.flatnonzero(numbers != UNKNOWN)
        rows = (numbers[head:] if self.first else numbers[:head]) - self.first
        targets, had = now[self.targets.take(rows, 0, mode="clip")], (rows >= 0) & (rows < len(self.targets))
        weights = self.weights.take(rows, 0, mode="clip") * (had[:, None] & (targets != UNKNOWN))
        return Links(np.maximum(targets, 0), weights, first)

    def _sources(self, queries: Queries) -> tuple[Queries, Ints, Bools | slice]:
        """The latest items, the rows of those that have links, and which entries those are."""
        latest, rows = queries.latest, queries.latest.pairs.items - np.int32(self.first)
        linked = (rows >= 0) & (rows < len(self.targets))
        return (latest, rows, slice(None)) if linked.all() else (latest, rows[linked], linked)
