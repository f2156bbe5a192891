"""The candidates that a table of users and items adds to the first stage's."""

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Bools, Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.users import FeatureValues
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.top_k import best_per_row, ranks_within

MOST_ADDED = 100  # for each user


def with_given_pairs(
    retrieved: Candidates, values: FeatureValues, seen: Interactions, is_eligible: Bools
) -> Candidates:
    """Returns the candidates in more slots, with the unseen and eligible items for which each user has a value."""
    keys = _by_priority(list(values.of_pairs.values()))
    given_rows, given_items = np.divmod(keys, retrieved.item_count)
    is_retrieved = retrieved.slots_of(given_rows, given_items) < retrieved.slots
    wanted = np.flatnonzero(is_eligible[given_items] & ~is_retrieved & ~np.isin(keys, seen.keys))
    added = wanted[ranks_within(given_rows[wanted]) <= MOST_ADDED]

    rows = np.r_[np.nonzero(retrieved.filled)[0], given_rows[added]]
    items = np.r_[retrieved.items[retrieved.filled], given_items[added]]
    slots = retrieved.slots + MOST_ADDED
    lists = best_per_row(rows, items, np.zeros(len(rows), np.float32), slots)
    return Candidates.of(lists, len(retrieved.items), retrieved.item_count, slots)


def _by_priority(features: list[Interactions]) -> Ints:
    """Returns the keys of the distinct pairs, user by user.

    A pair holds until it is blanked, so old ones pile up. The newest rows come first, and then the largest values.
    """
    if not features:
        return np.zeros(0, np.int64)
    columns = [(pairs.keys, -pairs.ratings, -pairs.arrays["times"], pairs.rows) for pairs in features]
    keys, *priorities = map(np.concatenate, zip(*columns))
    return pd.unique(keys[np.lexsort((keys, *priorities))])
