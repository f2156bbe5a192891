"""Training the machine on events with no order: the driver merges the workers' deltas, round after round.

A case is a user's whole history. The conditional machine takes one item at a time, and on such logs it needs five to
ten times as long for lists that are no better.
"""

import logging
from dataclasses import replace

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.progress import Progress
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.features.encoding import Encoding
from sparkcf.models.predictor import Fit
from sparkcf.models.rbm.cases import Cases
from sparkcf.models.rbm.epochs import Epoch, run_epochs
from sparkcf.models.rbm.machine import Weights
from sparkcf.models.rbm.newcomers import Newcomers, state_moments
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.softmax_divergence import EventCases, Round, train_on_shard
from sparkcf.models.rbm.softmax_machine import SoftmaxRbm, popularity_of
from sparkcf.models.rbm.training import RbmWarmStart, carried_weights
from sparkcf.models.rbm.units import LabelUnits
from sparkcf.models.statistics.fitting import Statistics
from sparkcf.models.stopping import EarlyStopping

log = logging.getLogger(__name__)

_LEAST_GAIN = 0.01
# In each shard. So an epoch is several passes over small data, and part of one over large.
_BATCHES_PER_EPOCH = 16, 48
_START_SIZE = 0.3
_WARM_ROUNDS = 6  # a warm start steps as gently as a cold one does after this many


def fit_softmax_rbm(
    dataset: Dataset,
    statistics: Statistics,
    settings: RbmSettings,
    warm: object,
    labelled: bool = True,
) -> Fit[RbmWarmStart]:
    settings.require_user_side()
    encoding = dataset.user_encoding if labelled else Encoding()
    catalogue = dataset.items.vocabulary
    label_sums, users = dataset.shards.aggregate(_label_sums)
    units = LabelUnits.of(encoding.sorts, label_sums)
    labels = Vocabulary(np.array(encoding.names, object)[units.columns])
    weights = _initial_weights(statistics, len(units), settings)
    carried = carried_weights(warm, weights, catalogue, labels, "user") if isinstance(warm, RbmWarmStart) else None
    machine = SoftmaxRbm(carried or weights, popularity_of(dataset.totals.training_counts), units)
    steps = settings.on_events()
    log.debug(f"On events, the settings give {steps}")
    batches = int(np.clip(users / dataset.shards.count / steps.batch_size, *_BATCHES_PER_EPOCH))
    step = Round(0, batches, users, dataset.totals.training_counts / users, validates=True)
    first = _WARM_ROUNDS if carried else 0
    metric = dataset.task.metric
    progress = Progress("RBM", settings.epochs, dataset.task.metric)
    stopping = EarlyStopping[SoftmaxRbm](metric, steps.patience, _LEAST_GAIN)

    def epoch(number: int) -> Epoch[SoftmaxRbm]:
        nonlocal machine, step
        step = step._replace(number=first + number)
        before = machine
        sums = shards.aggregate(train_on_shard, machine, step, steps)
        machine = _merged(machine, sums.delta, shards.count, settings)
        return Epoch(before, metric.value(sums.validation))

    with dataset.shards.map(EventCases.of, False).cached() as shards:
        count = run_epochs(epoch, stopping, progress, 0 if carried else 1)  # fresh weights only imitate the spectrum
        if not stopping.should_stop:
            step = step._replace(number=first + count, batches=0)
            stopping.offer(
                machine, metric.value(shards.aggregate(train_on_shard, machine, step, steps).validation), count
            )
    best = stopping.kept
    final = validated = best.state
    if dataset.holds_out_much:
        final = replace(final, popularity=popularity_of(dataset.totals.counts))
        step = Round(
            step.number + 1, batches, users, dataset.totals.counts / dataset.summary["raters"], validates=False
        )
        sums = dataset.shards.map(EventCases.of, True).aggregate(train_on_shard, final, step, steps)
        final = _merged(final, sums.delta, dataset.shards.count, settings)
    final = replace(final, newcomers=Newcomers.regressed(dataset.shards.aggregate(_state_moments, final), 0))
    to_keep = RbmWarmStart(validated.weights, catalogue, labels, "user")
    return Fit(final, validated, best.validation, progress.finish(), {"best_epoch": best.epoch}, to_keep, bool(carried))


def _merged(machine: SoftmaxRbm, delta: Weights, shards: int, settings: RbmSettings) -> SoftmaxRbm:
    weights = Weights(*(old + moved / np.float32(shards) for old, moved in zip(machine.weights, delta)))
    if not all(np.isfinite(each).all() for each in weights):
        raise InputError(f"the weights stopped being finite. Lower learning_rate ({settings.learning_rate:g}).")
    return replace(machine, weights=weights)


def _initial_weights(statistics: Statistics, units: int, settings: RbmSettings) -> Weights:
    """Returns the spectrum's directions, spread over the hidden units. From noise, ten rounds would only find those."""
    spectrum = statistics.spectrum
    rng = np.random.default_rng(settings.seed)
    hidden = settings.hidden
    directions = (spectrum.vectors / spectrum.column_scale**2)[:, 1 : hidden + 1]
    popularity = popularity_of(spectrum.counts)
    directions -= popularity @ directions
    directions = np.clip(directions / (np.sqrt(popularity @ directions**2) + 1e-9), -4, 4)
    directions *= _START_SIZE * np.sqrt(spectrum.squares[1 : hidden + 1] / spectrum.squares[1:2])
    spread = np.linalg.qr(rng.standard_normal((hidden, directions.shape[1])))[0].T.astype(np.float32)
    rows = directions @ spread + np.float32(0.01) * rng.standard_normal((len(popularity), hidden), np.float32)
    return Weights(rows, np.zeros((units, hidden), np.float32), np.zeros(hidden, np.float32))


def _label_sums(shard: UserShard) -> tuple[Floats, int]:
    users = shard.training()
    return users.labels.T @ (users.counts > 0).astype(np.float64), int((users.counts > 0).sum())


def _state_moments(shard: UserShard, machine: SoftmaxRbm) -> tuple[Floats, ...]:
    return state_moments(Cases.of(shard.users), machine.labels, machine.drive, 0)
