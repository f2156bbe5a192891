"""The conditional RBM as a signal. It is the pipeline's own model, so it is neither fitted nor stored as one."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.compiled import compiled
from sparkcf.models.rbm.conditional.machine import ConditionalRbm
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals import loops
from sparkcf.ranking.signals.signal import Explanation, Signal

# A score is this power of the chance, so that it falls as slowly along the leading items as other signals' do.
_POWER = np.float32(0.4)
_LOGIT_LIMITS = np.float32(-40), np.float32(20)


@dataclass(frozen=True)
class NextItem(Signal):
    machine: ConditionalRbm
    follows_time: bool  # the reranker then takes popularity from the trend, which is more up to date than the biases

    def retrieve(self, queries: Queries, pool: Pool) -> Floats:
        vectors = np.column_stack([queries.users.state, np.ones(len(queries), np.float32)])
        return _scores(vectors @ pool.prepared(self, self._columns))

    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        logits = self._logits(queries, candidates)
        if self.follows_time:
            logits = logits - self.machine.biases[candidates.items]
        return _scores(logits * _POWER)[:, None]

    def retrieval_scores(self, queries: Queries, candidates: Candidates) -> Floats:
        return _scores(self._logits(queries, candidates) * _POWER)

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation:
        """Shares each score among the items that raise it, by how much each does."""
        history = queries.users.history
        pairs = queries.pairs
        opens = history.opens_pair
        by_event = self.machine.credits(queries.users, candidates.items)
        by_pair = np.add.reduceat(by_event, np.flatnonzero(opens))
        in_query_order = by_pair[np.searchsorted(history.keys[opens], pairs.keys)]
        credits = np.maximum(in_query_order, 0) + np.float32(1e-9)
        shares = credits / np.add.reduceat(credits, pairs.indptr[:-1])[queries.rows]
        return Explanation(shares * self.score(queries, candidates)[queries.rows, 0], np.ones((len(shares), 1)))

    def _logits(self, queries: Queries, candidates: Candidates) -> Floats:
        return self.machine.logits(queries.users.state, *candidates.pairs()).reshape(candidates.items.shape)

    def _columns(self, items: Ints | slice) -> Floats:
        """Returns a matrix whose product with a user's state and a 1 is the scaled log of each item's chance."""
        biases = self.machine.biases[items]
        return _POWER * np.column_stack([self.machine.rows(items), -np.ones_like(biases), biases]).T


def _scores(logits: Floats) -> Floats:
    if loop := compiled(loops.clipped_exponentials):
        logits = np.ascontiguousarray(logits, np.float32)
        loop(logits.ravel(), *_LOGIT_LIMITS)
        return logits
    return np.exp(np.clip(logits, *_LOGIT_LIMITS, out=logits), out=logits)
