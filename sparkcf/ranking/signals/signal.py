"""A signal turns a query into a score for every item."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.users import Items
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.retrieval.pool import Pool


class Explanation(NamedTuple):
    """A signal's score is the sum of their product over a query's pairs."""

    affinities: Floats  # (pairs, slots)
    weights: Floats  # (pairs, views)


class Signal(ABC):
    """A frozen dataclass under `@stored`. One that has rows for only the catalogue's head gives the other items 0."""

    @abstractmethod
    def retrieve(self, queries: Queries, pool: Pool) -> Floats | Sparse:
        """(queries, pool), for choosing the candidates: `score`, with the views pooled as in `queries.overall`.

        Unless the pool is closed, a signal with few scores may answer for the whole catalogue, in a sparse matrix.
        Either is the caller's to change.
        """

    @abstractmethod
    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        """(queries, views, slots), for the reranker. A query's are the same whatever else is in the block."""

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation | None:
        """None if no one item of a history is the cause."""
        return None

    def with_items(self, items: Items) -> "Signal":
        """With these new items at the end of the catalogue."""
        return self

    def renumbered(self, numbers: Ints, head: int) -> "Signal | None":
        """For a later catalogue, whose items had these numbers. None if it is to be fitted again."""
        return None

    def retrieval_factors(self, items: Ints) -> Floats:
        """What `retrieve` multiplies these items' scores by."""
        return np.ones((), np.float32)

    def retrieval_scores(self, queries: Queries, candidates: Candidates) -> Floats:
        """(queries, slots): what `retrieve` would give the candidates."""
        pooled = (self.score(queries, candidates) / queries.lengths[:, :, None]).sum(1)
        return pooled * self.retrieval_factors(candidates.items)


def dense_scores(signal: Signal, queries: Queries, pool: Pool) -> Floats:
    """What it retrieves, as (queries, pool) in any case."""
    scores: Sparse = signal.retrieve(queries, pool)
    return scores[:, pool.items].toarray() if sp.issparse(scores) else scores
