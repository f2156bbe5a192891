"""The baselines with no interaction: user and item biases, and popularity."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkcf.arrays import Floats
from sparkcf.data.dataset import Dataset
from sparkcf.data.users import UserShard
from sparkcf.models.baselines.factors import FactorPredictor
from sparkcf.models.groundwork import BIAS_RIDGE, Groundwork, user_biases
from sparkcf.models.predictor import Fit, with_zero_row
from sparkcf.models.validation import validate
from sparkcf.settings import Settings, setting

NEVER = 1e30  # a ridge that holds a bias at 0


@dataclass(frozen=True)
class BiasSettings(Settings):
    epochs: int = setting(3, "Alternating passes over every rating.", low=1, high=100_000)


def fit_bias(dataset: Dataset, ground: Groundwork, settings: BiasSettings, _: Any) -> Fit:
    item_bias = ground.item_bias
    for _ in range(settings.epochs):
        item_bias = dataset.shards.total(_item_sums, ground.mean, item_bias) / (dataset.totals.counts + BIAS_RIDGE)
    final, checked = (_biases(ground.mean, each, BIAS_RIDGE) for each in (item_bias, ground.item_bias))
    return Fit(final, checked, ground.baseline_rmse)


def fit_popularity(dataset: Dataset, ground: Groundwork, *_: Any) -> Fit:
    """It ranks by count. Its prediction is the item's mean."""
    totals = dataset.totals
    final, checked = (
        _biases(ground.mean, (sums - ground.mean * counts) / (counts + BIAS_RIDGE), NEVER)
        for sums, counts in ((totals.sums, totals.counts), (totals.training_sums, totals.training_counts))
    )
    return Fit(final, checked, validate(dataset, checked))


def _biases(mean: float, item_bias: Floats, user_ridge: float) -> FactorPredictor:
    return FactorPredictor(mean, 1.0, with_zero_row(item_bias[:, None].astype(np.float32)), np.array([user_ridge]))


def _item_sums(shard: UserShard, mean: float, item_bias: Floats) -> Floats:
    users = shard.users
    rest = users.ratings.data - np.repeat(mean + user_biases(users, mean, item_bias), users.counts)
    return np.bincount(users.ratings.indices, rest, len(item_bias))
