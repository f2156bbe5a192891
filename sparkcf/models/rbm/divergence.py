"""A worker's part: contrastive divergence over mini-batches, on a local copy of the weights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.holdout import RatedPairs, judged_pairs
from sparkcf.core.metrics import squared_error
from sparkcf.core.numerics.batches import Layout, fill, lay_out
from sparkcf.core.numerics.compiled import compiled
from sparkcf.core.numerics.sparse import dense_rows, scatter_add
from sparkcf.models.predictor import with_zero_row
from sparkcf.models.rbm import loops
from sparkcf.models.rbm.cases import Cases, CaseShard
from sparkcf.models.rbm.machine import Architecture, Weights, hidden_drive, rating_distribution
from sparkcf.models.rbm.offsets import OffsetSolver
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.units import softmax_columns


@dataclass(frozen=True)
class Batch:
    """Cases of like length. Padding has the level past the last, which stands for no rating."""

    columns: Ints  # (cases, length)
    levels: Ints  # (cases, length)
    offsets: Floats  # (cases, levels)
    labels: Floats


@dataclass(frozen=True)
class Batches:
    index: int
    layout: Layout
    columns: Ints
    levels: Ints
    offsets: Floats
    labels: Sparse
    judged: Cases  # the cases that have validation ratings
    judged_offsets: Floats
    held_out: RatedPairs

    def batch(self, number: int) -> Batch:
        rows, slots, shape = self.layout.batch(number)
        columns = self.columns[slots].reshape(shape)
        levels = self.levels[slots].reshape(shape)
        return Batch(columns, levels, self.offsets[rows], dense_rows(self.labels, rows))


@dataclass(frozen=True)
class Step:
    """What the driver asks of one round."""

    weights: Weights
    gains: Floats  # per direction
    epoch: int
    part: int
    parts: int
    to_validate: Weights | None


class StepSums(NamedTuple):
    delta: Weights
    activity: Floats  # per hidden unit
    cases: int
    validation: Floats


def batch_cases(shard: CaseShard, architecture: Architecture, trained: Bools, settings: RbmSettings) -> Batches:
    cases = shard.training()
    scale = architecture.scale
    ratings = cases.ratings
    offsets = np.zeros((len(cases), len(scale.levels)), np.float32)
    if settings.offsets:
        offsets = OffsetSolver.of(scale).for_rows(ratings, architecture.column_logits)
    layout, source = lay_out(ratings.indptr, settings.batch_size)
    columns = fill(ratings.indices, source, 0)
    levels = fill(scale.level_of(ratings.data), source, len(scale.levels))
    held = judged_pairs(shard.cases.ratings, shard.held_out, trained)
    judged, rows = np.unique(held.rows, return_inverse=True)
    training = offsets[layout.rows], cases.labels[layout.rows]
    return Batches(
        shard.index, layout, columns, levels, *training, cases[judged], offsets[judged], held._replace(rows=rows)
    )


def train_on_shard(batches: Batches, architecture: Architecture, step: Step, settings: RbmSettings) -> StepSums:
    # Seeded by shard, not by task attempt, so that a retried task repeats its draw.
    order = np.random.default_rng([settings.seed, step.epoch, batches.index]).permutation(len(batches.layout))
    rng = np.random.default_rng([settings.seed, step.epoch, batches.index, step.part + 1])
    local = Weights(*(each.copy() for each in step.weights))
    activity = np.zeros(len(local.hidden))
    count = 0
    with np.errstate(all="ignore"):  # the driver reports weights that stop being finite
        move = compiled_update if settings.cd_steps == 1 and compiled(loops.gibbs_step) else update
        for number in order[step.part :: step.parts]:
            hidden = move(local, architecture, batches.batch(number), step, settings, rng)
            activity = activity + hidden.sum(0)
            count = count + len(hidden)
        for moved, start in zip(local, step.weights):
            moved -= start
        error = np.zeros(2) if step.to_validate is None else validation_error(batches, architecture, step.to_validate)
    return StepSums(local, activity, count, error)


def update(
    weights: Weights,
    architecture: Architecture,
    batch: Batch,
    step: Step,
    settings: RbmSettings,
    rng: np.random.Generator,
) -> Floats:
    """Makes one CD-k update in place (equations 12, 21 and 28), and returns the cases' hidden probabilities."""
    basis = architecture.basis
    units = architecture.labels
    count, length = batch.columns.shape
    _, directions, hidden = weights.rating.shape
    gathered = weights.rating.take(batch.columns, 0).reshape(count, -1, hidden)
    real = (batch.levels < len(basis))[:, :, None]
    logits = architecture.column_logits.take(batch.columns, 0).transpose(2, 0, 1) + batch.offsets.T[:, :, None]
    logits = logits.reshape(len(basis), -1)

    def hidden_given(ratings: Floats, labels: Floats) -> Floats:
        return expit(weights.hidden + labels @ weights.label + (ratings.reshape(count, 1, -1) @ gathered)[:, 0])

    ratings = with_zero_row(basis).take(batch.levels, 0)
    labels, observed = units.centred(batch.labels)
    active = reconstructed = hidden_given(ratings, labels)
    for _ in range(settings.cd_steps):
        state = (rng.random(active.shape, np.float32) < reconstructed) - np.float32(0.5)
        levels = softmax_columns(basis @ (gathered @ state[:, :, None]).reshape(-1, directions).T + logits)
        # Labels are always sampled: on probabilities, the hidden units learn to copy even labels that say nothing.
        on = units.sample(units.probabilities(state @ weights.label.T), rng)
        if settings.cd_steps > 1:  # one step is less noisy on probabilities, but a chain must sample to be exact
            levels = sample_levels(levels, rng)
        reconstructed_ratings = (levels.T @ basis).reshape(count, length, directions) * real
        reconstructed_labels = (on - units.rate) * observed
        reconstructed = hidden_given(reconstructed_ratings, reconstructed_labels)

    positive, negative = _move_others(
        weights, (labels, active), (reconstructed_labels, reconstructed), settings.learning_rate
    )
    rows = (batch.columns[:, :, None] * directions + np.arange(directions, dtype=np.int32)).reshape(count, -1)
    flat = weights.rating.reshape(-1, hidden)
    scatter_add(flat, rows, ratings * step.gains, positive)
    scatter_add(flat, rows, reconstructed_ratings * step.gains, -negative)
    return active


