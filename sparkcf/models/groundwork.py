"""What every model starts from, in a few shared rounds: the bias baseline, the noise, and who rated what."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkcf.arrays import Bools, Floats
from sparkcf.data.dataset import Dataset
from sparkcf.data.scale import Scale
from sparkcf.data.users import Users, UserShard
from sparkcf.models.exposure import Exposure, Spectrum, gram_product, probe, refined
from sparkcf.models.validation import judged_pairs, rmse, squared_error
from sparkcf.settings import Settings

BIAS_RIDGE = 5.0
# Below this share, training once more with the validation ratings put back changes nothing that can be measured.
NEGLIGIBLE_SHARE = 0.005
_CHEAP_ROUNDS_BELOW = 5_000_000  # ratings


@dataclass(frozen=True)
class Groundwork:
    """All but `exposure` is from the training ratings alone."""

    mean: float
    item_bias: Floats
    noise: float  # the standard deviation of the ratings once the biases are out
    baseline_rmse: float | None
    spectrum: Spectrum
    item_weight: Floats  # per item, the sum over its raters of count^-1/2
    exposure: Exposure


def lay_groundwork(dataset: Dataset, settings: Settings) -> Groundwork:
    totals = dataset.totals
    counts = totals.training_counts
    mean = float(totals.training_sums.sum() / counts.sum())
    item_bias = (totals.training_sums - mean * counts) / (counts + BIAS_RIDGE)
    width = min(settings.exposure_rank, len(counts))
    start = np.random.default_rng(settings.seed).standard_normal((len(counts), width), np.float32)
    if width == len(counts):  # every direction is kept, so the result is exact
        start = np.eye(width, dtype=np.float32)
    spectrum = Spectrum(start * np.sqrt(counts, dtype=np.float32)[:, None], np.ones(width), counts)
    for _ in range(settings.exposure_rounds or (7 if counts.sum() < _CHEAP_ROUNDS_BELOW else 3)):
        found = dataset.shards.total(_round, mean, item_bias, probe(spectrum), counts > 0, dataset.scale)
        item_bias = found["item_sums"] / (counts + BIAS_RIDGE)
        spectrum = refined(spectrum, found["product"])
    whole = replace(spectrum, counts=totals.counts)
    if holds_out_much(dataset):
        whole = refined(whole, dataset.shards.total(_whole_product, probe(whole)))
    noise = max(math.sqrt(found["squares"] / counts.sum()), 0.05 * dataset.scale.deviation)
    exposure = Exposure.of(whole, dataset.items.labels, dataset.summary["raters"])
    return Groundwork(mean, item_bias, noise, rmse(found["validation"]), spectrum, found["item_weight"], exposure)


def holds_out_much(dataset: Dataset) -> bool:
    return dataset.totals.held_out > NEGLIGIBLE_SHARE * dataset.totals.counts.sum()


def user_biases(users: Users, mean: float, item_bias: Floats, ridge: float = BIAS_RIDGE) -> Floats:
    ratings = users.ratings
    return users.row_sums(ratings.data - (mean + item_bias)[ratings.indices]) / (users.counts + ridge)


def _round(
    shard: UserShard, mean: float, item_bias: Floats, block: Floats, trained_items: Bools, scale: Scale
) -> dict[str, Any]:
    users = shard.training()
    ratings, user_bias = users.ratings, user_biases(users, mean, item_bias)
    rest = ratings.data - np.repeat(mean + user_bias, users.counts)
    residual = rest - item_bias[ratings.indices]
    rows, items, held = judged_pairs(shard, trained_items)
    row_weights = np.repeat(np.maximum(users.counts, 1) ** -0.5, users.counts)
    return {
        "item_sums": np.bincount(ratings.indices, rest, len(item_bias)),
        "item_weight": np.bincount(ratings.indices, row_weights, len(item_bias)),
        "squares": residual @ residual,
        "validation": squared_error(mean + user_bias[rows] + item_bias[items], held, scale),
        "product": gram_product(ratings, block),
    }


def _whole_product(shard: UserShard, block: Floats) -> Floats:
    return gram_product(shard.users.ratings, block)


def noise_singular_value(dataset: Dataset) -> float:
    """About the largest singular value of unit noise on these pairs, which is the scale of a good nuclear penalty."""
    counts = dataset.totals.counts
    return math.sqrt(dataset.totals.rater_count) + math.sqrt(counts @ counts / counts.sum())
