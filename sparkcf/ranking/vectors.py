"""Vectors whose dot product is the part of the retrieval score that can be written as one."""

from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.rank_by import RankBy
from sparkcf.core.users import Users
from sparkcf.models.rbm.conditional.machine import ConditionalRbm
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import Weighting
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.request import Request
from sparkcf.ranking.signals.svd import SVD, LowRank, NormalisedSvd

_SCALING_ITEMS = 2048


class NextItemVectors:
    """Their product is the conditional RBM's logit."""

    def __init__(self, machine: ConditionalRbm, exposure: ExposureRanker, request: Request) -> None:
        self._machine = machine
        self._biases = machine.biases + np.log(exposure.long_tail_factors(slice(None), request.long_tail))

    def of_users(self, users: Users) -> Floats:
        return np.column_stack([users.state[:, :-1], np.ones(len(users), np.float32)])

    def of_items(self, items: slice) -> Floats:
        return np.column_stack([self._machine.rows(items), self._biases[items]])


def vectors_of(pipeline: Pipeline, request: Request) -> "NextItemVectors | Vectors":
    """The conditional RBM's, where the lists rest on it."""
    model, signals = pipeline.scorer.predictor, pipeline.signals
    is_used = request.rank_by == RankBy.RATING or (
        request.rank_by == RankBy.RELEVANCE and signals and signals.uses_model
    )
    if isinstance(model, ConditionalRbm) and is_used:
        return NextItemVectors(model, pipeline.exposure, request)
    return Vectors(pipeline, request)


class Vectors:
    """The exposure's directions, the SVD signal's if the ranker kept it, and one more for the trend."""

    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        self._pipeline, self._request, signals = pipeline, request, pipeline.signals
        svd = signals.personal.get(SVD) if signals else None
        self._sides = [LowRank(pipeline.exposure.projection, pipeline.exposure.item_factors)]
        self._sides += [svd.low_rank] if isinstance(svd, NormalisedSvd) else []
        self._weighing = signals.weighting if signals else Weighting(["all"], [])

    def of_users(self, users: Users) -> Floats:
        """Each part is scaled so that its best product with a popular item is 1."""
        scorer, exposure, parts = self._pipeline.scorer, self._pipeline.exposure, []
        queries = self._weighing.of_users(users, scorer)
        for side in self._sides:
            popular = side.item_factors[
                np.argsort(-exposure.popularity[: len(side.item_factors)], kind="stable")[:_SCALING_ITEMS]
            ]
            vectors = side.vectors(queries) * self._is_personal
            for part in chunks(len(users), 1024):
                vectors[part] /= np.maximum(np.abs(vectors[part] @ popular.T).max(1, keepdims=True), 1e-9)
            parts.append(vectors)
        follows_trend = ~parts[0].any(1) | (self._pipeline.signals is not None)
        return np.column_stack([*parts, follows_trend]).astype(np.float32)

    def of_items(self, items: slice) -> Floats:
        (trend, factor), parts = self._item_terms, [self._pipeline.exposure.factors_of(items)]
        for side in self._sides[1:]:
            parts.append(np.pad(rows := side.item_factors[items], ((0, len(parts[0]) - len(rows)), (0, 0))))
        return (np.column_stack([*parts, trend[items]]) * factor[items, None]).astype(np.float32)

    @property
    def _is_personal(self) -> bool:
        return (
            self._request.rank_by in (RankBy.RELEVANCE, RankBy.RATING) and self._pipeline.serves is not RankBy.TRENDING
        )

    @cached_property
    def _item_terms(self) -> tuple[Floats, Floats]:
        pipeline, exposure = self._pipeline, self._pipeline.exposure
        trend = exposure.popularity
        if pipeline.trending and self._request.rank_by != RankBy.POPULARITY:
            trend = pipeline.trending.shares
        trend, factor = pipeline.signals.retrieval_terms if pipeline.signals else (trend, np.ones(len(trend)))
        factor = factor * exposure.discounts(pipeline.scorer, slice(None))
        return trend, factor * exposure.long_tail_factors(slice(None), self._request.long_tail)
