"""The columns that tell how long ago things happened: an item's launch, a user's last visit, and their repeats."""

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.clock import Clock
from sparkcf.core.interactions import Interactions
from sparkcf.models.statistics.trends import Trend
from sparkcf.ranking.candidates import Candidates

_SHORTEST_AGE = np.float32(1e-3)  # of the log's span. It is added to an age before its log is taken.
_FEWEST_REPEATS = np.float32(0.03)


def launch_columns(item_ages: Floats, history: Interactions, clock: Clock, candidates: Candidates) -> list[Floats]:
    """Returns each candidate's age, the user's absence, and whether the item came during it.

    A user has had the chance to choose an older item, and has passed it by.
    """
    absences = np.ones(len(history), np.float32)
    is_active = history.counts > 0
    if history.times is not None:
        absences[is_active] = clock.ages(np.fmax.reduceat(history.times, history.indptr[:-1][is_active]))
    age = _log_age(item_ages[candidates.items])
    absence = np.broadcast_to(_log_age(absences)[:, None], age.shape)
    return [age, absence, np.tanh(2 * (absence - age))]


def repeat_columns(trend: Trend, history: Interactions, clock: Clock, candidates: Candidates) -> list[Floats]:
    """Returns how often the user had each candidate, how often others come back to it, and whether it is due."""
    assert trend.repeats is not None
    starts = np.flatnonzero(history.opens_pair)
    counts = np.diff(starts, append=len(history.items))
    of_pairs = [np.ones(len(starts)), np.log(counts)]
    if trend.ages is not None:
        of_pairs += _intervals(history, starts, counts, clock)
    cells = candidates.cells(history.rows[starts], history.items[starts])[:, None]
    was_had, *others = candidates.summed(cells, np.ones(cells.shape), np.column_stack(of_pairs)).transpose(1, 0, 2)
    by_everyone = np.log(trend.repeats[candidates.items] + _FEWEST_REPEATS)
    return [was_had, *others, by_everyone, by_everyone * was_had]


def _intervals(history: Interactions, starts: Ints, counts: Ints, clock: Clock) -> list[Floats]:
    """Returns the logs of each pair's latest age, first age and usual interval, and how overdue it is."""
    ages = np.ones(len(history.items), np.float32) if history.times is None else clock.ages(history.times)
    latest = np.minimum.reduceat(ages, starts)
    first = np.maximum.reduceat(ages, starts)
    interval = _log_age((first - latest) / np.maximum(counts - 1, 1))
    overdue = np.where(counts > 1, _log_age(latest) - interval, 0)
    return [_log_age(latest), _log_age(first), interval, overdue, np.abs(overdue)]


def _log_age(ages: Floats) -> Floats:
    return np.log1p(ages / _SHORTEST_AGE)
