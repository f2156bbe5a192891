"""A generated shop's log, for the demo, tests and benchmarks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats, Ints
from sparkcf.samples.ratings import World

DAY = 86_400
DAYS = 364
START = 1_704_067_200  # 2024-01-01
SCHEMA = "user_id int, item_id int, timestamp long, event string, quantity int"
_WEEKS = DAYS // 7
_VIEWS_PER_VISIT = 4
_EVENTS_PER_VISIT = 4.7
_FOLLOWS_LAST = 0.2
_RETURNS_TO_ONE = 0.15


@dataclass(frozen=True)
class Shop(World):
    """People visit now and then, view a few items in a niche that suits them, and buy some of those in one basket.

    Popularity has a long tail, and a third of the items flare up and fade. A view may follow from the one before it, or
    go back to an earlier item. `ratings_per_user` is the mean number of events.
    """

    def event_table(self, block: int) -> pd.DataFrame:
        (ids, *_, tastes), rng = self._people(block), self._rng(5, block)
        visits = np.ceil(rng.lognormal(np.log(self.ratings_per_user / _EVENTS_PER_VISIT) - 0.55, 1, len(ids)))
        visitors = np.repeat(np.arange(len(ids)), visits.astype(int))
        starts = rng.integers(0, DAYS * DAY - 3600, len(visitors))
        starts = starts[np.lexsort((starts, visitors))]
        lengths = 1 + rng.poisson(_VIEWS_PER_VISIT - 1, len(visitors))
        visit = np.repeat(np.arange(len(visitors)), lengths)
        step = np.arange(len(visit)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        items = self._viewed(tastes, visitors, starts, visit, rng)
        for place in range(1, 8):
            follows = np.flatnonzero((step == place) & (rng.random(len(visit)) < _FOLLOWS_LAST))
            items[follows] = self._companions[items[follows - 1]]
        firsts, places = np.searchsorted(visitors[visit], visitors[visit]), np.arange(len(visit))
        items = np.where(rng.random(len(visit)) < _RETURNS_TO_ONE, items[rng.integers(firsts, places + 1)], items)
        bought = np.flatnonzero(rng.random(len(visit)) < self._conversions[items])
        rows = np.r_[places, bought]
        return pd.DataFrame(
            {
                "user_id": ids[visitors[visit[rows]]],
                "item_id": items[rows].astype(np.int32),
                "timestamp": START + starts[visit[rows]] + 60 * np.r_[step, lengths[visit[bought]]],
                "event": np.repeat(np.array(["view", "purchase"], object), [len(places), len(bought)]),
                "quantity": np.r_[np.ones(len(places)), 1 + rng.poisson(0.4, len(bought))].astype(np.int32),
            }
        )

    def _viewed(self, tastes: Floats, visitors: Ints, starts: Ints, visit: Ints, rng: np.random.Generator) -> Ints:
        directions, _, order, _ = self._niches
        liking = tastes[:, 1:] @ directions.T + rng.gumbel(size=(len(tastes), len(directions)))
        favourites = np.argsort(-liking, 1)[:, :4]
        niches = favourites[visitors, np.minimum(rng.geometric(0.55, len(visitors)), 4) - 1][visit]
        weeks, (cumulative, edges) = starts[visit] // (7 * DAY), self._weekly
        anywhere = rng.random(len(visit)) < 0.25
        low, high = edges[weeks, np.where(anywhere, 0, niches)], edges[weeks, np.where(anywhere, -1, niches + 1)]
        return order[np.searchsorted(cumulative, rng.uniform(low, high)) % self.items]

    @cached_property
    def _weekly(self) -> tuple[Floats, Floats]:
        """Cumulative popularity over each week's items in niche order, end to end; and (weeks, niches + 1) bounds."""
        (_, usual, _, bounds), rng = self._niches, self._rng(6)
        age = np.arange(_WEEKS)[:, None] - rng.uniform(-4, _WEEKS, self.items)
        flares = np.where(rng.random(self.items) < 1 / 3, np.where(age < 0, 0, 0.1 + 12 * 0.5 ** (age / 3)), 1)
        cumulative = np.cumsum(flares * np.diff(usual, prepend=0))
        firsts = np.searchsorted(np.r_[0, usual], bounds).clip(0, self.items)
        return cumulative, np.r_[0, cumulative][np.arange(_WEEKS)[:, None] * self.items + firsts]

    @cached_property
    def _companions(self) -> Ints:
        """What goes with each item: the next in its niche."""
        order = self._niches[2]
        return np.roll(order, -1)[np.argsort(order)]

    @cached_property
    def _conversions(self) -> Floats:
        """Some items are bought by many who view them, and others are only looked at."""
        return 1 / (1 + np.exp(self._rng(7).normal(2, 1.3, self.items)))
