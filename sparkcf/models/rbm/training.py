"""Training on ratings with the weights on the driver, for cases that may be users or items."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from scipy.special import logit

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats
from sparkcf.core.budgets import Budgets
from sparkcf.core.metrics import Metric
from sparkcf.core.progress import Progress
from sparkcf.core.scale import Scale
from sparkcf.core.stored import stored
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.features.encoding import Encoding
from sparkcf.models.predictor import Fit, carried_over
from sparkcf.models.rbm.cases import CaseShard
from sparkcf.models.rbm.divergence import Batches, Step, StepSums, batch_cases, train_on_shard, validation_error
from sparkcf.models.rbm.epochs import Epoch, run_epochs
from sparkcf.models.rbm.machine import Architecture, Weights
from sparkcf.models.rbm.newcomers import Newcomers
from sparkcf.models.rbm.offsets import OffsetSolver, expected_counts, level_counts
from sparkcf.models.rbm.parameter_server import ParameterServer
from sparkcf.models.rbm.predictors import UserSideRbm
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.units import LabelUnits, level_basis, ordinal_gains
from sparkcf.models.stopping import EarlyStopping
from sparkcf.models.transport import Transport

_OFFSET_ROUNDS = 2
# A smaller fall in validation RMSE, as a share, does not renew the patience. A warm start is at its plateau already.
_LEAST_GAIN = 3e-4
_LEAST_WARM_GAIN = 3e-3
_SENT_BITS = 8
_DELTA_STEP = 1 / 8  # of the learning rate. One rating's sampling noise is several times as much.


@dataclass(frozen=True)
class TrainingSet:
    shards: Shards[CaseShard]
    columns: Vocabulary
    encoding: Encoding  # of the cases' attributes; empty for the plain RBM
    scale: Scale
    metric: Metric
    budgets: Budgets


@stored("rbm.warm_start", "weights columns labels side")
@dataclass(frozen=True)
class RbmWarmStart:
    weights: Weights
    columns: Vocabulary
    labels: Vocabulary
    side: str | None = None  # a blend picks its side by size, and a user's id can equal an item's


class RbmFindings(TypedDict):
    best_epoch: int
    hidden_activity: float


def train_machine(
    data: TrainingSet, settings: RbmSettings, warm: RbmWarmStart | None, sparse: bool
) -> Fit[RbmWarmStart]:
    """Returns the trained machine. Its predictor takes the cases for users, whichever they are."""
    architecture, observed = fit_architecture(data, settings)
    units = architecture.labels
    labels = Vocabulary(np.array(data.encoding.names, object)[units.columns])
    gains = ordinal_gains(architecture.basis.shape[1], settings.ordinal)
    weights = initial_weights(len(data.columns), len(units), gains, settings, sparse, [settings.seed])
    carried = carried_weights(warm, weights, data.columns, labels, settings.side) if warm else None
    parts = settings.merges or data.budgets.merges
    server = ParameterServer(carried or weights, settings, data.shards.count, parts, len(data.scale.levels))
    stopping = stopping_rule(data.metric, settings.patience_for(parts), resumed=carried is not None)
    progress = Progress(f"{settings.side}-side RBM", settings.epochs, data.metric)
    activity = np.full(settings.hidden, settings.sparsity if sparse else 0.5, np.float32)

    def epoch(number: int) -> Epoch[Weights]:
        errors = np.zeros(2)
        for part in range(parts):
            served = server.served
            to_validate = served if part == parts - 1 else None
            step = Step(server.weights, gains, number, part, parts, to_validate)
            sums = _one_round(batches, architecture, step, settings, data.budgets)
            errors += sums.validation
            if sums.cases:
                activity[:] = sums.activity / sums.cases
            if sparse:
                server.steer_activity(activity)
            server.step(sums.delta)
        return Epoch(served, data.metric.value(errors), {"hidden_activity": float(activity.mean())})

    with data.shards.map(batch_cases, architecture, observed.sum(1) > 0, settings).cached() as batches:
        count = run_epochs(epoch, stopping, progress)
        errors = batches.aggregate(validation_error, architecture, server.served)
        stopping.offer(server.served, data.metric.value(errors), count)
    best = stopping.kept
    newcomers = Newcomers.of(data.shards, best.state, architecture, settings.offsets)
    machine = UserSideRbm(architecture, newcomers, settings.estimate, best.state, settings.offsets)
    findings = RbmFindings(best_epoch=best.epoch, hidden_activity=float(activity.mean()))
    to_keep = RbmWarmStart(best.state, data.columns, labels, settings.side)
    return Fit(machine, machine, best.validation, progress.finish(), findings, to_keep, carried is not None)


def _one_round(
    batches: Shards[Batches], architecture: Architecture, step: Step, settings: RbmSettings, budgets: Budgets
) -> StepSums:
    transport = Transport(_SENT_BITS, _DELTA_STEP * settings.learning_rate, ("delta.rating",), budgets.spare_bits)
    tables = [each.rating for each in (step.weights, step.to_validate) if each]
    return transport.aggregate(batches, train_on_shard, architecture, step, settings, tables=tables)


def stopping_rule(metric: Metric, patience: int, resumed: bool) -> EarlyStopping[Weights]:
    if resumed:
        return EarlyStopping(metric, patience, _LEAST_WARM_GAIN)
    # From small random weights, the error barely moves for the first epochs.
    return EarlyStopping(metric, patience, _LEAST_GAIN, earliest=3 * patience)


def fit_architecture(data: TrainingSet, settings: RbmSettings) -> tuple[Architecture, Floats]:
    """Returns the architecture with its visible biases fitted, and how often each column has each level."""
    observed, label_sums = data.shards.aggregate(_count, data.scale)
    solver = OffsetSolver.of(data.scale)
    counts = observed.sum(0) + 0.5
    shares = (counts / counts.sum()).astype(np.float32)
    offsets = solver.improved(np.zeros_like(observed), observed, observed.sum(1, keepdims=True) * shares)
    for _ in range(_OFFSET_ROUNDS):
        expected = data.shards.aggregate(_expected, solver, np.log(shares) + offsets, settings.offsets)
        offsets = solver.improved(offsets, observed, expected)
    basis = level_basis(data.scale.levels)[:, : settings.directions if settings.ordinal else None]
    units = LabelUnits.of(data.encoding.sorts, label_sums)
    return Architecture(data.scale, basis.copy(), units, np.log(shares), np.log(shares) + offsets), observed


def initial_weights(
    columns: int, units: int, gains: Floats, settings: RbmSettings, sparse: bool, seeds: list[int]
) -> Weights:
    noise = np.random.default_rng(seeds).standard_normal((columns, len(gains), settings.hidden), np.float32)
    hidden = np.full(settings.hidden, logit(settings.sparsity) if sparse else 0, np.float32)
    return Weights(noise * (0.01 * gains[:, None]), np.zeros((units, settings.hidden), np.float32), hidden)


def carried_weights(
    warm: RbmWarmStart, fresh: Weights, columns: Vocabulary, labels: Vocabulary, side: str
) -> Weights | None:
    if warm.side not in (None, side) or warm.weights.rating.shape[1:] != fresh.rating.shape[1:]:
        return None
    return Weights(
        carried_over(warm.weights.rating, warm.columns.numbers(columns.ids), fresh.rating),
        carried_over(warm.weights.label, warm.labels.numbers(labels.ids), fresh.label),
        warm.weights.hidden,
    )


def _count(shard: CaseShard, scale: Scale) -> tuple[Floats, Floats]:
    cases = shard.training()
    ratings = cases.ratings
    active = cases.counts > 0
    observed = level_counts(ratings.indices, scale.level_of(ratings.data), ratings.shape[1], scale)
    return observed, cases.labels.T @ active.astype(np.float64)


def _expected(shard: CaseShard, solver: OffsetSolver, column_logits: Floats, with_offsets: bool) -> Floats:
    ratings = shard.training().ratings
    offsets = np.zeros((ratings.shape[0], column_logits.shape[1]), np.float32)
    if with_offsets:
        offsets = solver.for_rows(ratings, column_logits)
    return expected_counts(ratings, offsets, column_logits, by_column=True)
