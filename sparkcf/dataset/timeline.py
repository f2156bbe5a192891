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
# The reranker needs more examples than that, so where a period has few users it gets several periods.
_ENOUGH_EXAMPLES = 6000
_MOST_PERIODS = 4
_LONGEST_REACH = 0.15  # of the log's time. Where traffic has died down, a few more rows lie in another era.
_SAMPLED_USERS = 8000  # `last` and `random` hold out rows of only about so many: enough for the reranker
FEWEST_USERS = 50  # below this, held-out users cannot tell two rankers apart


class Timeline(NamedTuple):
    rows: TimeSketch
    first_times: TimeSketch  # of each user who reaches the goal
    last_goal_times: TimeSketch  # of each such user's last row that reaches it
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
            first_times=TimeSketch.of(first, reaches_goal),
            last_goal_times=TimeSketch.of(last, reaches_goal),
            returning_users=returning,
        )

    def merged(self, other: "Timeline") -> "Timeline":
        return Timeline(
            self.rows.merged(other.rows),
            self.first_times.merged(other.first_times),
            self.last_goal_times.merged(other.last_goal_times),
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
    if rule == "period":
        return _latest_period(timeline, clock, settings)
    if rule is None and clock.dated:
        period = _latest_period(timeline, clock, settings)
        if period.users >= FEWEST_USERS:  # or else the split is random
            return period
    # A power of two, so that the same users are held out from night to night.
    share = min(1.0, 2.0 ** math.ceil(math.log2(_SAMPLED_USERS / max(timeline.returning_users, 1))))
    if rule is None:
        rule = "last" if clock.ordered and not clock.dated else "random"
    return Holdout(rule, seed, math.inf, share, settings.repeats, int(share * timeline.returning_users))


def _latest_period(timeline: Timeline, clock: Clock, settings: DataSettings) -> Holdout:
    """Returns the shortest period that has enough users with rows both before it and in it, or several of them."""
    rows = timeline.rows.between(clock.earliest, clock.latest)

    def start_of(share: float) -> float:
        return min(rows.quantile(1 - share), float(rows.times[-2]))

    def users_across(cut: float) -> int:
        return int(timeline.first_times.up_to(cut) - timeline.last_goal_times.up_to(cut))

    for share in _PERIOD_SHARES:
        users = users_across(start_of(share))
        if users >= _ENOUGH_USERS:
            break
    earlier_rows = rows.up_to(clock.now - _LONGEST_REACH * clock.span)
    largest_share = min(_PERIOD_SHARES[-1], 1 - earlier_rows / rows.up_to(clock.latest))
    count = max(min(math.ceil(_ENOUGH_EXAMPLES / max(users, 1)), int(largest_share / share)), 1)
    shares = np.linspace(0, count * share, min(count, _MOST_PERIODS) + 1)[1:]
    since, *later_cuts = sorted({start_of(each) for each in shares})
    return Holdout("period", settings.seed, since, 1.0, settings.repeats, users_across(since), later_cuts)
