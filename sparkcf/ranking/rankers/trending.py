"""The simple orders: what is popular, what is trending among a user's peers, and what the user has had before."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.clock import DAY
from sparkcf.core.stored import stored
from sparkcf.core.users import Users
from sparkcf.models.predictor import extended
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.trends import Trend
from sparkcf.ranking.rankers.exposure import long_tail_factors
from sparkcf.ranking.rankers.ranker import BoundedRanker
from sparkcf.ranking.request import Request

_REPEAT_HALF_LIFE = 56.0 * DAY
_TIE_BREAK = 1e-3


class PopularityRanker(BoundedRanker):
    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        return lambda items: np.tile(scorer.item_counts[items].astype(np.float32), (len(users), 1))

    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        return lambda items: np.full(len(users), np.float32(scorer.item_counts[items].max()))


@stored("trending", "shares leading lifts weighs_ratings repeat_half_life")
@dataclass(frozen=True)
class TrendingRanker(BoundedRanker):
    shares: Floats  # per item, of the recent rows
    leading: Ints  # the items that have lifts
    lifts: Floats  # (user attributes, leading): the log of how much likelier such people are to choose the item
    weighs_ratings: bool = False  # whether a score is multiplied by the chance of a good rating
    repeat_half_life: float | None = None  # in seconds, for buy again, which this order completes

    @classmethod
    def of(cls, trend: Trend) -> "TrendingRanker":
        shares = trend.current / trend.current.sum()
        return cls(shares, np.zeros(0, int), np.zeros((0, 0), np.float32), repeat_half_life=_REPEAT_HALF_LIFE)

    def after_repeats(self, others: BoundedRanker | None = None) -> BoundedRanker:
        """Returns buy again, in which this order or another follows the repeats."""
        if self.repeat_half_life is None:
            return RepeatCountRanker(self.shares)
        return RepeatRanker(self.repeat_half_life, others or self)

    def with_items(self, count: int) -> "TrendingRanker":
        return replace(self, shares=extended(self.shares, np.full(count, self.shares.min() / 2)))

    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        lifts = np.exp(users.labels[:, : len(self.lifts)] @ self.lifts)

        def lifted_shares(items: slice) -> Floats:
            shares = np.tile(self._shares(items, request), (len(users), 1))
            in_tile = (self.leading >= items.start) & (self.leading < items.stop)
            shares[:, self.leading[in_tile] - items.start] *= lifts[:, in_tile]
            return shares

        return lifted_shares

    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        def highest(items: slice) -> Floats:
            in_tile = (self.leading >= items.start) & (self.leading < items.stop)
            if in_tile.any() and self.lifts.any():
                return np.full(len(users), np.inf)
            return np.full(len(users), self._shares(items, request).max())

        return highest

    def scores(
        self, scorer: Scorer, users: Users, request: Request, rows: Ints, items: Ints, ceilings: Floats
    ) -> Floats:
        shares = ceilings.astype(np.float64)
        if self.weighs_ratings:
            return shares * scorer.chance_above(users, rows, items, request.good_from)
        return shares

    def _shares(self, items: slice, request: Request) -> Floats:
        return self.shares[items] * long_tail_factors(self.shares, items, request.long_tail)


@dataclass(frozen=True)
class RepeatRanker(BoundedRanker):
    """Buy again: what the user has had most, by a count with a half-life. The other items follow in another order."""

    half_life: float
    others: BoundedRanker

    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        history = users.history
        weights = np.ones(len(history.items))
        if scorer.clock.dated and history.times is not None:
            halvings = scorer.clock.ages(history.times) * (scorer.clock.span / self.half_life)
            weights = np.exp2(-halvings, dtype=np.float64)
        counts = history.matrix(weights)
        pattern = history.pattern()
        of_others = self.others.ceilings(scorer, users, request)

        def scores(items: slice) -> Floats:
            others = of_others(items).astype(np.float64)
            others /= 1 + others
            # The other order breaks ties, and its scores are below 1, so below those of every repeat.
            repeats = 1 + counts[:, items].toarray() + _TIE_BREAK * others
            return np.where(pattern[:, items].toarray() > 0, repeats, others)

        return scores

    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        return lambda _: users.history.counts + 2.0


@dataclass(frozen=True)
class RepeatCountRanker(BoundedRanker):
    """Buy again in a stored model that has no half-life: by the plain count, and then by the trend."""

    shares: Floats

    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        times_seen = users.history.pattern()
        return lambda items: times_seen[:, items].toarray() + self.shares[items].astype(np.float64)

    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        return lambda _: users.history.counts + 1.0
