"""The baselines with no interaction: user and item biases, and popularity."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.settings import setting
from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.baselines.factors import FactorPredictor
from sparkcf.models.predictor import Fit
from sparkcf.models.statistics.biases import BIAS_RIDGE, user_biases
from sparkcf.models.statistics.fitting import RatingStatistics
from sparkcf.models.validation import validate

NEVER = 1e30  # a ridge that holds a bias at 0


@dataclass(frozen=True)
class BiasSettings(ModelSettings):
    epochs: int = setting(3, "Alternating passes over every rating.", low=1, high=100_000)


def fit_bias(dataset: Dataset, statistics: RatingStatistics, settings: BiasSettings, warm: None) -> Fit[None]:
    item_bias = statistics.biases.by_item
    for _ in range(settings.epochs):
        item_bias = dataset.shards.aggregate(_item_sums, statistics.biases.mean, item_bias) / (
            dataset.totals.counts + BIAS_RIDGE
        )
    final = _biases(statistics.biases.mean, item_bias, BIAS_RIDGE)
    validated = _biases(statistics.biases.mean, statistics.biases.by_item, BIAS_RIDGE)
    return Fit(final, validated, statistics.biases.validation)


def fit_popularity(dataset: Dataset, statistics: RatingStatistics, *_: object) -> Fit[None]:
    """Returns a model that predicts each item's mean. Its lists go by count."""
    totals = dataset.totals
    final = _item_means(statistics.biases.mean, totals.sums, totals.counts)
    validated = _item_means(statistics.biases.mean, totals.training_sums, totals.training_counts)
    return Fit(final, validated, validate(dataset, validated))


def _item_means(mean: float, sums: Floats, counts: Floats) -> FactorPredictor:
    return _biases(mean, (sums - mean * counts) / (counts + BIAS_RIDGE), NEVER)


def _biases(mean: float, item_bias: Floats, user_ridge: float) -> FactorPredictor:
    return FactorPredictor(mean, 1.0, item_bias[:, None].astype(np.float32), np.array([user_ridge]))


def _item_sums(shard: UserShard, mean: float, item_bias: Floats) -> Floats:
    users = shard.users
    rest = users.ratings.data - np.repeat(mean + user_biases(users, mean, item_bias), users.counts)
    return np.bincount(users.ratings.indices, rest, len(item_bias))
