"""What the machine is conditioned on: decayed sums of the rows of a history's items."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.goal import Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.stored import stored

# Per basket. An event further back than `LONGEST` others weighs nothing that could be measured.
_DECAYS, _LABEL_DECAY, LONGEST = (0, 0.6, 0.9, 0.99), 0.6, 2000
_LEAST_WEIGHT, _MOST_KINDS = 1e-4, 4
# Added to a sum's squared length. A label's is larger, so that its sum shows how long ago such an event was.
_SOFTENING = np.array([0.1] * len(_DECAYS) + [3] * _MOST_KINDS, np.float32)


class Ordered(NamedTuple):
    """Each user's latest events, oldest first."""

    entries: Ints  # their places in the history
    rows: Ints
    steps: Ints  # how many of the user's baskets came before. A basket is the events of one time.

    @classmethod
    def of(cls, history: Interactions) -> "Ordered":
        rows, count = history.rows, len(history.items)
        times = np.zeros(count) if history.times is None else np.nan_to_num(history.times, nan=-np.inf)
        moments = rows.astype(np.complex128)  # these sort by both parts, five times sooner than `lexsort` would
        moments.imag = times
        entries = np.argsort(moments, kind="stable")
        entries = entries[np.arange(count) >= history.indptr[1:][rows] - LONGEST]
        rows, times = rows[entries], times[entries]
        opens_user = np.diff(rows, prepend=-1) != 0
        baskets = np.cumsum(times != np.roll(times, 1))
        return cls(entries, rows, (baskets - np.maximum.accumulate(baskets * opens_user)).astype(np.int16))

    @property
    def lags(self) -> Ints:
        """How many baskets came after."""
        return self.steps[np.searchsorted(self.rows, self.rows, "right") - 1] - self.steps


@stored("rbm.context", "kinds large_amount")
@dataclass(frozen=True)
class Context:
    """Four sums of all the events, and one more for each label of an event: a kind, or a large amount."""

    kinds: list[int] = field(default_factory=list)
    large_amount: float | None = None

    @classmethod
    def of(cls, goal: Goal) -> "Context":
        """The commonest kind needs no sum, since it is what the others leave."""
        by_count = np.argsort(-np.array(goal.counts), kind="stable")
        return cls(sorted(by_count[1:_MOST_KINDS].tolist()), goal.usual_amount)

    def __len__(self) -> int:
        return len(_DECAYS) + len(self.kinds) + (self.large_amount is not None)

    def members(self, history: Interactions) -> Ints:
        """Per event, a bit for each sum that it is in."""
        known = history.having(["ratings", "kinds", "amounts"]).arrays
        labels = [known["kinds"] == kind for kind in self.kinds]
        labels += [] if self.large_amount is None else [known["amounts"] > self.large_amount]
        bits = np.full(len(history.items), 2 ** len(_DECAYS) - 1, np.uint8)
        for number, has_label in enumerate(labels, len(_DECAYS)):
            bits |= has_label.astype(np.uint8) << number
        return bits

    def decayed(self, lags: Ints) -> Floats:
        """(sums, lags)."""
        return _POWERS[: len(self)].take(lags, 1)

    def weights(self, members: Ints, lags: Ints) -> Floats:
        """(sums, events)."""
        return self.decayed(lags) * ((members >> np.arange(len(self), dtype=np.uint8)[:, None]) & 1)


def lengths(sums: Floats) -> Floats:
    """What each of (cases, sums, rank) is divided by."""
    return np.sqrt(np.einsum("csr,csr->cs", sums, sums) + _SOFTENING[: sums.shape[1]])[:, :, None]


_POWERS = np.array([*_DECAYS, *[_LABEL_DECAY] * _MOST_KINDS])[:, None] ** np.arange(2 * LONGEST + 2)
_POWERS = np.where(_POWERS < _LEAST_WEIGHT, 0, _POWERS).astype(np.float32)
