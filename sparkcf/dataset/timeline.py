"""When the rows happened, and from that, which of them stand for the future."""

import math
from typing import NamedTuple

import numpy as np

from sparkcf.core.clock import Clock, TimeSketch, damping
from sparkcf.core.goal import Goal
from sparkcf.core.holdout import Holdout
from sparkcf.core.setting_groups import DataSettings
from sparkcf.dataset.cleaning.rows import CleanRows
from sparkcf.errors import InputError

# A longer period reaches back to an unlike season, so it is the shortest that has enough users.
_PERIOD_SHARES = (0.01, 0.02, 0.03, 0.05, 0.1)
_ENOUGH_USERS = 350
_SAMPLED_USERS = 8000  # `last` and `random` hold out rows of only about so many: enough for the reranker
FEWEST_USERS = 50  # below this, held-out users cannot tell two rankers apart


class Timeline(NamedTuple):
    rows: TimeSketch
    arrivals: TimeSketch  # of the users who reach the goal: their first rows
    departures: TimeSketch  # and the last ones that reach it
    returning_users: int  # with more than one row

    @classmethod
    def of(cls, rows: CleanRows, goal: list[str]) -> "Timeline":
        history = rows.interactions
        counts = history.counts
        returning = int((counts > 1).sum())
        if history.times is None or not len(counts):
            nothing = TimeSketch.of(np.zeros(0), np.zeros(0))
            return cls(nothing, nothing, nothing, returning)
        times = history.times
        goal_times = times
        if goal:
            reached = Goal(list(rows.kinds), chosen=goal).reached(history)
            goal_times = np.where(reached, times, np.nan)
        starts = history.indptr[:-1]
        first = np.fmin.reduceat(times, starts)
        last = np.fmax.reduceat(goal_times, starts)
        reaches_goal = np.isfinite(last).astype(float)
        return cls(
            rows=TimeSketch.of(times, np.repeat(damping(counts), counts)),
            arrivals=TimeSketch.of(first, reaches_goal),
            departures=TimeSketch.of(last, reaches_goal),
            returning_users=returning,
        )

    def merged(self, other: "Timeline") -> "Timeline":
        return Timeline(
            self.rows.merged(other.rows),
            self.arrivals.merged(other.arrivals),
            self.departures.merged(other.departures),
            self.returning_users + other.returning_users,
        )


def choose_holdout(timeline: Timeline, clock: Clock, settings: DataSettings, table: str) -> Holdout:
    """Returns the rule that picks the rows which stand for the future."""
    rule = settings.holdout
    seed = settings.seed
    if rule in ("period", "last") and not clock.ordered:
        raise InputError(
            f'holdout is "{rule}", but {table} has no usable time column. Use --time-col, or holdout=random.'
        )
    if not settings.validation:
        return Holdout(seed=seed)
    if rule == "period" or (rule is None and clock.dated):
        since, users = _period(timeline, clock)
        if rule or users >= FEWEST_USERS:
            return Holdout("period", seed, since, 1.0, settings.repeats, users)
    # A power of two, so that the same users are held out from night to night.
    share = min(1.0, 2.0 ** math.ceil(math.log2(_SAMPLED_USERS / max(timeline.returning_users, 1))))
    if rule is None:
        rule = "last" if clock.ordered and not clock.dated else "random"
    return Holdout(rule, seed, math.inf, share, settings.repeats, int(share * timeline.returning_users))


def _period(timeline: Timeline, clock: Clock) -> tuple[float, int]:
    """Returns the start of the shortest period that has enough users with rows before and in it, and their number."""
    rows = timeline.rows.between(clock.earliest, clock.latest)
    for share in _PERIOD_SHARES:
        since = min(rows.quantile(1 - share), float(rows.times[-2]))
        users = int(timeline.arrivals.up_to(since) - timeline.departures.up_to(since))
        if users >= _ENOUGH_USERS:
            break
    return since, users
