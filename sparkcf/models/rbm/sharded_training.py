"""Training the item side with the users' weights in their shards. The driver holds the items' hidden units.

An item's ratings lie in every shard, so a Gibbs step is a round, and all the items form one batch. A chain starts from
the hidden units of the round before, which lets one round both finish a step and begin the next.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import expit

from sparkcf.backends.sums import add
from sparkcf.core.arrays import Floats
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.progress import Progress
from sparkcf.dataset.dataset import Dataset
from sparkcf.features.encoding import Encoding
from sparkcf.models.predictor import Fit
from sparkcf.models.rbm import user_weights
from sparkcf.models.rbm.cases import CaseShard
from sparkcf.models.rbm.epochs import Epoch, run_epochs
from sparkcf.models.rbm.machine import Architecture, Weights
from sparkcf.models.rbm.newcomers import Newcomers, moments_of
from sparkcf.models.rbm.parameter_server import SERVED_MEMORY, ParameterServer
from sparkcf.models.rbm.predictors import ItemSideRbm
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.training import (
    RbmFindings,
    RbmWarmStart,
    TrainingSet,
    fit_architecture,
    initial_weights,
    stopping_rule,
)
from sparkcf.models.rbm.units import LabelUnits
from sparkcf.models.rbm.user_weights import Drives, Message
from sparkcf.models.validation import validate

_COLD_BECAUSE = "the users' weights stay in their shards"


def fit_in_shards(dataset: Dataset, encoding: Encoding, settings: RbmSettings, sparse: bool) -> Fit[RbmWarmStart]:
    architecture = _architecture(dataset, encoding, settings)
    metric = dataset.task.metric
    count = dataset.shards.count
    items = _Items(dataset, architecture, settings, sparse)
    stopping = stopping_rule(metric, settings.patience_for(), False)
    progress = Progress("item-side RBM", settings.epochs, metric)
    first = dataset.shards.map(user_weights.start, architecture, dataset.totals.training_counts > 0, settings, count)
    with closing(first.evolving()) as states:

        def one_round(message: Message) -> Drives:
            return states.advance(user_weights.step, user_weights.drives, message)

        def epoch(_: int) -> Epoch[Weights]:
            error = metric.value(items.step(one_round))
            return Epoch(items.server.served, error, {"hidden_activity": float(items.activity.mean())})

        items.begin(one_round)
        run_epochs(epoch, stopping, progress)
        weights = states.result(user_weights.served_weights)
    trained = dataset.with_states(weights)
    final, validated = _predictors(trained, architecture, items.served_drive_of_labels(), settings)
    history = progress.finish()
    findings = RbmFindings(best_epoch=len(history), hidden_activity=float(items.activity.mean()))
    return Fit(
        final, validated, validate(trained, validated), history, findings, cold_because=_COLD_BECAUSE, states=weights
    )


class _Items:
    """The cases' side of the chain, with the label weights and hidden biases."""

    def __init__(self, dataset: Dataset, architecture: Architecture, settings: RbmSettings, sparse: bool) -> None:
        units = architecture.labels
        gains = np.ones(architecture.basis.shape[1], np.float32)
        weights = initial_weights(0, len(units), gains, settings, sparse, [settings.seed])
        self.server = ParameterServer(weights, settings, dataset.shards.count, 1, len(architecture.basis))
        self.activity = expit(weights.hidden)
        self._architecture = architecture
        self._settings = settings
        self._sparse = sparse
        self._labels, self._observed = units.centred(dataset.items.labels.toarray())
        self._rated = (dataset.totals.training_counts > 0).astype(np.float32)[:, None]
        self._rng = np.random.default_rng(settings.seed)
        self._rounds = 0
        self._active = self._reconstructed = np.tile(self.activity, (len(self._labels), 1))
        self._reconstructed_labels = self._labels
        self._served_drive = np.zeros_like(self._active)

    def begin(self, one_round: Callable[[Message], Drives]) -> None:
        self._served_drive = self._gibbs_step(one_round, self._active, None, None).seen

    def step(self, one_round: Callable[[Message], Drives]) -> Floats:
        """Makes one update, and returns the validation sums of the weights that were served before it."""
        for _ in range(self._settings.cd_steps - 1):
            self._gibbs_step(one_round, self._reconstructed, None, None)
        to_validate = self._served_drive + self.served_drive_of_labels()
        rate = self._settings.learning_rate
        positive = (self._active - np.float32(0.5)) * self._rated
        negative = (self._reconstructed - np.float32(0.5)) * self._rated
        self.activity = positive.sum(0) / self._rated.sum() + np.float32(0.5)
        if self._sparse:
            self.server.steer_activity(self.activity)
        by_label = self._labels.T @ positive - self._reconstructed_labels.T @ negative
        no_users = np.zeros_like(self.server.weights.rating)
        self.server.step(Weights(no_users, rate * by_label, rate * (positive - negative).sum(0)))
        drives = self._gibbs_step(one_round, self._active, (positive, negative), to_validate)
        memory = np.float32(0 if self._settings.merge == "average" else SERVED_MEMORY)
        self._served_drive = memory * self._served_drive + (1 - memory) * drives.seen  # it is linear in the weights
        return drives.validation

    def served_drive_of_labels(self) -> Floats:
        return self.server.served.hidden + self._labels @ self.server.served.label

    def _gibbs_step(
        self,
        one_round: Callable[[Message], Drives],
        hidden: Floats,
        phases: tuple[Floats, Floats] | None,
        to_validate: Floats | None,
    ) -> Drives:
        units = self._architecture.labels
        weights = self.server.weights
        rng = self._rng
        on = rng.random(hidden.shape, np.float32) < hidden
        self._rounds = self._rounds + 1
        drives = one_round(Message(self._architecture, self._settings, self._rounds, on, phases, to_validate))
        chances = units.probabilities((on - np.float32(0.5)) @ weights.label.T)
        self._reconstructed_labels = (units.sample(chances, rng) - units.rate) * self._observed
        self._active = expit(weights.hidden + self._labels @ weights.label + drives.seen)
        self._reconstructed = expit(weights.hidden + self._reconstructed_labels @ weights.label + drives.reconstructed)
        return drives


