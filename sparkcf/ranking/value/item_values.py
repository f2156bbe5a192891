"""What an event with each item is worth, beside the same user's other events.

An event's value is taken for its user's scale times its item's value. A plain mean would make an item look valuable
because a few wholesalers buy it by the crate, though it brings no more than another from the shopper at hand.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.goal import Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.stored import stored
from sparkcf.models.predictor import extended
from sparkcf.ranking.rules.rules import ItemSets

_PRIOR_EVENTS = 5  # a user's scale starts from so many events of the usual size
# An event counts for at most this many times its item's value, so that one freak order makes no item precious.
_LARGEST_MULTIPLE = 5
_LEAST_VALUE = 0.01  # what brings nothing, or loses money, sinks but keeps its order


class ValueSums(NamedTuple):
    """Sums over events, whose values are divided by their users' scales."""

    counts: Floats  # per item
    sums: Floats  # per item
    magnitudes: float


@stored("item_values", "means overall usual_size")
@dataclass(frozen=True)
class ItemValues:
    """The values are relative: the average event's is about 1, whatever the currency."""

    means: Floats  # per item
    overall: float  # the mean over all events, which an item with none has
    usual_size: float  # of an event, in money

    @classmethod
    def alike(cls, item_count: int, usual_size: float) -> "ItemValues":
        return cls(np.ones(item_count, np.float32), 1.0, usual_size)

    def with_items(self, count: int) -> "ItemValues":
        return replace(self, means=extended(self.means, np.full(count, self.overall, np.float32)))

    def user_scales(self, events: Interactions) -> Floats:
        """Returns the money that each user brings for an item whose value is 1. Every event must have a value."""
        rows = events.rows
        brought = np.bincount(rows, np.abs(values_of(events)), len(events))
        expected = np.bincount(rows, np.abs(self.means[events.items]), len(events))
        return (brought + _PRIOR_EVENTS * self.usual_size) / (expected + _PRIOR_EVENTS)

    def sums(self, events: Interactions) -> ValueSums:
        relative = self._relative_values(events)
        counts = np.bincount(events.items, minlength=len(self.means))
        sums = np.bincount(events.items, relative, len(self.means))
        return ValueSums(counts, sums, float(np.abs(relative).sum()))

    def refitted(self, totals: ValueSums) -> "ItemValues":
        """Returns the means of these sums, to each of which one average event is added."""
        events = totals.counts.sum()
        sums = totals.sums / (totals.magnitudes / events)
        overall = float(sums.sum() / events)
        means = (sums + overall) / (totals.counts + 1)
        return replace(self, means=means.astype(np.float32), overall=overall)

    def expected(self, events: Interactions, rows: Ints, items: Ints) -> Floats:
        """Returns each pair's positive value: the mean of the user's own events with the item, and the item's value."""
        own_sums = pair_sums(events, self._relative_values(events), rows, items)
        own_counts = pair_sums(events, np.ones(len(events.items)), rows, items)
        return np.maximum((own_sums + self.means[items]) / (own_counts + 1), _LEAST_VALUE)

    def _relative_values(self, events: Interactions) -> Floats:
        relative = values_of(events) / self.user_scales(events)[events.rows]
        limits = _LARGEST_MULTIPLE * np.maximum(np.abs(self.means[events.items]), 1)
        return np.clip(relative, -limits, limits)


def valued_events(history: Interactions, goal: Goal) -> Interactions:
    """Returns the events that reach the goal and have a value. A price on a view is no money made."""
    return history.kept(goal.reached(history) & ~np.isnan(values_of(history)))


def values_of(events: Interactions) -> Floats:
    """Returns each event's value, or NaN if it has none."""
    return events.having(["ratings", "values"]).arrays["values"].astype(np.float64)


def pair_sums(events: Interactions, numbers: Floats, rows: Ints, items: Ints) -> Floats:
    """Returns for each of the pairs the sum over its events of `numbers`, of which there is one per event."""
    sums = np.add.reduceat(numbers, np.flatnonzero(events.opens_pair))
    return ItemSets.per_query(events.distinct().matrix(sums)).values(rows, items)
