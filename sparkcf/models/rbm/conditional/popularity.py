"""The part of an item's bias that is counted: its popularity, and how that stood in each period.

With it in the softmax, the weights learn who takes an item, and do not mistake a season for a taste.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.models.rbm.conditional.machine import PRIOR_COUNT

# A period's count is drawn towards what the item's share of the whole log would give it.
_PRIOR_SHARE = 0.3
_PRIOR_CASES = 0.5


@dataclass(frozen=True)
class Popularity:
    counts: Floats  # of users, for every item
    by_period: Floats  # (periods, head): of cases. A log with no dates has one period.

    @property
    def latest(self) -> Floats:
        """Returns the biases of every item now."""
        biases = np.log(self.counts + PRIOR_COUNT).astype(np.float32)
        biases[: self.by_period.shape[1]] = self._logits(0, np.arange(self.by_period.shape[1]), 0)
        return biases

    def logits(self, items: Ints) -> Floats:
        """Returns these items' biases in each period, as (periods, items)."""
        return self._logits(np.arange(len(self.by_period))[:, None], items, 0)

    def logits_without(self, periods: Ints, items: Ints) -> Floats:
        """Returns the biases of cases, each left out of its period. A rare item's count would explain its case away."""
        return self._logits(periods, items, 1)

    def _logits(self, periods: Ints | int, items: Ints, own: int) -> Floats:
        shares, totals = self._margins
        counted = np.maximum(self.by_period[periods, items] - own, 0)
        expected = shares[periods] * np.maximum(totals[items] - own, 0)
        season = (counted + _PRIOR_SHARE * expected + _PRIOR_CASES) / ((1 + _PRIOR_SHARE) * expected + _PRIOR_CASES)
        return np.log((self.counts[items] + PRIOR_COUNT) * season).astype(np.float32)

    @cached_property
    def _margins(self) -> tuple[Floats, Floats]:
        """Returns each period's share of the cases, and each item's total."""
        return self.by_period.sum(1) / max(self.by_period.sum(), 1), self.by_period.sum(0)
