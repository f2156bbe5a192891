"""What is trending: overall, and among people with the same attributes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.clock import Clock
from sparkcf.core.stored import stored
from sparkcf.core.users import Users, UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.features.encoding import CHOICE, SWITCH
from sparkcf.models.predictor import extended
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.trends import SEASON, Trend, recency
from sparkcf.ranking.rankers.exposure import long_tail_factors
from sparkcf.ranking.rankers.ranker import BoundedRanker, PopularityRanker
from sparkcf.ranking.request import Request

_PEER_ITEMS = 1000


@stored("trending", "shares leading lifts weighs_ratings")
@dataclass(frozen=True)
class TrendingRanker(BoundedRanker):
    shares: Floats
    leading: Ints  # the items that have lifts
    lifts: Floats  # (units, leading): the log of how much likelier people with that attribute are to choose the item
    weighs_ratings: bool = False  # by the chance of a good one

    @classmethod
    def of(cls, trend: Trend) -> "TrendingRanker":
        return cls(trend.current / trend.current.sum(), np.zeros(0, int), np.zeros((0, 0), np.float32))

    def with_items(self, count: int) -> "TrendingRanker":
        return replace(self, shares=extended(self.shares, np.full(count, self.shares.min() / 2)))

    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        lifts = np.exp(users.labels[:, : len(self.lifts)] @ self.lifts)

        def shares(items: slice) -> Floats:
            shares = self.shares[items] * long_tail_factors(self.shares, items, request.long_tail)
            rows, here = np.tile(shares, (len(users), 1)), (self.leading >= items.start) & (self.leading < items.stop)
            rows[:, self.leading[here] - items.start] *= lifts[:, here]
            return rows

        return shares

    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        def bounds(items: slice) -> Floats:
            lifted = self.lifts.any() and ((self.leading >= items.start) & (self.leading < items.stop)).any()
            most = (self.shares[items] * long_tail_factors(self.shares, items, request.long_tail)).max()
            return np.full(len(users), np.inf if lifted else most)

        return bounds

    def scores(
        self, scorer: Scorer, users: Users, request: Request, rows: Ints, items: Ints, ceilings: Floats
    ) -> Floats:
        chances = scorer.chance_above(users, rows, items, request.good_from) if self.weighs_ratings else 1
        return ceilings.astype(np.float64) * chances


@dataclass(frozen=True)
class RepeatRanker(PopularityRanker):
    """What the user has seen most often, and then what is trending."""

    shares: Floats

    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        times_met = users.history.pattern()
        return lambda items: times_met[:, items].toarray() + self.shares[items].astype(np.float64)

    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        return lambda items: users.history.counts + 1.0


def fit_peers(dataset: Dataset, trend: Trend) -> TrendingRanker:
    """Each lift is shrunk by how little the attribute's counts vary beyond chance, so an idle one moves nothing."""
    ranker, sorts = replace(TrendingRanker.of(trend), weighs_ratings=True), dataset.user_encoding.sorts
    if not len(sorts):
        return ranker
    leading = np.argsort(-ranker.shares, kind="stable")[:_PEER_ITEMS]
    counts, overall = dataset.shards.aggregate(_counts_by_unit, leading, dataset.clock), trend.seen[SEASON, leading]
    counts[(sorts != CHOICE) & (sorts != SWITCH)] = 0
    expected = np.outer(counts.sum(1), overall / overall.sum())
    beyond_chance = ((counts - expected) ** 2 - expected).sum(1) / ((expected**2).sum(1) + 1e-9)
    prior = 1 / np.maximum(beyond_chance, 1e-9)[:, None]
    return replace(ranker, leading=leading, lifts=np.log((counts + prior) / (expected + prior)).astype(np.float32))


def _counts_by_unit(shard: UserShard, leading: Ints, clock: Clock) -> Floats:
    users = shard.users
    return sp.csr_matrix(users.labels.T @ users.seen.matrix(recency(users.history, clock))[:, leading]).toarray()
