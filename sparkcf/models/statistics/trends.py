"""How many users have seen each item: ever, and lately."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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


@stored("trend", "met reached", met="seen")
@dataclass(frozen=True)
class Trend:
    """Decayed counts of users, each as (half-lives, items). A user counts once for an item, so a bot adds little."""

    seen: Floats
    reached: Floats | None  # only the rows that reach the goal, if the user chose one

    @property
    def current(self) -> Floats:
        """Returns what `trending` ranks by. It is positive, and older rows break its ties."""
        counts = self.seen if self.reached is None else self.reached
        return counts[RECENT] + np.float32(1e-3) * (self.seen[EVER] + 1) / (self.seen[EVER].max() + 1)

    def with_items(self, count: int) -> "Trend":
        reached = None if self.reached is None else extended(self.reached.T, count).T
        return Trend(extended(self.seen.T, count).T, reached)


class Trends(NamedTuple):
    past: Trend  # without the holdout, and as of its start
    served: Trend


def fit_trends(dataset: Dataset) -> Trends:
    hashes = dataset.items.vocabulary.hashes
    sums = dataset.shards.aggregate(_sums, dataset.holdout, hashes, dataset.clock, dataset.goal)
    past, served = sums.astype(np.float32)
    if dataset.goal.chosen:
        return Trends(Trend(*past), Trend(*served))
    return Trends(Trend(past[0], None), Trend(served[0], None))


def recency(history: Interactions, clock: Clock, halvings: float = _HALVINGS[SEASON]) -> Floats:
    """Returns the weight of each distinct pair, which falls with the age of its latest row."""
    return _decayed(*_damped_ages(history, clock), halvings)


def _sums(shard: UserShard, holdout: Holdout, item_hashes: Ints, clock: Clock, goal: Goal) -> Floats:
    history = shard.users.history
    past = history.kept(~holdout.rows(history, hash_ids(shard.users.ids), item_hashes))
    return np.array(
        [_seen_and_reached(past, holdout.clock_before(clock), goal), _seen_and_reached(history, clock, goal)]
    )


def _seen_and_reached(history: Interactions, clock: Clock, goal: Goal) -> list[Floats]:
    """Returns the counts of all the rows, and then of those that reach the goal if the user chose one."""
    counts = [_counts(history, clock)]
    if goal.chosen:
        counts.append(_counts(history.kept(goal.reached(history)), clock))
    return counts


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
