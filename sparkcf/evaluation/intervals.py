"""95% intervals on the difference of two figures, from their counts and sums per group of users."""

from typing import TypedDict

import numpy as np
from scipy.special import stdtrit

from sparkcf.core.arrays import Floats
from sparkcf.core.metrics import Metric
from sparkcf.evaluation.metrics import USER_GROUPS

_RESAMPLES = 2000


class Interval(TypedDict):
    difference: float
    low: float
    high: float


def interval(metric: Metric, mine: Floats, theirs: Floats) -> Interval | None:
    """Returns a 95% interval, from a paired bootstrap over groups of users."""
    if not mine[0].any():
        return None
    weights = np.random.default_rng(0).multinomial(USER_GROUPS, np.full(USER_GROUPS, 1 / USER_GROUPS), _RESAMPLES).T
    with np.errstate(invalid="ignore"):
        low, high = np.nanquantile(metric.values(mine @ weights) - metric.values(theirs @ weights), [0.025, 0.975])
    difference = metric.values(mine.sum(1)) - metric.values(theirs.sum(1))
    return Interval(difference=float(difference), low=float(low), high=float(high))


def unpaired_interval(mine: Floats, theirs: Floats) -> Interval | None:
    """Returns a t interval on the difference of two means over different users.

    A small arm with no hit shows no variance, so each arm is given at least the pooled one.
    """
    arms = mine, theirs
    users = np.array([arm[0].sum() for arm in arms])
    means = np.array([arm[1].sum() for arm in arms]) / users
    freedom = np.array([np.count_nonzero(arm[0]) - 1 for arm in arms])
    if not freedom.all():
        return None
    squares = np.array([_squares_between_groups(arm, mean) for arm, mean in zip(arms, means)])
    variances = np.maximum(squares / freedom, squares.sum() / freedom.sum())
    margin = float(stdtrit(freedom.min(), 0.975) * np.sqrt((variances / users).sum()))
    difference = float(means[0] - means[1])
    return Interval(difference=difference, low=difference - margin, high=difference + margin)


def _squares_between_groups(sums: Floats, mean: float) -> float:
    """Groups are drawn by a hash, so these squares estimate the users' variance, as in an analysis of variance."""
    counts, totals = sums[:2, sums[0] > 0]
    return float((counts * (totals / counts - mean) ** 2).sum())
