"""What the machine is conditioned on: decayed sums of the rows of a history's items."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.goal import Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sorting import order_by_time
from sparkcf.core.stored import stored

# Each sum's weights fall by one of these with every later basket.
_DECAYS = (0, 0.6, 0.9, 0.99)
_LABEL_DECAY = 0.6
LONGEST = 2000  # an event further back than this many others weighs nothing that could be measured
_LEAST_WEIGHT = 1e-4
_MOST_KINDS = 4
# Added to a sum's squared length. A label's is larger, so that its sum shows how long ago such an event was.
_SOFTENING = np.array([0.1] * len(_DECAYS) + [3] * _MOST_KINDS, np.float32)


class Ordered(NamedTuple):
    """Each user's latest events, oldest first."""

    entries: Ints  # their places in the history
    rows: Ints
    steps: Ints  # how many of the user's baskets came before. A basket is the events of one time.

    @classmethod
    def of(cls, history: Interactions) -> "Ordered":
        rows = history.rows
        count = len(history.items)
        times = np.zeros(count) if history.times is None else np.nan_to_num(history.times, nan=-np.inf)
        entries = order_by_time(rows, times)
        entries = entries[np.arange(count) >= history.indptr[1:][rows] - LONGEST]
        rows = rows[entries]
        times = times[entries]
        opens_user = np.diff(rows, prepend=-1) != 0
        baskets = np.cumsum(times != np.roll(times, 1))
        first_baskets = np.maximum.accumulate(np.where(opens_user, baskets, 0))
        return cls(entries, rows, (baskets - first_baskets).astype(np.int16))

    @property
    def lags(self) -> Ints:
        """Returns how many of the user's baskets came after each event."""
        counts = np.bincount(self.rows)
        return np.repeat(self.steps[np.cumsum(counts) - 1], counts) - self.steps


@stored("rbm.context", "kinds large_amount")
@dataclass(frozen=True)
class Context:
    """Four sums of all the events, and one more for each label of an event: a kind, or a large amount."""

    kinds: list[int] = field(default_factory=list)
    large_amount: float | None = None

    @classmethod
    def of(cls, goal: Goal) -> "Context":
        """Returns the context for a log's kinds. The commonest needs no sum, since it is what the others leave."""
        by_count = np.argsort(-np.array(goal.counts), kind="stable")
        return cls(sorted(by_count[1:_MOST_KINDS].tolist()), goal.usual_amount)

    def __len__(self) -> int:
        amounts = 0 if self.large_amount is None else 1
        return len(_DECAYS) + len(self.kinds) + amounts

    def members(self, history: Interactions) -> Ints:
        """Returns a byte for each event, with a bit for each sum that the event is in."""
        known = history.having(["ratings", "kinds", "amounts"]).arrays
        labels = [known["kinds"] == kind for kind in self.kinds]
        if self.large_amount is not None:
            labels.append(known["amounts"] > self.large_amount)
        bits = np.full(len(history.items), 2 ** len(_DECAYS) - 1, np.uint8)
        for number, has_label in enumerate(labels, len(_DECAYS)):
            bits |= has_label.astype(np.uint8) << number
        return bits

    def decayed(self, lags: Ints) -> Floats:
        """Returns what is left of each sum after so many baskets, as (sums, lags)."""
        return _POWERS[: len(self)].take(lags, 1)

    def weights(self, members: Ints, lags: Ints) -> Floats:
        """Returns each event's weight in each sum, as (sums, events)."""
        return self.decayed(lags) * ((members >> np.arange(len(self), dtype=np.uint8)[:, None]) & 1)


def lengths(sums: Floats) -> Floats:
    """Returns the softened lengths that the sums are divided by, for (cases, sums, rank)."""
    return np.sqrt(np.einsum("csr,csr->cs", sums, sums) + _SOFTENING[: sums.shape[1]])[:, :, None]


_POWERS = np.array([*_DECAYS, *[_LABEL_DECAY] * _MOST_KINDS])[:, None] ** np.arange(2 * LONGEST + 2)
_POWERS = np.where(_POWERS < _LEAST_WEIGHT, 0, _POWERS).astype(np.float32)
