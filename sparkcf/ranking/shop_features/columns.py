"""The columns that the shop's features give the reranker."""

from dataclasses import dataclass, field

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.interactions import Interactions
from sparkcf.core.stored import stored
from sparkcf.core.users import FeatureValues
from sparkcf.dataset.shop_features.feature import PAIR, Feature
from sparkcf.ranking.candidates import Candidates


@stored("features", "features dropped recent_levels")
@dataclass(frozen=True)
class ShopFeatures:
    """The features that a reranker learnt from. It holds nothing about any user."""

    features: list[Feature] = field(default_factory=list)  # scoring needs them all, whichever were dropped tonight
    dropped: list[str] = field(default_factory=list)
    recent_levels: dict[str, Floats] = field(default_factory=dict)  # per item, when the log ended

    @property
    def has_pairs(self) -> bool:
        return any(feature.kind == PAIR for feature in self.features)

    def columns(self, values: FeatureValues, candidates: Candidates) -> dict[str, Floats]:
        """Returns (queries, columns, slots) by feature: the value, whether there is one, and perhaps its change.

        A user's feature is the same in every slot, so it can matter only through the hidden units.
        """
        blocks = {}
        for feature in self.features:
            if feature.name in self.dropped:
                continue
            current = _current(feature.name, values, candidates)
            columns = [current, ~np.isnan(current)]
            if feature.changes:
                changes = values.changes.get(feature.name)
                columns.append(np.zeros_like(current) if changes is None else changes[candidates.items])
            blocks[feature.name] = np.nan_to_num(np.stack(columns, 1))
        return blocks


NO_SHOP_FEATURES = ShopFeatures()


def _current(name: str, values: FeatureValues, candidates: Candidates) -> Floats:
    """Returns the feature's value in each slot, or NaN."""
    if name in values.of_items:
        return values.of_items[name][candidates.items]
    if name in values.of_users:
        return np.broadcast_to(values.of_users[name][:, None], candidates.items.shape)
    if name in values.of_pairs:
        return _of_pairs(values.of_pairs[name], candidates)
    return np.full(candidates.items.shape, np.nan, np.float32)


def _of_pairs(pairs: Interactions, candidates: Candidates) -> Floats:
    rows, items = candidates.pairs()
    wanted = rows * np.int64(pairs.item_count) + items
    keys = np.r_[pairs.keys, np.iinfo(np.int64).max]  # so that every search ends at an entry
    places = np.searchsorted(keys, wanted)
    found = np.where(keys[places] == wanted, np.r_[pairs.ratings, np.nan][places], np.nan)
    return found.astype(np.float32).reshape(candidates.items.shape)
