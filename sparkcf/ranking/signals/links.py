"""A signal in which each item points to a few others."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.sparse import row_pointers, scatter_add
from sparkcf.core.stored import stored
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.pool import Pool
from sparkcf.ranking.queries import Queries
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
        if not pool.is_whole:
            return self._votes(queries)
        (latest, sources, entries), count = self._sources(queries), queries.pairs.item_count
        sums = np.zeros((len(queries) * count, 1), np.float32)
        cells = self.targets.take(sources, 0) + (latest.rows[entries] * np.int32(count))[:, None]
        scatter_add(sums, cells, self.weights.take(sources, 0), latest.overall[entries, None])
        return sums.reshape(len(queries), count)

    def _votes(self, queries: Queries) -> Sparse:
        (latest, sources, entries), (count, width) = self._sources(queries), self.targets.shape
        indptr, links = row_pointers(latest.rows[entries], len(queries)), np.arange(count + 1) * width
        table = sp.csr_matrix((self.weights.ravel(), self.targets.ravel(), links), (count, queries.pairs.item_count))
        return sp.csr_matrix((latest.overall[entries], sources, indptr), (len(queries), count)) @ table

    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        latest, sources, entries = self._sources(queries)
        cells = candidates.cells(latest.rows[entries, None], self.targets.take(sources, 0))
        return candidates.summed(cells, self.weights.take(sources, 0), latest.views[entries])

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation:
        (latest, sources, entries), width = self._sources(queries), candidates.items.shape[1] + 1
        cells = candidates.cells(rows := latest.rows[entries, None], self.targets.take(sources, 0))
        cells += (np.flatnonzero(queries.is_latest).astype(np.int32)[entries, None] - rows) * np.int32(width)
        sums = np.zeros((len(queries.rows) * width, 1), np.float32)
        scatter_add(sums, cells, self.weights.take(sources, 0), np.ones((len(sources), 1)))
        return Explanation(sums.reshape(-1, width)[:, :-1], queries.views)

    def _sources(self, queries: Queries) -> tuple[Queries, Ints, Bools | slice]:
        """The latest items, the rows of those that have links, and which entries those are."""
        latest, rows = queries.latest, queries.latest.pairs.items - np.int32(self.first)
        linked = (rows >= 0) & (rows < len(self.targets))
        return (latest, rows, slice(None)) if linked.all() else (latest, rows[linked], linked)
