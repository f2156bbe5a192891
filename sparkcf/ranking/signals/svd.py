"""Signals of low rank, from the two truncated SVDs of who saw what.

The first is the `Spectrum` that every training starts with. It has few directions and follows popularity, and as a
signal it is called the exposure. The second is fitted here, with many directions and with popularity divided out.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.core.numerics.sparse import CsrArrays, kept_pointers, product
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

SVD = "svd"
_POWER = 0.5  # of the users' and the items' counts, which the matrix is divided by
_ITEMS_PER_DIRECTION = 8  # or users, if they are fewer
_FEWEST_DIRECTIONS = 16  # fewer would add nothing to the exposure's
_ROUNDS_FROM_A_START = 2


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
        vectors = np.stack(self._vectors(queries, queries.views.T), 1)
        return self._products(vectors, candidates)

    def retrieval_scores(self, queries: Queries, candidates: Candidates) -> Floats:
        return self._products(self.vectors(queries)[:, None], candidates)[:, 0]

    def _products(self, vectors: Floats, candidates: Candidates) -> Floats:
        """Returns the products of (queries, views, directions) with the candidates' factors."""
        items = np.minimum(candidates.items, len(self.item_factors) - 1)
        is_in_head = items == candidates.items
        if loop := compiled(loops.paired_dots):
            rows = np.arange(len(vectors), dtype=np.int32).repeat(candidates.slots)
            dots = np.empty((vectors.shape[1], items.size), np.float32)
            vectors, factors = laid_out(np.float32, vectors, self.item_factors)
            loop(vectors, rows, factors, items.ravel(), dots)
            scores = dots.reshape(-1, *items.shape).transpose(1, 0, 2)
        else:
            scores = np.array([views @ self.item_factors.take(listed, 0).T for views, listed in zip(vectors, items)])
        return scores * is_in_head[:, None]

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation:
        pairs = queries.pairs
        head = len(self.item_factors)
        products = [
            self.projection.take(seen, 0, mode="clip") @ self.item_factors.take(listed, 0, mode="clip").T
            for seen, listed in zip(np.split(pairs.items, pairs.indptr[1:-1]), candidates.items)
        ]
        affinities = np.concatenate(products)
        if head < pairs.item_count:
            affinities *= (pairs.items < head)[:, None] & (candidates.items < head)[queries.rows]
        return Explanation(affinities, queries.views)

    def vectors(self, queries: Queries) -> Floats:
        """Returns the vectors whose products with `item_factors` are what `retrieve` gives."""
        return queries.profiles.get(self, lambda: self._vectors(queries, queries.overall[None])[0])

    def _factors_in_head(self, items: slice | Ints) -> Floats:
        if isinstance(items, slice):
            return self.item_factors[items]
        return self.item_factors[items[items < len(self.item_factors)]]

    def _vectors(self, queries: Queries, weights: Floats) -> list[Floats]:
        """Returns the queries' vectors for each row of `weights`, which is (views, pairs)."""
        is_in_head = queries.pairs.items < len(self.projection)
        items = queries.pairs.items[is_in_head]
        indptr = kept_pointers(queries.pairs.indptr, is_in_head)
        return [product(CsrArrays(view[is_in_head], items, indptr), self.projection) for view in weights]


@stored("signal.niche", "vectors scale")
@dataclass(frozen=True)
class NormalisedSvd(Signal):
    """Many directions of a matrix in which popularity counts for little, so that they find small communities."""

    vectors: Floats  # (items of the head, directions), in half precision
    scale: Floats  # per item, what its column of the matrix was divided by

    def retrieve(self, queries: Queries, pool: Pool) -> Floats:
        return self.low_rank.retrieve(queries, pool)

    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        return self.low_rank.score(queries, candidates)

    def retrieval_scores(self, queries: Queries, candidates: Candidates) -> Floats:
        return self.low_rank.retrieval_scores(queries, candidates)

    def explain(self, queries: Queries, candidates: Candidates) -> Explanation:
        return self.low_rank.explain(queries, candidates)

    def renumbered(self, numbers: Ints, head: int) -> "NormalisedSvd":
        rows = np.where(numbers[:head] < len(self.vectors), numbers[:head], UNKNOWN)
        vectors = carried_over(self.vectors, rows, np.zeros((head, self.vectors.shape[1]), np.float16))
        return NormalisedSvd(vectors, carried_over(self.scale, rows, np.ones((head, 1), np.float32)))

    def __reduce__(self) -> tuple[type, tuple[Floats, Floats]]:
        """Pickles it without `low_rank`, which is four times as large."""
        return NormalisedSvd, (self.vectors, self.scale)

    @cached_property
    def low_rank(self) -> LowRank:
        vectors = self.vectors.astype(np.float32)
        projection = vectors / self.scale
        vectors *= self.scale
        return LowRank(projection, vectors)


def fit(data: SignalData) -> Signal | None:
    dataset = data.dataset
    smaller_side = min(dataset.summary["rated_items"], dataset.summary["raters"], dataset.head)
    rank = min(dataset.budgets.svd_rank, smaller_side // _ITEMS_PER_DIRECTION)
    if rank < _FEWEST_DIRECTIONS:
        return None
    spectrum = Spectrum.by_ids(data.counts[: dataset.head], rank, dataset.items.vocabulary.hashes, _POWER)
    rounds = dataset.budgets.svd_rounds
    start = data.earlier.get(SVD)
    if isinstance(start, NormalisedSvd):
        spectrum = replace(spectrum, vectors=start.vectors.astype(np.float32))
        rounds = _ROUNDS_FROM_A_START
    for _ in range(rounds):
        spectrum = spectrum.after_round(data.shards, _sums, dataset.budgets)
    return NormalisedSvd(spectrum.vectors.astype(np.float16), spectrum.column_scale)


def _sums(shard: SequenceShard, probe: Floats) -> SpectrumSums:
    return spectrum_sums(shard.sequences.pairs, probe, _POWER)
