"""How many users have seen each item, ever and lately, how old it is, and how often they come back to it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkcf.backends.sums import add
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.clock import Clock, damping
from sparkcf.core.goal import Goal
from sparkcf.core.holdout import Holdout
from sparkcf.core.interactions import Interactions
from sparkcf.core.stored import stored
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.predictor import extended

# Half-lives in the log's span; 0 counts every row alike.
_HALVINGS = (0, 6, 25, 100)
EVER, SEASON, RECENT, LATEST = range(4)
_PRIOR_USERS = 3  # an item with few users is taken to be repeated as often as any other


@stored("trend", "met reached ages repeats", met="seen")
@dataclass(frozen=True)
class Trend:
    """Decayed counts of users, each as (half-lives, items). A user counts once for an item, so a bot adds little."""

    seen: Floats
    reached: Floats | None  # only the rows that reach the goal, if the user chose one
    ages: Floats | None = None  # per item, of its first row, if lists are for the days after the log
    repeats: Floats | None = None  # per item, the mean log of how often a user had it, if lists may repeat items

    @property
    def current(self) -> Floats:
        """Returns what `trending` ranks by. It is positive, and older rows break its ties."""
        counts = self.seen if self.reached is None else self.reached
        return counts[RECENT] + np.float32(1e-3) * (self.seen[EVER] + 1) / (self.seen[EVER].max() + 1)

    def with_items(self, count: int) -> "Trend":
        reached = None if self.reached is None else extended(self.reached.T, count).T
        ages = None if self.ages is None else extended(self.ages, count)
        repeats = None if self.repeats is None else extended(self.repeats, count)
        return Trend(extended(self.seen.T, count).T, reached, ages, repeats)


class Trends(NamedTuple):
    by_period: list[Trend]  # as of the start of each of the holdout's periods
    served: Trend

    @property
    def past(self) -> Trend:
        """Returns the trend without any held-out row."""
        return self.by_period[0]


class _Sums(NamedTuple):
    """Each of the first three has a row for each cut."""

    seen: Floats
    reached: Floats | None
    repeats: Floats | None  # per item: the sum of the logs of its users' counts, and the number of those users
    first_times: Floats | None

    def merged(self, other: "_Sums") -> "_Sums":
        seen, reached, repeats = add(self[:-1], other[:-1])
        if self.first_times is None or other.first_times is None:
            return _Sums(seen, reached, repeats, None)
        return _Sums(seen, reached, repeats, np.fmin(self.first_times, other.first_times))


def fit_trends(dataset: Dataset) -> Trends:
    cuts = [*dataset.holdout.periods, Holdout()]
    hashes = dataset.items.vocabulary.hashes
    sums = dataset.shards.reduce(_Sums.merged, _sums, cuts, hashes, dataset.clock, dataset.goal, dataset.follows_time)
    trends = []
    for number, cut in enumerate(cuts):
        trend = Trend(sums.seen[number], None if sums.reached is None else sums.reached[number])
        if sums.first_times is not None:
            trend = replace(trend, ages=cut.clock_before(dataset.clock).ages(sums.first_times))
        if sums.repeats is not None:
            logs, users = sums.repeats[number]
            trend = replace(trend, repeats=(logs + _PRIOR_USERS * logs.sum() / users.sum()) / (users + _PRIOR_USERS))
        trends.append(trend)
    return Trends(trends[:-1], trends[-1])


def recency(history: Interactions, clock: Clock, halvings: float = _HALVINGS[SEASON]) -> Floats:
    """Returns the weight of each distinct pair, which falls with the age of its latest row."""
    return _decayed(*_damped_ages(history, clock), halvings)


def _sums(
    shard: UserShard, cuts: list[Holdout], item_hashes: Ints, clock: Clock, goal: Goal, follows_time: bool
) -> _Sums:
    history = shard.users.history
    user_hashes = hash_ids(shard.users.ids)
    seen = []
    reached = []
    repeats = []
    for cut in cuts:
        is_held_out = cut.rows(history, user_hashes, item_hashes)
        past = history.kept(~is_held_out) if is_held_out.any() else history
        seen.append(_counts(past, cut.clock_before(clock)))
        if goal.chosen:
            reached.append(_counts(past.kept(goal.reached(past)), cut.clock_before(clock)))
        if cuts[0].repeats:
            repeats.append(_repeat_sums(past))
    first_times = _first_times(history) if follows_time else None
    return _Sums(np.array(seen, np.float32), _table(reached), _table(repeats), first_times)


def _table(rows: list[Floats]) -> Floats | None:
    return np.array(rows, np.float32) if rows else None


def _repeat_sums(history: Interactions) -> Floats:
    starts = np.flatnonzero(history.opens_pair)
    items = history.items[starts]
    logs = np.log(np.diff(starts, append=len(history.items)))
    return np.array([np.bincount(items, weights, history.item_count) for weights in (logs, None)])


def _first_times(history: Interactions) -> Floats:
    """Returns the time of each item's first row, or NaN if it has none."""
    times = np.full(history.item_count, np.inf)
    if history.times is not None:  # numpy has no quick `at` for `fmin`
        np.minimum.at(times, history.items, np.where(np.isnan(history.times), np.inf, history.times))
    return np.where(np.isinf(times), np.nan, times)


def _counts(history: Interactions, clock: Clock) -> Floats:
    items = history.items[history.opens_pair]
    weights, ages = _damped_ages(history, clock)
    return np.array([np.bincount(items, _decayed(weights, ages, each), history.item_count) for each in _HALVINGS])


def _damped_ages(history: Interactions, clock: Clock) -> tuple[Floats, Floats | None]:
    counts = history.distinct().counts
    weights = np.repeat(damping(counts).astype(np.float32), counts)
    if not clock.dated or history.times is None:
        return weights, None
    return weights, clock.ages(np.fmax.reduceat(history.times, np.flatnonzero(history.opens_pair)))


def _decayed(weights: Floats, ages: Floats | None, halvings: float) -> Floats:
    return weights if ages is None else weights * np.exp2(np.float32(-halvings) * ages)
