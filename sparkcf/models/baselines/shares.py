"""`popularity` and `trending` on events: the same affinity for everyone."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.predictor import Fit, Predictor, extended
from sparkcf.models.statistics.trends import fit_trends
from sparkcf.models.validation import validate_lists


@stored("shares", "shares")
@dataclass(frozen=True)
class ItemShares(Predictor):
    shares: Floats  # of the leading item's count

    def states(self, users: Users) -> Floats:
        return np.zeros((len(users), 1), np.float32)

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        return self.shares[items]

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        return np.tile(self.shares[items], (len(users), 1))

    def with_items(self, items: Items) -> Predictor:
        return ItemShares(extended(self.shares, len(items)))

    def average_item(self) -> Predictor:
        return ItemShares(np.zeros(1, np.float32))


def fit_popularity(dataset: Dataset, *_: object) -> Fit[None]:
    return _fit(dataset, dataset.totals.counts, dataset.totals.training_counts)


def fit_trending_among_peers(dataset: Dataset, *_: object) -> Fit[None]:
    trends = fit_trends(dataset)
    return _fit(dataset, trends.served.current, trends.past.current)


def _fit(dataset: Dataset, served: Floats, past: Floats) -> Fit[None]:
    final = ItemShares((served / served.max()).astype(np.float32))
    validated = ItemShares((past / past.max()).astype(np.float32))
    return Fit(final, validated, validate_lists(dataset, [validated])[0])
