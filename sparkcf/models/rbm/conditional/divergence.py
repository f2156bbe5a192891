"""Contrastive divergence for one mini-batch."""

from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.sparse import scatter_add
from sparkcf.models.rbm.conditional.cases import Batch
from sparkcf.models.rbm.conditional.context import lengths
from sparkcf.models.rbm.conditional.machine import Weights, centred_means

_ITEMS_PER_GROUP = 32
_SHARE_WITHOUT_HISTORY = 0.1


class Offsets(NamedTuple):
    """What is added to the logits and is not learnt."""

    of_drawn: Floats  # (cases, drawn)
    of_targets: Floats


class Gradient(NamedTuple):
    """The gradient of the log likelihood. `rows` and `bias` are for the batch's items."""

    rows: Floats
    bias: Floats
    by_user: Floats
    by_context: Floats
    base: Floats
    coupling: Floats


def gradient(
    weights: Weights, rows: Floats, batch: Batch, offsets: Offsets, steps: int, dropout: float, rng: np.random.Generator
) -> Gradient:
    """Returns the CD-k gradient, given the `rows` of V for the batch's items.

    The chain starts at the hidden units' means given the history. That is how lists are made, and it is more accurate
    than starting at the answer. Each reconstruction is sampled: one that feeds the softmax's mean back to the hidden
    units collapses.
    """
    coupling = weights.coupling
    kept_rows = _dropout_mask(rows.shape, dropout, rng)
    rows = rows * kept_rows
    bias = weights.bias[:, 0].take(batch.items, mode="clip")

    # The context drives the hidden units' field, and the items directly.
    units = batch.sums(rows)
    sizes = lengths(units)
    if dropout and len(weights.by_user):  # or the history would explain everything, and a newcomer's labels nothing
        sizes[rng.random(len(sizes)) < _SHARE_WITHOUT_HISTORY] = np.inf
    units /= sizes
    contexts = units.reshape(len(units), -1)
    drive = contexts @ weights.by_context + weights.base
    if len(weights.by_user):
        drive += batch.labels @ weights.by_user
    field, direct = np.split(drive, [len(coupling)], axis=1)
    answers = rows[batch.targets]
    drawn = rows[batch.drawn]
    of_drawn = offsets.of_drawn + bias[batch.drawn]
    of_answers = offsets.of_targets + bias[batch.targets]

    # The Gibbs chain picks an item from the softmax over the answer and the drawn items, and then the hidden units.
    state = centred_means(field)
    for step in range(steps):
        vectors = direct + state @ coupling
        logits = vectors @ drawn.T
        own = np.einsum("cr,cr->c", vectors, answers) + of_answers
        logits += of_drawn
        logits *= batch.is_open
        most = np.maximum(logits.max(1), own)
        logits -= most[:, None]
        chances = np.exp(np.maximum(logits, -40, out=logits), out=logits)
        chances *= batch.is_open
        picked, totals = _sampled(chances, np.exp(own - most), rng)
        picked = np.where(picked < len(drawn), batch.drawn.take(picked, mode="clip"), batch.targets)
        reconstructed = centred_means(field + rows[picked] @ coupling.T)
        if step + 1 < steps:
            state = (rng.random(state.shape, np.float32) - 0.5 < reconstructed) - np.float32(0.5)

    # Each phase is the softmax's expectation at `state`, and what the phase's own item then adds to the hidden units.
    chances /= totals[:, None]
    missed = (1 - np.exp(own - most) / totals)[:, None]
    positive = centred_means(field + answers @ coupling.T) - state
    negative = reconstructed - state
    by_direct = missed * answers - chances @ drawn
    by_drive = np.hstack([positive - negative, by_direct])
    by_coupling = positive.T @ answers - negative.T @ rows[picked] + state.T @ by_direct

    # The chain rule leads back through the contexts and their lengths to the rows.
    by_unit = (by_drive @ weights.by_context.T).reshape(units.shape)
    by_context = contexts.T @ by_drive
    units *= np.einsum("csr,csr->cs", by_unit, units)[:, :, None]
    by_unit -= units
    by_unit /= sizes
    by_row = batch.onto_rows(by_unit)
    by_row[batch.drawn] -= chances.T @ vectors
    ones = np.ones((len(picked), 1), np.float32)
    scatter_add(by_row, batch.targets[:, None], ones, missed * vectors + positive @ coupling)
    scatter_add(by_row, picked[:, None], -ones, negative @ coupling)
    by_row *= kept_rows
    by_bias = np.bincount(batch.targets, missed[:, 0], len(rows)).astype(np.float32)
    by_bias[batch.drawn] -= chances.sum(0)
    by_user = batch.labels.T @ by_drive if len(weights.by_user) else weights.by_user
    return Gradient(by_row, by_bias[:, None], by_user, by_context, by_drive.sum(0, keepdims=True), by_coupling)


def _dropout_mask(shape: tuple[int, ...], dropout: float, rng: np.random.Generator) -> Floats:
    """Returns 0 for a dropped entry and a scale for a kept one. Random bytes cost a fraction of random floats."""
    least = round(256 * dropout)
    draws = np.frombuffer(rng.bytes(int(np.prod(shape))), np.uint8).reshape(shape)
    return (draws >= least) * np.float32(256 / (256 - least))


def _sampled(chances: Floats, of_answers: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Returns a column drawn from each row, or one past the last for the answer, and each row's total.

    For speed, a group of columns is drawn first.
    """
    count, width = chances.shape
    groups = np.cumsum(np.add.reduceat(chances, np.arange(0, width, _ITEMS_PER_GROUP), 1), 1)
    totals = groups[:, -1] + of_answers
    everyone = np.arange(count)
    draws = rng.random(count, np.float32) * totals
    group = (groups <= draws[:, None]).sum(1)
    draws -= np.where(group > 0, groups[everyone, group - 1], 0)
    columns = np.minimum(group[:, None] * _ITEMS_PER_GROUP + np.arange(_ITEMS_PER_GROUP), width - 1)
    within = (np.cumsum(chances[everyone[:, None], columns], 1)[:, :-1] <= draws[:, None]).sum(1)
    return np.where(group < groups.shape[1], columns[everyone, within], width), totals