def _architecture(dataset: Dataset, encoding: Encoding, settings: RbmSettings) -> Architecture:
    """Returns the item side's architecture. Its visible biases are a user's plus an item's, as on the user side."""
    shards = dataset.shards.map(CaseShard.of)
    columns = dataset.items.vocabulary
    data = TrainingSet(shards, columns, Encoding(), dataset.scale, dataset.task.metric, dataset.budgets)
    architecture = fit_architecture(data, replace(settings, offsets=True))[0]
    logits = (
        architecture.column_logits if settings.offsets else np.tile(architecture.level_logits, (len(data.columns), 1))
    )
    sums = dataset.items.labels.T @ (dataset.totals.training_counts > 0).astype(np.float64)
    return replace(architecture, labels=LabelUnits.of(encoding.sorts, sums), column_logits=logits)


def _predictors(
    dataset: Dataset, architecture: Architecture, label_drive: Floats, settings: RbmSettings
) -> list[ItemSideRbm]:
    """Returns two predictors: with every rating in the items' states, and without the validation ratings."""
    offsets = architecture.column_logits - architecture.level_logits
    labels = dataset.items.labels
    levels = len(architecture.basis)
    drives = dataset.shards.aggregate(user_weights.final_drives, architecture)
    states = [np.hstack([offsets, each + label_drive]) for each in drives]
    counts = dataset.totals.counts
    moments = (
        moments_of(states[0][part], counts[part], labels[part], architecture.labels, levels)
        for part in chunks(len(counts), 8192)
    )
    newcomers = Newcomers.regressed(reduce(add, moments), levels)
    for rows, unrated in zip(states, (counts == 0, dataset.totals.training_counts == 0)):
        rows[unrated] = newcomers.states(architecture.labels, labels[unrated])
    bare = replace(architecture, column_logits=architecture.column_logits[:0])
    return [ItemSideRbm(bare, newcomers, settings.estimate, rows) for rows in states]
