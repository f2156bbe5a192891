"""Vectors whose dot product is the part of the retrieval score that can be written as one."""

from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.rank_by import RankBy
from sparkcf.core.users import Users
from sparkcf.models.rbm.conditional.machine import ConditionalRbm
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import PLAIN_HISTORY, Queries
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.request import Request
from sparkcf.ranking.signals.svd import SVD, LowRank, NormalisedSvd

_SCALING_ITEMS = 2048  # the most popular, among which a user's best product is found
_USERS_PER_BLOCK = 1024


def vectors_of(pipeline: Pipeline, request: Request) -> "NextItemVectors | Vectors":
    """Returns the conditional RBM's vectors where the lists rest on it, and otherwise those of the SVDs."""
    model = pipeline.scorer.predictor
    reranks_with_model = request.rank_by == RankBy.RELEVANCE and pipeline.signals and pipeline.signals.uses_model
    if isinstance(model, ConditionalRbm) and (reranks_with_model or request.rank_by == RankBy.RATING):
        return NextItemVectors(model, pipeline.exposure, request)
    return Vectors(pipeline, request)


class NextItemVectors:
    """Vectors whose product is the conditional RBM's logit."""

    def __init__(self, machine: ConditionalRbm, exposure: ExposureRanker, request: Request) -> None:
        self._machine = machine
        self._biases = machine.biases + np.log(exposure.long_tail_factors(slice(None), request.long_tail))

    def of_users(self, users: Users) -> Floats:
        return np.column_stack([users.state[:, :-1], np.ones(len(users), np.float32)])

    def of_items(self, items: slice) -> Floats:
        return np.column_stack([self._machine.rows(items), self._biases[items]])


class Vectors:
    """The exposure's directions, the SVD signal's if the ranker kept it, and one more for the trend."""

    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        self._pipeline = pipeline
        self._request = request
        signals = pipeline.signals
        self._weighting = signals.weighting if signals else PLAIN_HISTORY
        self._low_ranks = [LowRank(pipeline.exposure.projection, pipeline.exposure.item_factors)]
        svd = signals.personal.get(SVD) if signals else None
        if isinstance(svd, NormalisedSvd):
            self._low_ranks.append(svd.low_rank)

    def of_users(self, users: Users) -> Floats:
        queries = self._weighting.of_users(users, self._pipeline.scorer)
        parts = [self._scaled_vectors(low_rank, queries) for low_rank in self._low_ranks]
        # Ranking by exposure falls back on the trend only for a user with no history.
        follows_trend = ~parts[0].any(1) | (self._pipeline.signals is not None)
        return np.column_stack([*parts, follows_trend]).astype(np.float32)

    def of_items(self, items: slice) -> Floats:
        parts = [self._pipeline.exposure.factors_of(items)]
        for low_rank in self._low_ranks[1:]:
            of_head = low_rank.item_factors[items]
            parts.append(np.pad(of_head, ((0, len(parts[0]) - len(of_head)), (0, 0))))
        return (np.column_stack([*parts, self._trend[items]]) * self._factors[items, None]).astype(np.float32)

    def _scaled_vectors(self, low_rank: LowRank, queries: Queries) -> Floats:
        """Returns each user's vector, scaled so that its best product with a popular item is 1."""
        vectors = low_rank.vectors(queries).copy()
        if not self._is_personal:
            return np.zeros_like(vectors)
        popularity = self._pipeline.exposure.popularity[: len(low_rank.item_factors)]
        popular = low_rank.item_factors[np.argsort(-popularity, kind="stable")[:_SCALING_ITEMS]]
        for part in chunks(len(vectors), _USERS_PER_BLOCK):
            vectors[part] /= np.maximum(np.abs(vectors[part] @ popular.T).max(1, keepdims=True), 1e-9)
        return vectors

    @property
    def _is_personal(self) -> bool:
        is_baseline = self._request.rank_by not in (RankBy.RELEVANCE, RankBy.RATING)
        return not is_baseline and self._pipeline.serves is not RankBy.TRENDING

    @property
    def _trend(self) -> Floats:
        pipeline = self._pipeline
        if pipeline.signals:
            return pipeline.signals.trend_bonuses
        if pipeline.trending and self._request.rank_by != RankBy.POPULARITY:
            return pipeline.trending.shares
        return pipeline.exposure.popularity

    @cached_property
    def _factors(self) -> Floats:
        pipeline = self._pipeline
        factors = pipeline.exposure.discounts(pipeline.scorer, slice(None))
        if pipeline.signals:
            factors = pipeline.signals.item_factors * factors
        return factors * pipeline.exposure.long_tail_factors(slice(None), self._request.long_tail)
