"""Signals of low rank, from truncated SVDs of who saw what."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.core.numerics.sparse import product
from sparkcf.core.stored import stored
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.models import loops
from sparkcf.models.predictor import carried_over
from sparkcf.models.statistics.spectrum import Spectrum, SpectrumSums, spectrum_sums
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals.data import SequenceShard, SignalData
from sparkcf.ranking.signals.signal import Explanation, Signal

RANK, _ROUNDS, _POWER = 256, 4, 0.5
# Its cost on the driver and the network is the catalogue times its rank, and each direction needs some pairs.
_MOST_CELLS, _ITEMS_PER_DIRECTION = 16_000_000, 8
SVD = "svd"


@dataclass(frozen=True)
class LowRank(Signal):
    """A query's vector is the sum of `projection` over its items, and its product with `item_factors` is the score."""

    projection: Floats
    item_factors: Floats

    def retrieve(self, queries: Queries, pool: Pool) -> Floats:
        factors = pool.prepared(self, self._factors_in_head)
        scores = np.empty((len(queries), len(pool)), np.float32)
        np.matmul(self.vectors(queries), factors.T, out=scores[:, : len(factors)])
        scores[:, len(factors) :] = 0
        return scores

    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        vectors = np.stack([self._vectors(queries, view) for view in queries.views.T], 1)
        items, (users, slots) = np.minimum(candidates.items, len(self.item_factors) - 1), candidates.items.shape
        if loop := compiled(loops.paired_dots):
            rows, dots = (
                np.arange(users, dtype=np.int32).repeat(slots),
                np.empty((vectors.shape[1], items.size), np.float32),
            )
            left, right = laid_out(np.float32, vectors, self.item_factors)
            loop(left, rows, right, items.ravel(), dots)
            scores = dots.reshape(-1, users, slots).transpose(1, 0, 2)
        else:
            scores = np.array([mine @ self.item_factors.take(theirs, 0).T for mine, theirs in zip(vectors, items)])
        return scores * (items == candidates.items)[:, None]

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation:
        pairs, head = queries.pairs, len(self.item_factors)
        products = [
            self.projection.take(had, 0, mode="clip") @ self.item_factors.take(items, 0, mode="clip").T
            for had, items in zip(np.split(pairs.items, pairs.indptr[1:-1]), candidates.items)
        ]
        affinities = np.concatenate(products)
        if head < pairs.item_count:
            affinities *= (pairs.items < head)[:, None] & (candidates.items < head)[queries.rows]
        return Explanation(affinities, queries.views)

    def vectors(self, queries: Queries) -> Floats:
        """Whose products with `item_factors` are what `retrieve` gives."""
        return self._vectors(queries, queries.overall)

    def _factors_in_head(self, items: slice | Ints) -> Floats:
        return self.item_factors[items if isinstance(items, slice) else items[items < len(self.item_factors)]]

    def _vectors(self, queries: Queries, weights: Floats) -> Floats:
        pairs, head = queries.pairs, len(self.projection)
        if head < pairs.item_count:
            pairs, weights = pairs.leading(head), weights[pairs.items < head]
        return product(pairs.matrix(weights), self.projection)


@stored("signal.niche", "vectors scale")
@dataclass(frozen=True)
class NormalisedSvd(Signal):
    """Many directions of a matrix in which popularity counts for little, so that they find small communities."""

    vectors: Floats  # in half precision
    scale: Floats

    def retrieve(self, queries: Queries, pool: Pool) -> Floats:
        return self.low_rank.retrieve(queries, pool)

    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        return self.low_rank.score(queries, candidates)

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation:
        return self.low_rank.explain(queries, candidates)

    def renumbered(self, numbers: Ints, head: int) -> "NormalisedSvd":
        rows = np.where(numbers[:head] < len(self.vectors), numbers[:head], UNKNOWN)
        vectors = carried_over(self.vectors, rows, np.zeros((head, self.vectors.shape[1]), np.float16))
        return NormalisedSvd(vectors, carried_over(self.scale, rows, np.ones((head, 1), np.float32)))

    def __reduce__(self) -> tuple[type, tuple[Floats, Floats]]:
        return NormalisedSvd, (self.vectors, self.scale)

    @cached_property
    def low_rank(self) -> LowRank:
        vectors = self.vectors.astype(np.float32)
        return LowRank(vectors / self.scale, vectors * self.scale)


def fit(data: SignalData) -> Signal | None:
    dataset, counts = data.dataset, data.counts[: data.dataset.head]
    smaller_side = min(dataset.summary["rated_items"], dataset.summary["raters"], dataset.head)
    if (rank := min(RANK + 16, _MOST_CELLS // dataset.head, smaller_side // _ITEMS_PER_DIRECTION)) < 16:
        return None
    start = data.warm_starts.get(SVD)
    spectrum = Spectrum.random(counts, rank, dataset.holdout.seed, _POWER)
    if start:
        spectrum = replace(spectrum, vectors=start.vectors.astype(np.float32))
    for _ in range(2 if start or dataset.is_large else _ROUNDS):
        spectrum = spectrum.after_round(data.shards, _sums, dataset.budgets)
    data.warm_starts[SVD] = NormalisedSvd(spectrum.vectors.astype(np.float16), spectrum.column_scale)
    return NormalisedSvd(spectrum.vectors[:, :RANK].astype(np.float16), spectrum.column_scale)


def _sums(shard: SequenceShard, probe: Floats) -> SpectrumSums:
    return spectrum_sums(shard.sequences.pairs, probe, _POWER)
