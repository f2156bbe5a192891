"""The few ratings that are not on the scale of the others, such as a 55 among 1 to 5."""

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.scale import EXTREMES

FEWEST_LEVELS = 4  # among fewer, such as -1, 1 and 2, a gap is the scale's own
_ENOUGH_RATINGS = 20  # to show where a scale ends


def stray_ratings(ends: pd.Series, ratings: int) -> list[float]:
    """Returns the strays among the `extremes` of so many ratings."""
    values, counts = ends.index.to_numpy(float), ends.to_numpy()
    share = 0.01 if len(values) > FEWEST_LEVELS else 0.001
    few = max(min(5, ratings // 20), int(share * ratings))
    is_stray = _are_far(values, counts, few)
    if len(values) < 2 * EXTREMES:
        is_stray |= _are_off_the_levels(values, counts, few)
    return values[is_stray].tolist()


def are_evenly_spaced(levels: Floats) -> bool:
    steps = np.diff(levels)
    return len(levels) >= FEWEST_LEVELS and bool(np.allclose(steps, steps[0], rtol=1e-3))


def _are_far(values: Floats, counts: Ints, few: int) -> Bools:
    """Says which values the usual range cannot reach. It starts without a `few` ratings at each end, and grows."""
    deepest = EXTREMES - _ENOUGH_RATINGS
    below = int(np.searchsorted(np.cumsum(counts), few, "right"))
    above = int(np.searchsorted(np.cumsum(counts[::-1]), few, "right"))
    low, high = values[min(below, deepest)], values[-1 - min(above, deepest)]
    if low >= high:
        return np.zeros(len(values), bool)
    while True:
        usual = (values >= low) & (values <= high)
        lowest = high - _reach(high - values[usual], counts[usual])
        highest = low + _reach(values[usual][::-1] - low, counts[usual][::-1])
        near = (values >= lowest) & (values <= highest)
        if (near == usual).all():
            return ~usual
        low, high = values[near][0], values[near][-1]


def _reach(distances: Floats, counts: Ints) -> float:
    """Returns how far the next rating may lie, given the usual ones' falling distances from their other end.

    It is twice the range, or more if the last ratings thin out. Whatever the exponent of a power law, its largest value
    passes the cube below in about one sample of 500.
    """
    depth = min(_ENOUGH_RATINGS, counts.sum() // 4)
    width = distances[0]
    inner = distances[np.searchsorted(np.cumsum(counts), depth)]
    if not inner:  # nearly all the ratings are one value, which shows no tail
        return 2 * width
    return width * max(2, (width / inner) ** 3)


def _are_off_the_levels(values: Floats, counts: Ints, few: int) -> Bools:
    """Says which values lie past a scale such as 1 to 5, where a long tail would have the next level too."""
    levels = values[(counts > few) & (counts >= _ENOUGH_RATINGS)]
    if not are_evenly_spaced(levels):
        return np.zeros(len(values), bool)
    steps = np.round((values - levels[0]) / (levels[1] - levels[0]), 3)
    is_low_level = (steps % 1 == 0) & (values >= 0)  # such as a rare 1, where nobody gave a 2
    below = (steps < 0) & ~is_low_level
    above = steps > len(levels) - 1
    starts = -1 not in steps and counts[below].sum() <= few
    ends = len(levels) not in steps and counts[above].sum() <= few
    return (below & starts) | (above & ends)
