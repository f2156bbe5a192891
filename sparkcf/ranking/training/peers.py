"""Fitting the list for users with no history: what is trending among people with the same attributes."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.clock import Clock
from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.features.encoding import CHOICE, SWITCH
from sparkcf.models.statistics.trends import SEASON, Trend, recency
from sparkcf.ranking.rankers.trending import TrendingRanker

_ITEMS_WITH_LIFTS = 1000


def fit_trending_among_peers(dataset: Dataset, trend: Trend) -> TrendingRanker:
    """Returns the trend with a lift for each attribute and leading item.

    A lift is shrunk by how little the attribute's counts vary beyond chance, so an idle attribute moves nothing.
    """
    ranker = replace(TrendingRanker.of(trend), weighs_ratings=True)
    sorts = dataset.user_encoding.sorts
    if not len(sorts):
        return ranker
    leading = np.argsort(-ranker.shares, kind="stable")[:_ITEMS_WITH_LIFTS]
    counts = dataset.shards.aggregate(_counts_by_attribute, leading, dataset.clock)
    counts[(sorts != CHOICE) & (sorts != SWITCH)] = 0
    overall = trend.seen[SEASON, leading]
    expected = np.outer(counts.sum(1), overall / overall.sum())
    overdispersion = ((counts - expected) ** 2 - expected).sum(1) / ((expected**2).sum(1) + 1e-9)
    prior = 1 / np.maximum(overdispersion, 1e-9)[:, None]
    lifts = np.log((counts + prior) / (expected + prior))
    return replace(ranker, leading=leading, lifts=lifts.astype(np.float32))


def _counts_by_attribute(shard: UserShard, leading: Ints, clock: Clock) -> Floats:
    users = shard.users
    recent = users.seen.matrix(recency(users.history, clock))[:, leading]
    return sp.csr_matrix(users.labels.T @ recent).toarray()
