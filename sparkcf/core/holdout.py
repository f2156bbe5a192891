"""Which rows are held out for validation, and which of those a model is judged on."""

from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse


class RatedPairs(NamedTuple):
    rows: Ints
    columns: Ints
    ratings: Floats


def random_pairs(user_hashes: Ints, item_hashes: Ints, share: float, seed: int) -> Bools:
    """By a hash of (user, item, seed), so a pair stays on its side from night to night. SplitMix64 does the mixing."""
    mixed = user_hashes + item_hashes * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed * 0xD1B54A32D192ED03 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed < np.uint64(share * 2**64)


def judged_pairs(ratings: Sparse, held_out: Bools, trained_columns: Bools) -> RatedPairs:
    """The held-out ratings whose row and column both have training ratings. Newcomers follow a rule of their own."""
    entries = np.flatnonzero(held_out)
    rows, columns = np.searchsorted(ratings.indptr, entries, "right") - 1, ratings.indices[entries]
    trained_rows = np.diff(ratings.indptr) > np.bincount(rows, minlength=ratings.shape[0])
    judged = trained_rows[rows] & trained_columns[columns]
    return RatedPairs(rows[judged], columns[judged], ratings.data[entries[judged]])
