"""The user's own past with the very item, for lists that may repeat one."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Floats, Sparse
from sparkcf.core.stored import stored
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals.data import SignalData
from sparkcf.ranking.signals.signal import Explanation, Signal

REPEATS = "repeats"
# Where users come back to items, those are far likelier than any new one, and nearly all of them must be candidates.
_WEIGHT = 12.0


@stored("signal.own", "weight")
@dataclass(frozen=True)
class Repeats(Signal):
    weight: float = 1.0

    def retrieve(self, queries: Queries, pool: Pool) -> Floats | Sparse:
        votes = queries.pairs.matrix(np.sqrt(queries.own).sum(1))
        if pool.is_closed:
            return votes[:, pool.items].toarray()
        return votes.copy()  # since it shares the queries' arrays

    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        cells = candidates.cells(queries.rows, queries.pairs.items)[:, None]
        return candidates.summed(cells, np.ones(cells.shape), queries.own)

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation:
        is_same = queries.pairs.items[:, None] == candidates.items[queries.rows]
        return Explanation(is_same.astype(np.float32), queries.own)


def fit(data: SignalData) -> Signal | None:
    return Repeats(_WEIGHT) if data.dataset.settings.repeats else None
