"""What is being learnt. Stopping, the gate, `tune` and `compare` ask the task, and name no metric themselves."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.holdout import random_pairs
from sparkcf.core.interactions import Interactions, PairArrays
from sparkcf.core.metrics import RMSE, Metric
from sparkcf.core.scale import Scale


@dataclass(frozen=True)
class RepeatPolicy:
    duplicates: str | None = None  # the setting; or "keep", for test rows
    two_values: tuple[float, float] | None = None  # of a scale that merging must not add a third to


class Task(ABC):
    name: str
    metric: Metric
    baseline: str  # the model whose validation figure every other is set beside
    compared_with: tuple[str, ...]  # the models that `compare` adds; it reports differences from the last

    @abstractmethod
    def merge_repeats(self, rows: PairArrays, starts: Ints, policy: RepeatPolicy) -> PairArrays:
        """One value per pair, from rows that are sorted by pair. Each pair's rows begin at one of `starts`."""

    @abstractmethod
    def held_out(self, pairs: Interactions, user_hashes: Ints, item_hashes: Ints, share: float, seed: int) -> Bools:
        """The validation slice."""

    @abstractmethod
    def output_range(self, scale: Scale) -> tuple[float, float]: ...


class RatingTask(Task):
    name, metric, baseline, compared_with = "ratings", RMSE, "bias", ("bias", "popularity", "als")

    def merge_repeats(self, rows: PairArrays, starts: Ints, policy: RepeatPolicy) -> PairArrays:
        """Ratings tied for latest are averaged, so that row order cannot matter."""
        ratings, counted, merged = rows["ratings"], np.ones(len(rows["ratings"])), {}
        if "times" in rows:
            merged["times"] = latest = np.fmax.reduceat(rows["times"], starts)
            if policy.duplicates in (None, "latest"):
                latest = np.repeat(latest, np.diff(starts, append=len(ratings)))
                counted *= (rows["times"] == latest) | np.isnan(latest)
        return {"ratings": _merged_ratings(ratings, counted, starts, policy), **merged}

    def held_out(self, pairs: Interactions, user_hashes: Ints, item_hashes: Ints, share: float, seed: int) -> Bools:
        return random_pairs(np.repeat(user_hashes, pairs.counts), item_hashes[pairs.items], share, seed)

    def output_range(self, scale: Scale) -> tuple[float, float]:
        return scale.low, scale.high


RATINGS = RatingTask()
TASKS: dict[str, Task] = {task.name: task for task in (RATINGS,)}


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
