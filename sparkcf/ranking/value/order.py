"""An order by value: each score is multiplied by the pair's expected value, raised to a power."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Ints
from sparkcf.core.goal import Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.stored import stored
from sparkcf.ranking.request import Lists
from sparkcf.ranking.rules.rules import Ranking, Rules, boosted
from sparkcf.ranking.top_k import best_per_row
from sparkcf.ranking.value.item_values import ItemValues, valued_events

REORDERED_ITEMS = 1000  # of those that the rules admit; further down, a score is too rough to be worth multiplying


@stored("value_order.trade_off", "column power users value_gain hits_gain")
class TradeOff(NamedTuple):
    """The power, and what it did to the held-out users' top 10. It is also the manifest's `value`."""

    column: str | None  # that held the values
    power: float  # 0 leaves the order as it is, and 1 orders by the expected value
    users: int = 0  # none, if too few were held out to choose the power
    value_gain: float | None = None  # as shares of what the plain order had
    hits_gain: float | None = None


@stored("value_order", "values trade_off")
@dataclass(frozen=True)
class ValueOrder:
    values: ItemValues
    trade_off: TradeOff

    def with_items(self, count: int) -> "ValueOrder":
        return replace(self, values=self.values.with_items(count))

    def reordered(
        self, rankings: Iterable[tuple[slice, Ranking]], history: Interactions, goal: Goal
    ) -> Iterator[tuple[slice, Ranking]]:
        """Yields each block of the users who have this history, with its order by value."""
        for part, ranking in rankings:
            yield part, partial(self._best, ranking, valued_events(history[part], goal))

    def _best(self, ranking: Ranking, events: Interactions, rows: Ints, rules: Rules, count: int) -> Lists:
        lists = ranking(rows, rules, max(count, REORDERED_ITEMS))
        factors = self.values.expected(events[rows], lists.rows, lists.items) ** self.trade_off.power

        # The further items share one factor that keeps them last, so a short list is the start of a long one.
        is_further = lists.ranks > REORDERED_ITEMS
        if is_further.any():
            least = np.full(len(rows), np.inf)
            np.minimum.at(least, lists.rows[~is_further], factors[~is_further])
            factors[is_further] = least[lists.rows[is_further]]
        return best_per_row(lists.rows, lists.items, boosted(lists.scores, factors), count)