def compiled_update(
    weights: Weights,
    architecture: Architecture,
    batch: Batch,
    step: Step,
    settings: RbmSettings,
    rng: np.random.Generator,
) -> Floats:
    """Does what `update` does for one Gibbs step, with the same draws."""
    gibbs_step = compiled(loops.gibbs_step)
    move_weights = compiled(loops.move_weights)
    assert gibbs_step and move_weights
    basis = architecture.basis
    units = architecture.labels
    ratings = with_zero_row(basis).take(batch.levels, 0)
    labels, observed = units.centred(batch.labels)
    active = weights.hidden + labels @ weights.label
    draws = rng.random(active.shape, np.float32)
    reconstructed_ratings = np.zeros_like(ratings)
    drive = np.zeros_like(active)
    given = weights.rating, basis, architecture.column_logits, batch.columns, batch.levels, batch.offsets, draws
    gibbs_step(*given, active, reconstructed_ratings, drive)
    state = (draws < active) - np.float32(0.5)
    reconstructed_labels = (units.sample(units.probabilities(state @ weights.label.T), rng) - units.rate) * observed
    reconstructed = expit(weights.hidden + reconstructed_labels @ weights.label + drive)
    positive, negative = _move_others(
        weights, (labels, active), (reconstructed_labels, reconstructed), settings.learning_rate
    )
    gains = np.tile(step.gains, (ratings.shape[1], 1))
    move_weights(weights.rating, batch.columns, ratings * gains, reconstructed_ratings * gains, positive, negative)
    return active


def _move_others(
    weights: Weights, seen: tuple[Floats, Floats], reconstructed: tuple[Floats, Floats], rate: float
) -> tuple[Floats, Floats]:
    """Moves all but the rating weights by each phase's labels and hidden units. Returns each phase's step."""
    positive = rate * (seen[1] - 0.5)
    negative = rate * (reconstructed[1] - 0.5)
    weights.label[:] += seen[0].T @ positive - reconstructed[0].T @ negative
    weights.hidden[:] += (positive - negative).sum(0)
    return positive, negative


def validation_error(batches: Batches, architecture: Architecture, weights: Weights) -> Floats:
    rows, columns, ratings = batches.held_out
    drive = hidden_drive(weights, architecture, batches.judged)
    logits = batches.judged_offsets[rows] + architecture.column_logits[columns]
    probabilities = rating_distribution(drive, rows, weights.rating, columns, architecture.basis, logits)
    return squared_error(probabilities @ architecture.scale.levels, ratings, architecture.scale)


def sample_levels(probabilities: Floats, rng: np.random.Generator) -> Floats:
    drawn = (np.cumsum(probabilities[:-1], 0) < rng.random(probabilities.shape[1])).sum(0)
    return np.eye(len(probabilities), dtype=np.float32)[:, drawn]
