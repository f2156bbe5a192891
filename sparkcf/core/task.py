"""What is being learnt. Stopping, the gate, `tune` and `compare` ask the task, and name no metric themselves."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.holdout import Holdout, random_pairs
from sparkcf.core.interactions import Interactions, PairArrays
from sparkcf.core.metrics import NDCG, RMSE, Metric
from sparkcf.core.scale import Scale
from sparkcf.core.users import Users
from sparkcf.errors import InputError


@dataclass(frozen=True)
class RepeatPolicy:
    duplicates: str | None = None  # the setting; or "keep", for test rows
    two_values: tuple[float, float] | None = None  # of a scale that merging must not add a third to


@dataclass(frozen=True)
class ValidationSplits:
    """The two ways in which rows are held out. Ratings use both, and events only the holdout."""

    rating_share: float  # of a random slice of the ratings, on which predictions are validated
    holdout: Holdout  # the rows that stand for the future, on which lists are learnt and validated


class Task(ABC):
    name: str
    metric: Metric
    compared_with: tuple[str, ...]  # the models that `compare` adds; it reports differences from the last

    @abstractmethod
    def baseline(self, repeats: bool) -> str:
        """Returns the model whose validation figure every other is set beside."""

    @abstractmethod
    def pairs(self, history: Interactions) -> Interactions:
        """Returns what models learn from, which is one entry per pair."""

    @abstractmethod
    def held_out(
        self, history: Interactions, user_hashes: Ints, item_hashes: Ints, validation: ValidationSplits
    ) -> Bools:
        """Says whether each of the `pairs` is in the validation slice."""

    @abstractmethod
    def output_range(self, scale: Scale) -> tuple[float, float]: ...

    def __reduce__(self) -> str:
        """Pickles the task by name, so that there is one of each on the executors too."""
        return self.name.upper()

    def good_from(self, scale: Scale, good_rating: float | None) -> float:
        return scale.good_from(good_rating)

    def with_dislikes(self, users: Users, history: Interactions, more: Interactions) -> Users:
        """Returns the users with this history and more dislikes, each of which takes back its pair's events."""
        dislikes = users.disliked.beside(more)
        if len(dislikes.items):
            users = replace(users, dislikes=dislikes.distinct())
            is_event = np.isnan(history.ratings)
            history = history.kept(~(is_event & np.isin(history.keys, dislikes.keys)))
        return self.with_history(users, history)

    def with_history(self, users: Users, history: Interactions) -> Users:
        pairs = self.pairs(history)
        return replace(users, interactions=pairs, events=None if pairs is history else history)


class RatingTask(Task):
    name = "ratings"
    metric = RMSE
    compared_with = ("bias", "popularity", "als")

    def baseline(self, repeats: bool) -> str:
        return "bias"

    def merge_repeats(self, rows: PairArrays, starts: Ints, policy: RepeatPolicy) -> PairArrays:
        """Returns one row per pair, from rows sorted by pair. Ratings that tie for the latest are averaged."""
        ratings = rows["ratings"]
        counted = np.ones(len(ratings))
        merged = {}
        if "times" in rows:
            merged["times"] = np.fmax.reduceat(rows["times"], starts)
            if policy.duplicates in (None, "latest"):
                latest = np.repeat(merged["times"], np.diff(starts, append=len(ratings)))
                counted *= (rows["times"] == latest) | np.isnan(latest)
        return {"ratings": _merged_ratings(ratings, counted, starts, policy), **merged}

    def pairs(self, history: Interactions) -> Interactions:
        events = np.isnan(history.ratings)
        return history.kept(~events) if events.any() else history

    def held_out(
        self, history: Interactions, user_hashes: Ints, item_hashes: Ints, validation: ValidationSplits
    ) -> Bools:
        pairs = self.pairs(history)
        users = np.repeat(user_hashes, pairs.counts)
        return random_pairs(users, item_hashes[pairs.items], validation.rating_share, validation.holdout.seed)

    def output_range(self, scale: Scale) -> tuple[float, float]:
        return scale.low, scale.high


class EventTask(Task):
    name = "events"
    metric = NDCG
    compared_with = ("popularity", "trending", "implicit-als")

    def baseline(self, repeats: bool) -> str:
        return "buy-again" if repeats else "trending"

    def pairs(self, history: Interactions) -> Interactions:
        return history.distinct()

    def held_out(
        self, history: Interactions, user_hashes: Ints, item_hashes: Ints, validation: ValidationSplits
    ) -> Bools:
        """Marks the pairs that only the future shows."""
        future = validation.holdout.rows(history, user_hashes, item_hashes)
        return np.logical_and.reduceat(future, np.flatnonzero(history.opens_pair))

    def output_range(self, scale: Scale) -> tuple[float, float]:
        return 0.0, 1.0

    def good_from(self, scale: Scale, good_rating: float | None) -> float:
        if good_rating is not None:
            raise InputError("good_rating needs ratings, and this model has only events. Leave it out, or set goal.")
        return scale.good_from(None)


RATINGS = RatingTask()
EVENTS = EventTask()
TASKS: dict[str, Task] = {task.name: task for task in (RATINGS, EVENTS)}


def _merged_ratings(ratings: Floats, counted: Floats, starts: Ints, policy: RepeatPolicy) -> Floats:
    if policy.duplicates == "max":
        return np.maximum.reduceat(ratings, starts)
    counts = np.add.reduceat(counted, starts)
    means = np.add.reduceat(ratings * counted, starts) / counts
    if policy.two_values is None or policy.duplicates == "mean":
        return means
    low, high = policy.two_values
    majority = np.where(means >= (low + high) / 2 - 1e-6 * (high - low), high, low)  # a tie goes to the higher
    return np.where(counts > 1, majority, means)
