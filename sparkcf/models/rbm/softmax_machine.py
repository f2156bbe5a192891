"""The machine on events: one softmax over the catalogue, drawn as often as the user has items, beside the same labels.

The visible biases are the log of the popularity p. A user's n items x drive the hidden units by (x - n p) W / sqrt(n).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import dense_rows, pattern
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.models.predictor import Predictor, extended, paired_dots
from sparkcf.models.rbm.cases import Cases
from sparkcf.models.rbm.machine import Weights
from sparkcf.models.rbm.newcomers import Newcomers
from sparkcf.models.rbm.units import LabelUnits

_NORMALISING_ITEMS = 2000


def popularity_of(counts: Floats) -> Floats:
    return ((counts + 0.1) / (counts + 0.1).sum()).astype(np.float32)


@stored("rbm.softmax", "weights popularity labels newcomers")
@dataclass(frozen=True)
class SoftmaxRbm(Predictor):
    """A user's state is the hidden units' centred means, and then the log of their draws over the softmax's sum.

    A prediction is the chance that the item is among those draws.
    """

    weights: Weights  # whose `rating` is (items, hidden)
    popularity: Floats
    labels: LabelUnits
    newcomers: Newcomers | None = None

    def drive(self, cases: Cases) -> Floats:
        counts = cases.counts.astype(np.float32)[:, None]
        seen = pattern(cases.ratings) @ self.weights.rating - counts * self._usual_row
        drive = seen / np.sqrt(np.maximum(counts, 1)) + self.weights.hidden
        for part in chunks(len(cases), 4096):
            drive[part] += self.labels.centred(dense_rows(cases.labels, part))[0] @ self.weights.label
        return drive

    def states(self, users: Users) -> Floats:
        drive = self.drive(Cases.of(users))
        new = users.counts == 0
        if self.newcomers:
            drive[new] = self.newcomers.states(self.labels, users.labels[new])
        return self._states(drive, np.maximum(users.counts, 1))

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        logits = paired_dots(users.state[:, :-1], rows, self.weights.rating, items) + users.state[rows, -1]
        return -np.expm1(-self.popularity[items] * np.exp(np.minimum(logits, 60)))

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        logits = users.state[:, :-1] @ self.weights.rating[items].T + users.state[:, -1:]
        return -np.expm1(-self.popularity[items] * np.exp(np.minimum(logits, 60)))

    def with_items(self, items: Items) -> Predictor:
        return self._with_unseen(slice(None), len(items))

    def average_item(self) -> Predictor:
        return self._with_unseen(slice(0), 1)

    def average_state(self) -> Floats | None:
        if not (self.newcomers and len(self.labels)):
            return None
        return self._states(self.newcomers.average_state()[None], np.ones(1))[0]

    def item_vectors(self) -> Floats:
        return self.weights.rating

    def _with_unseen(self, kept: slice, count: int) -> Predictor:
        """Returns the machine with unseen items added, whose popularity is too small to move the softmax's sum."""
        weights = self.weights._replace(rating=extended(self.weights.rating[kept], count))
        popularity = extended(self.popularity[kept], np.full(count, 0.1 * self.popularity.min()))
        return replace(self, weights=weights, popularity=popularity)

    def _states(self, drive: Floats, draws: Floats) -> Floats:
        means = expit(drive) - np.float32(0.5)
        rows, shares = self._normalisers
        sums = np.empty(len(means))
        for part in chunks(len(means), 512):
            sums[part] = np.exp(np.minimum(means[part] @ rows.T, 60)) @ shares
        return np.column_stack([means, np.log(draws / sums)]).astype(np.float32)

    @cached_property
    def _usual_row(self) -> Floats:
        return self.popularity @ self.weights.rating

    @cached_property
    def _normalisers(self) -> tuple[Floats, Floats]:
        """Returns the rows and shares in the softmax's sum: of all of a small catalogue, or of a sample."""
        if len(self.popularity) <= _NORMALISING_ITEMS:
            return self.weights.rating, self.popularity
        summed = np.cumsum(self.popularity, dtype=np.float64)
        drawn = np.searchsorted(summed, (np.arange(_NORMALISING_ITEMS) + 0.5) / _NORMALISING_ITEMS * summed[-1])
        return self.weights.rating[drawn], np.full(_NORMALISING_ITEMS, 1 / _NORMALISING_ITEMS, np.float32)
