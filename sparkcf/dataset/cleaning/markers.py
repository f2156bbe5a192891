"""Noticing a rating that is no rating, such as -1 for "seen, but not rated"."""

import logging

import numpy as np
import pandas as pd

from sparkcf.errors import InputError

log = logging.getLogger(__name__)

_FEWEST_OTHER_LEVELS = 4  # among fewer, such as -1, 1 and 2, a gap is the scale's own
_FREQUENT = 0.01


def check_for_marker(ends: pd.Series, ratings: int, table: str) -> None:
    """From the counts of the lowest and highest ratings. Only where it cannot well be a rating is it refused."""
    levels, counts = ends.index.to_numpy(float), ends.to_numpy()
    if len(levels) <= _FEWEST_OTHER_LEVELS:
        return
    gaps, is_frequent = np.diff(levels), counts >= max(_FREQUENT * ratings, 3)
    low, high = levels[0], levels[-1]
    low_apart = gaps[0] > 1.5 * np.median(gaps[1:]) and gaps[0] >= 1
    if is_frequent[0] and low < 0 <= levels[1] and (low_apart or low == -1):
        place, certain = 0, low_apart
    elif is_frequent[0] and low == 0 and (low_apart or counts[0] > max(5 * counts[1], ratings / 4)):
        place, certain = 0, not low_apart or counts[0] > ratings / 4
    elif is_frequent[0] and gaps[0] > high - levels[1]:
        place, certain = 0, low < 0
    elif is_frequent[-1] and gaps[-1] > levels[-2] - low:
        place, certain = -1, high in (99, 255, 999, 9999)
    else:
        return
    message = (
        f"{counts[place]:,.0f} of the {ratings:,} ratings in {table} are {levels[place]:g}, which stands apart from "
        f'the scale. If it means "seen, but not rated": --set ratings.unrated={levels[place]:g} '
        "(or 'ratings.unrated=[]', if it is a true rating)."
    )
    if certain:
        raise InputError(message)
    log.warning(message)
