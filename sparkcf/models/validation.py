"""Errors on the validation slice."""

from dataclasses import replace

import numpy as np

from sparkcf.core.arrays import Bools, Floats
from sparkcf.core.holdout import RatedPairs, judged_pairs
from sparkcf.core.metrics import RMSE, squared_error
from sparkcf.core.scale import Scale
from sparkcf.core.users import UserShard
from sparkcf.data.dataset import Dataset
from sparkcf.models.predictor import Predictor


def judged_ratings(shard: UserShard, trained_items: Bools) -> RatedPairs:
    return judged_pairs(shard.users.ratings, shard.held_out, trained_items)


def predict_held_out(shard: UserShard, predictor: Predictor, trained_items: Bools) -> tuple[Floats, Floats]:
    """The predictions, and the ratings."""
    rows, items, ratings = judged_ratings(shard, trained_items)
    if not len(rows):
        return ratings, ratings
    chosen, rows = np.unique(rows, return_inverse=True)
    users = shard.training()[chosen]
    return predictor.pairs(replace(users, states=predictor.states(users)), rows, items), ratings


def validate(dataset: Dataset, predictor: Predictor) -> float | None:
    trained = dataset.totals.training_counts > 0
    return RMSE.value(dataset.shards.aggregate(_shard_error, predictor, trained, dataset.scale))


def _shard_error(shard: UserShard, predictor: Predictor, trained_items: Bools, scale: Scale) -> Floats:
    return squared_error(*predict_held_out(shard, predictor, trained_items), scale)
