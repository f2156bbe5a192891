"""Fitting the RBM with users or with items as its cases."""

from dataclasses import replace
from typing import cast

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.task import EVENTS
from sparkcf.dataset.dataset import Dataset
from sparkcf.features.encoding import Encoding
from sparkcf.models.predictor import Fit, Predictor
from sparkcf.models.rbm.cases import CaseShard, item_cases
from sparkcf.models.rbm.machine import Architecture, Weights, case_states
from sparkcf.models.rbm.predictors import ItemSideRbm, UserSideRbm
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.sharded_training import fit_in_shards
from sparkcf.models.rbm.training import RbmWarmStart, TrainingSet, train_machine
from sparkcf.models.statistics.fitting import RatingStatistics
from sparkcf.models.table_sizes import TableSizes

# The weights, their moving average, the best so far, Adam's moment, and the deltas and copies in flight.
_COPIES = 12
_MOST_USERS_ON_DRIVER = 50_000  # past this, their weights would make every round's broadcast large


def fit_rbm(
    dataset: Dataset,
    _: RatingStatistics,
    settings: RbmSettings,
    warm: RbmWarmStart | None,
    labelled: bool = True,
    sparse: bool = False,
) -> Fit[RbmWarmStart]:
    by_user = settings.side == "user"
    encoding = dataset.user_encoding if by_user else dataset.item_encoding
    if not labelled:
        encoding = Encoding()
    if weights_stay_in_shards(dataset, settings):
        return fit_in_shards(dataset, encoding, settings, sparse)
    shards, columns = (dataset.shards.map(CaseShard.of), dataset.items.vocabulary) if by_user else item_cases(dataset)
    data = TrainingSet(shards, columns, encoding, dataset.scale, dataset.task.metric, dataset.budgets)
    if by_user:
        return train_machine(data, settings, warm, sparse)
    with shards.cached():
        fit = train_machine(data, settings, warm, sparse)
        final, validated = _item_side(dataset, data, cast(UserSideRbm, fit.predictor), settings)
    return replace(fit, predictor=final, validated=validated)


def weights_stay_in_shards(dataset: Dataset, settings: RbmSettings) -> bool:
    """Returns whether `user_weights` comes to "shards". With few users, the driver is several times faster."""
    usual = "shards" if dataset.totals.users > _MOST_USERS_ON_DRIVER else "driver"
    return settings.side == "item" and (settings.user_weights or usual) == "shards"


def table_sizes(dataset: Dataset, settings: RbmSettings) -> TableSizes:
    if dataset.task is EVENTS:
        width = settings.hidden
        if dataset.clock.ordered:
            width = settings.row_width or dataset.budgets.row_width
        size = 4.0 * width * dataset.head
        return TableSizes(size, size, size)
    directions = len(dataset.scale.levels)
    if settings.ordinal:
        directions = min(directions, settings.directions)
    by_item = 4.0 * settings.hidden * dataset.head
    by_user = 4.0 * settings.hidden * dataset.totals.users * directions
    if weights_stay_in_shards(dataset, settings):
        return TableSizes(3 * by_item, 2 * by_item, by_item, 3 * by_user)
    weights = by_item * directions if settings.side == "user" else by_user
    return TableSizes(2 * weights, weights, weights)


def driver_bytes(dataset: Dataset, settings: RbmSettings) -> float:
    return _COPIES * table_sizes(dataset, settings).returned


def memory_remedy(settings: RbmSettings) -> str:
    return "Set user_weights=shards" if settings.user_weights == "driver" else "Lower hidden"


def _item_side(dataset: Dataset, data: TrainingSet, trained: UserSideRbm, settings: RbmSettings) -> list[Predictor]:
    """Returns two predictors: with every rating in the items' states, and without the validation ratings."""
    by_shard = data.shards.aggregate(_item_states, trained.weights, trained.architecture, settings.offsets)
    architecture = replace(trained.architecture, column_logits=trained.architecture.column_logits[:0])
    predictors: list[Predictor] = []
    for which, counts in enumerate((dataset.totals.counts, dataset.totals.training_counts)):
        rows = np.zeros((len(dataset.items), len(architecture.basis) + settings.hidden), np.float32)
        for index, states in by_shard.items():
            rows[index :: len(by_shard)] = states[which]
        rows[counts == 0] = trained.newcomers.states(architecture.labels, dataset.items.labels[counts == 0])
        by_user = data.columns, trained.weights.rating
        predictors.append(ItemSideRbm(architecture, trained.newcomers, settings.estimate, rows, by_user))
    return predictors


def _item_states(
    shard: CaseShard, weights: Weights, architecture: Architecture, offsets: bool
) -> dict[int, list[Floats]]:
    return {
        shard.index: [case_states(weights, architecture, each, offsets) for each in (shard.cases, shard.training())]
    }
