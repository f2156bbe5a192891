"""A worker's part: contrastive divergence over mini-batches, on a local copy of the weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from sparkcf.arrays import Bools, Floats, Ints, Sparse
from sparkcf.data.users import Users, UserShard
from sparkcf.engine.batches import Layout, fill, lay_out, scatter_add
from sparkcf.models.predictor import with_zero_row
from sparkcf.models.rbm.machine import Architecture, Weights, hidden_drive, rating_distribution
from sparkcf.models.rbm.offsets import OffsetRule
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.units import softmax_columns
from sparkcf.models.validation import judged_pairs, squared_error


@dataclass(frozen=True)
class Batch:
    """Cases of like length. Padding is the last column at the level past the last."""

    columns: Ints  # (cases, length)
    levels: Ints  # (cases, length)
    offsets: Floats  # (cases, levels)
    labels: Sparse


@dataclass(frozen=True)
class Cases:
    index: int
    layout: Layout
    columns: Ints
    levels: Ints
    offsets: Floats
    labels: Sparse
    judged: Users  # the cases that have validation ratings
    judged_offsets: Floats
    held_out: tuple[Ints, Ints, Floats]

    def batch(self, number: int) -> Batch:
        rows, slots, shape = self.layout.batch(number)
        columns, levels = self.columns[slots].reshape(shape), self.levels[slots].reshape(shape)
        return Batch(columns, levels, self.offsets[rows], self.labels[rows])


@dataclass(frozen=True)
class Step:
    """What the driver asks of one round."""

    weights: Weights
    gains: Floats  # per direction
    epoch: int
    part: int
    parts: int
    to_validate: Weights | None


def prepare_cases(shard: UserShard, architecture: Architecture, trained: Bools, settings: RbmSettings) -> Cases:
    cases, scale = shard.training(), architecture.scale
    ratings = cases.ratings
    offsets = np.zeros((len(cases), len(scale.levels)), np.float32)
    if settings.offsets:
        offsets = OffsetRule.of(scale).for_rows(ratings, architecture.column_logits)
    layout, source = lay_out(ratings.indptr, settings.batch_size)
    columns, levels = (
        fill(ratings.indices, source, ratings.shape[1]),
        fill(scale.level_of(ratings.data), source, len(scale.levels)),
    )
    rows, held_columns, held = judged_pairs(shard, trained)
    judged, rows = np.unique(rows, return_inverse=True)
    training = offsets[layout.rows], cases.labels[layout.rows]
    return Cases(
        shard.index, layout, columns, levels, *training, cases[judged], offsets[judged], (rows, held_columns, held)
    )


def train_on_shard(cases: Cases, architecture: Architecture, step: Step, settings: RbmSettings) -> dict[str, Any]:
    # Seeded by shard, not by task attempt, so that a retried task repeats its draw.
    order = np.random.default_rng([settings.seed, step.epoch, cases.index]).permutation(len(cases.layout))
    rng = np.random.default_rng([settings.seed, step.epoch, cases.index, step.part + 1])
    local = {name: value.copy() for name, value in step.weights.items()}
    activity, count = np.zeros(len(local["hidden"])), 0
    with np.errstate(all="ignore"):  # the driver reports weights that stop being finite
        for number in order[step.part :: step.parts]:
            hidden = update(local, architecture, cases.batch(number), step, settings, rng)
            activity, count = activity + hidden.sum(0), count + len(hidden)
        for name, value in step.weights.items():
            local[name] -= value
        error = np.zeros(2) if step.to_validate is None else validation_error(cases, architecture, step.to_validate)
    return {"delta": local, "activity": activity, "cases": count, "validation": error}


def update(
    weights: Weights,
    architecture: Architecture,
    batch: Batch,
    step: Step,
    settings: RbmSettings,
    rng: np.random.Generator,
) -> Floats:
    """One CD-k update in place (equations 12 and 21). Returns the cases' hidden probabilities."""
    basis, units = architecture.basis, architecture.labels
    (count, length), (_, directions, hidden) = batch.columns.shape, weights["rating"].shape
    gathered = weights["rating"].take(batch.columns, 0).reshape(count, -1, hidden)
    real = (batch.levels < len(basis))[:, :, None]
    logits = architecture.column_logits.take(batch.columns, 0).transpose(2, 0, 1) + batch.offsets.T[:, :, None]
    logits = logits.reshape(len(basis), -1)

    def hidden_given(ratings: Floats, labels: Floats) -> Floats:
        return expit(weights["hidden"] + labels @ weights["label"] + (ratings.reshape(count, 1, -1) @ gathered)[:, 0])

    ratings = with_zero_row(basis).take(batch.levels, 0)
    labels, observed = units.centred(batch.labels)
    active = dreamt = hidden_given(ratings, labels)
    for _ in range(settings.cd_steps):
        state = (rng.random(active.shape, np.float32) < dreamt) - np.float32(0.5)
        levels = softmax_columns(basis @ (gathered @ state[:, :, None]).reshape(-1, directions).T + logits)
        # Labels are always sampled: on probabilities, the hidden units learn to copy even labels that say nothing.
        on = units.sample(units.probabilities(state @ weights["label"].T), rng)
        if settings.cd_steps > 1:  # one step is less noisy on probabilities, but a chain must sample to be exact
            levels = _sample_levels(levels, rng)
        dreamt_ratings = (levels.T @ basis).reshape(count, length, directions) * real
        dreamt_labels = (on - units.rate) * observed
        dreamt = hidden_given(dreamt_ratings, dreamt_labels)

    positive, negative = settings.learning_rate * (active - 0.5), settings.learning_rate * (dreamt - 0.5)
    rows = (batch.columns[:, :, None] * directions + np.arange(directions, dtype=np.int32)).reshape(count, -1)
    flat = weights["rating"].reshape(-1, hidden)
    scatter_add(flat, rows, ratings * step.gains, positive)
    scatter_add(flat, rows, dreamt_ratings * step.gains, -negative)
    weights["label"] += labels.T @ positive - dreamt_labels.T @ negative
    weights["hidden"] += (positive - negative).sum(0)
    return active


def validation_error(cases: Cases, architecture: Architecture, weights: Weights) -> Floats:
    rows, columns, ratings = cases.held_out
    drive = hidden_drive(weights, architecture, cases.judged)
    logits = cases.judged_offsets[rows] + architecture.column_logits[columns]
    probabilities = rating_distribution(drive, rows, weights["rating"], columns, architecture.basis, logits)
    return squared_error(probabilities @ architecture.scale.levels, ratings, architecture.scale)


def _sample_levels(probabilities: Floats, rng: np.random.Generator) -> Floats:
    drawn = (np.cumsum(probabilities[:-1], 0) < rng.random(probabilities.shape[1])).sum(0)
    return np.eye(len(probabilities), dtype=np.float32)[:, drawn]
