"""Refusing a rating that may be none: a stray such as 55, or a marker such as -1 for "seen, but not rated"."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from sparkcf.core.scale import MOST_LEVELS
from sparkcf.dataset.cleaning.ratings import RatingSchema
from sparkcf.dataset.cleaning.strays import FEWEST_LEVELS, are_evenly_spaced, stray_ratings
from sparkcf.errors import InputError

_FREQUENT = 0.01
_HIGH_MARKERS = (99, 255, 999, 9999)


def require_one_scale(ends: pd.Series, ratings: int, unmerged: Collection[float], schema: RatingSchema) -> None:
    """Refuses ratings that stand apart from the scale of the others.

    `ends` counts the lowest and highest ratings, and `unmerged` has the first few distinct ones that the table holds.
    """
    if schema.unrated == []:
        return
    odd = stray_ratings(ends, ratings)
    odd += _markers(ends[~ends.index.isin(odd)], ratings, is_declared=bool(schema.unrated))
    if not odd:
        return
    is_odd = ends.index.isin(odd)
    low, high = ends.index[~is_odd][[0, -1]]
    if 0 < len(unmerged) <= MOST_LEVELS:  # the mean of a stray and a repeat is in no row of the table
        odd = [each for each in unmerged if not low <= np.float32(each) <= high]
        spelt = [f"{each:.15g}" for each in sorted(odd)]
    else:
        spelt = [np.format_float_positional(np.float32(each), trim="-") for each in sorted(odd)]
    declared = ",".join([*(schema.unrated or ()), *spelt])
    if_true = "if they are true ratings" + (", with the unrated rows given as --events" if schema.unrated else "")
    raise InputError(
        f"{ends[is_odd].sum():,.0f} of the {ratings:,} ratings in {schema.table} are {' or '.join(spelt)}, which "
        f'stands apart from the scale of {low:g} to {high:g}. Mend those rows, or take them for "seen, but not rated": '
        f"--set ratings.unrated={declared} (or 'ratings.unrated=[]', {if_true})."
    )


def _markers(ends: pd.Series, ratings: int, is_declared: bool) -> list[float]:
    """Returns the frequent ratings that stand apart at either end. Once one is declared, a near 0 or -1 is real."""
    levels, counts = ends.index.to_numpy(float), ends.to_numpy()
    if len(levels) <= FEWEST_LEVELS:
        return []
    gaps = np.diff(levels)
    is_frequent = counts >= max(_FREQUENT * ratings, 3)
    low, high = levels[0], levels[-1]
    is_apart = gaps[0] > 1.5 * np.median(gaps[1:]) and gaps[0] >= 1
    is_negative = low < 0 <= levels[1] and (is_apart or low == -1)
    is_heap = counts[0] > ratings / 4 and (is_apart or counts[0] > 5 * counts[1])
    is_zero = low == 0 and (is_heap or (is_apart and are_evenly_spaced(levels[1:])))
    is_far_below = gaps[0] > high - levels[1] and (low < 0 or are_evenly_spaced(levels[1:]))
    is_far_above = gaps[-1] > levels[-2] - low and (high in _HIGH_MARKERS or are_evenly_spaced(levels[:-1]))
    markers = []
    if is_frequent[0] and (is_far_below or ((is_negative or is_zero) and not is_declared)):
        markers.append(low)
    if is_frequent[-1] and is_far_above:
        markers.append(high)
    return markers
