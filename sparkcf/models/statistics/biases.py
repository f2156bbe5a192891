"""The bias baseline: a mean, and a bias for each user and item, by alternating ridge regressions."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.holdout import RatedPairs
from sparkcf.core.metrics import RMSE, squared_error
from sparkcf.core.scale import Scale
from sparkcf.core.users import Users
from sparkcf.dataset.dataset import Dataset

BIAS_RIDGE = 5.0


class BiasSums(NamedTuple):
    by_item: Floats
    squares: float
    validation: Floats


@dataclass(frozen=True)
class Biases:
    mean: float
    by_item: Floats
    noise: float  # the standard deviation of the ratings once the biases are out
    validation: float | None

    @classmethod
    def of_items(cls, dataset: Dataset) -> "Biases":
        counts = dataset.totals.training_counts
        sums = dataset.totals.training_sums
        mean = float(sums.sum() / counts.sum())
        return cls(mean, (sums - mean * counts) / (counts + BIAS_RIDGE), dataset.scale.deviation, None)

    def refined(self, sums: BiasSums, dataset: Dataset) -> "Biases":
        counts = dataset.totals.training_counts
        noise = max(math.sqrt(sums.squares / counts.sum()), 0.05 * dataset.scale.deviation)
        return Biases(self.mean, sums.by_item / (counts + BIAS_RIDGE), noise, RMSE.value(sums.validation))


def user_biases(users: Users, mean: float, item_bias: Floats) -> Floats:
    pairs = users.interactions
    return users.row_sums(pairs.ratings - (mean + item_bias)[pairs.items]) / (users.counts + BIAS_RIDGE)


def bias_sums(users: Users, held: RatedPairs, biases: Biases, scale: Scale) -> BiasSums:
    pairs = users.interactions
    base = biases.mean + user_biases(users, biases.mean, biases.by_item)
    rest = pairs.ratings - np.repeat(base, users.counts)
    residual = rest - biases.by_item[pairs.items]
    error = squared_error(base[held.rows] + biases.by_item[held.columns], held.ratings, scale)
    return BiasSums(np.bincount(pairs.items, rest, pairs.item_count), residual @ residual, error)
