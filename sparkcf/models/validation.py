"""Errors on the validation slice."""

import math
from dataclasses import replace

import numpy as np

from sparkcf.arrays import Bools, Floats, Ints
from sparkcf.data.dataset import Dataset
from sparkcf.data.scale import Scale
from sparkcf.data.users import Users, UserShard
from sparkcf.models.predictor import Predictor


def judged_pairs(shard: UserShard, trained_items: Bools) -> tuple[Ints, Ints, Floats]:
    """The validation ratings whose user and item both have training ratings. Newcomers follow a rule of their own."""
    rows, items, ratings = shard.validation()
    trained_users = shard.users.counts > np.bincount(rows, minlength=len(shard.users))
    judged = trained_users[rows] & trained_items[items]
    return rows[judged], items[judged], ratings[judged]


def judged_users(shard: UserShard, trained_items: Bools) -> tuple[Users, Ints, Ints, Floats]:
    """Only the users who have such a rating, and those ratings."""
    rows, items, ratings = judged_pairs(shard, trained_items)
    chosen, rows = np.unique(rows, return_inverse=True)
    return shard.training()[chosen], rows, items, ratings


def squared_error(predictions: Floats, ratings: Floats, scale: Scale) -> Floats:
    """The sum of squares and the count, ready to be added over shards."""
    miss = np.clip(predictions, scale.low, scale.high).astype(np.float64) - ratings
    return np.array([miss @ miss, len(miss)])


def rmse(squares_and_count: Floats) -> float | None:
    squares, count = squares_and_count
    return math.sqrt(squares / count) if count else None


def predict_held_out(shard: UserShard, predictor: Predictor, trained_items: Bools) -> tuple[Floats, Floats]:
    users, rows, items, ratings = judged_users(shard, trained_items)
    if not len(users):
        return ratings, ratings
    return predictor.pairs(replace(users, states=predictor.states(users)), rows, items), ratings


def validate(dataset: Dataset, predictor: Predictor) -> float | None:
    return rmse(dataset.shards.total(_shard_error, predictor, dataset.totals.training_counts > 0, dataset.scale))


def _shard_error(shard: UserShard, predictor: Predictor, trained_items: Bools, scale: Scale) -> Floats:
    return squared_error(*predict_held_out(shard, predictor, trained_items), scale)
