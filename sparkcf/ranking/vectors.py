"""Vectors whose dot product is the part of the rough order that can be written as one."""

from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.batches import chunks
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import hash_ids
from sparkcf.ranking.histories import Weighing
from sparkcf.ranking.learnt import TRENDING
from sparkcf.ranking.recommender import Recommender
from sparkcf.ranking.request import Request
from sparkcf.ranking.signals import Directions, Niche

_SCALING_ITEMS = 2048


class Vectors:
    """The exposure's directions, the niche's if the ranker kept them, and one more for the trend."""

    def __init__(self, recommender: Recommender, request: Request) -> None:
        self._recommender, self._request, signals = recommender, request, recommender.signals
        niche = signals.personal.get("niche") if signals else None
        self._sides = [Directions(recommender.exposure.taste, recommender.exposure.reach)]
        self._sides += [niche.directions] if isinstance(niche, Niche) else []
        self._weighing = signals.weighing if signals else Weighing(["all"], [])

    def of_users(self, users: Users) -> Floats:
        """Each part is scaled so that its best product with a popular item is 1."""
        scorer, exposure, parts = self._recommender.scorer, self._recommender.exposure, []
        histories = self._weighing.histories(users.history, hash_ids(users.ids), scorer.clock, scorer.goal)
        for side in self._sides:
            popular = side.reach[np.argsort(-exposure.popularity[: len(side.reach)], kind="stable")[:_SCALING_ITEMS]]
            vectors = side.vectors(histories) * self._is_personal
            for part in chunks(len(users), 1024):
                vectors[part] /= np.maximum(np.abs(vectors[part] @ popular.T).max(1, keepdims=True), 1e-9)
            parts.append(vectors)
        follows_trend = ~parts[0].any(1) | (self._recommender.signals is not None)
        return np.column_stack([*parts, follows_trend]).astype(np.float32)

    def of_items(self, items: slice) -> Floats:
        (trend, factor), parts = self._item_terms, [self._recommender.exposure.reach_of(items)]
        for side in self._sides[1:]:
            parts.append(np.pad(rows := side.reach[items], ((0, len(parts[0]) - len(rows)), (0, 0))))
        return (np.column_stack([*parts, trend[items]]) * factor[items, None]).astype(np.float32)

    @property
    def _is_personal(self) -> bool:
        learnt = self._recommender.learnt
        return self._request.rank_by in ("relevance", "rating") and not (learnt and learnt.serves == TRENDING)

    @cached_property
    def _item_terms(self) -> tuple[Floats, Floats]:
        recommender, exposure = self._recommender, self._recommender.exposure
        trend = exposure.popularity
        if recommender.trending and self._request.rank_by != "popularity":
            trend = recommender.trending.shares
        trend, factor = recommender.signals.rough_terms if recommender.signals else (trend, np.ones(len(trend)))
        return trend, factor * exposure.long_tail_factors(slice(None), self._request.long_tail)
