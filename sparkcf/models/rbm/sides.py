"""Fitting the RBM with users or with items as its cases."""

from dataclasses import replace

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.data.dataset import Dataset
from sparkcf.data.encoding import Encoding
from sparkcf.models.predictor import Fit, Predictor
from sparkcf.models.rbm.cases import CaseShard, item_cases
from sparkcf.models.rbm.machine import Architecture, Weights, case_states
from sparkcf.models.rbm.predictors import ItemSideRbm, UserSideRbm
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.training import RbmWarmStart, TrainedMachine, TrainingSet, train_machine
from sparkcf.models.statistics import Statistics

# The weights, their moving average, the best so far, Adam's moment, and the deltas and copies in flight.
_COPIES = 12


def fit_rbm(
    dataset: Dataset,
    _: Statistics,
    settings: RbmSettings,
    warm: RbmWarmStart | None,
    labelled: bool = True,
    sparse: bool = False,
) -> Fit[RbmWarmStart]:
    by_user = settings.side == "user"
    shards, columns = (dataset.shards.map(CaseShard.of), dataset.items.vocabulary) if by_user else item_cases(dataset)
    encoding = (dataset.user_encoding if by_user else dataset.item_encoding) if labelled else Encoding()
    data = TrainingSet(shards, columns, encoding, dataset.scale, dataset.task.metric)
    final: Predictor
    validated: Predictor
    if by_user:
        trained = train_machine(data, settings, warm, sparse)
        parts = trained.architecture, trained.newcomers, settings.estimate, trained.weights, settings.offsets
        final = validated = UserSideRbm(*parts)
    else:
        with shards.cached():
            trained = train_machine(data, settings, warm, sparse)
            final, validated = _item_side(dataset, data, trained, settings)
    return Fit(final, validated, trained.validation, trained.history, trained.findings, trained.warm, trained.resumed)


def driver_bytes(dataset: Dataset, settings: RbmSettings) -> float:
    columns = len(dataset.items) if settings.side == "user" else dataset.totals.users
    directions = min(settings.directions if settings.ordinal else np.inf, len(dataset.scale.levels))
    return 4.0 * _COPIES * columns * directions * settings.hidden


def memory_remedy(settings: RbmSettings) -> str:
    by_item = settings.side == "item"
    return "Use --side user or spectral, whose drivers hold nothing per user" if by_item else "Lower hidden"


def _item_side(dataset: Dataset, data: TrainingSet, trained: TrainedMachine, settings: RbmSettings) -> list[Predictor]:
    """With every rating in the items' states, and without the validation ratings."""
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
