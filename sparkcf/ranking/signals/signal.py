"""A signal turns a query into a score for every item."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.users import Items
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.retrieval.pool import Pool


class Explanation(NamedTuple):
    """A signal's score is the sum of the product of these two over a query's pairs."""

    affinities: Floats  # (pairs, slots)
    weights: Floats  # (pairs, views)


class Signal(ABC):
    """A frozen dataclass under `@stored`. One that has rows for only the catalogue's head gives the other items 0."""

    @abstractmethod
    def retrieve(self, queries: Queries, pool: Pool) -> Floats | Sparse:
        """Returns scores for choosing the candidates: those of `score`, with the views pooled by `queries.overall`.

        They are a dense (queries, pool). But unless the pool is closed, a signal that votes for only a few items
        returns a sparse (queries, catalogue). The caller may change either.
        """

    @abstractmethod
    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        """Returns (queries, views, slots) for the reranker. A query's scores do not depend on the other queries."""

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation | None:
        """Returns what each item of a history adds to the scores, or None if no one item is the cause."""
        return None

    def with_items(self, items: Items) -> "Signal":
        """Returns the signal with these new items at the end of the catalogue."""
        return self

    def renumbered(self, numbers: Ints, head: int) -> "Signal | None":
        """Returns the signal for a later catalogue, whose items had these numbers, or None if it must be refitted."""
        return None

    def retrieval_factors(self, items: Ints) -> Floats:
        """Returns what `retrieve` multiplies these items' scores by."""
        return np.ones((), np.float32)

    def retrieval_scores(self, queries: Queries, candidates: Candidates) -> Floats:
        """Returns what `retrieve` would give the candidates, as (queries, slots)."""
        pooled = (self.score(queries, candidates) / queries.lengths[:, :, None]).sum(1)
        return pooled * self.retrieval_factors(candidates.items)
