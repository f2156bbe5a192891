"""A worker's part of a round: mini-batches on a local copy of the weights."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.quantising import in_steps
from sparkcf.models.rbm.conditional.cases import Batch, visits
from sparkcf.models.rbm.conditional.context import Context
from sparkcf.models.rbm.conditional.divergence import Offsets, gradient
from sparkcf.models.rbm.conditional.machine import Weights
from sparkcf.models.rbm.conditional.replicas import Replica
from sparkcf.models.rbm.conditional.sampling import Proposal

_DRAWN_SHARE, _DRAWN_ITEMS = 0.1, (512, 1024)
_MEMORY, _MOMENTUM, _WARM_UP_STEPS = 0.99, 0.9, 20
# As shares of the items' step. The field's weights are the larger.
_FIELD_RATE, _DIRECT_RATE, _LABEL_RATE = 4, 0.32, 0.28
_DELTA_STEP = 1 / 2  # of the rate


class Learner(NamedTuple):
    """The weights, and the mean square of their gradients: by row for the first four, and by entry for the others."""

    weights: Weights
    squares: Weights
    steps: int = 0

    @classmethod
    def starting(cls, weights: Weights) -> "Learner":
        shapes = [(len(each), 1) if place < 4 else each.shape for place, each in enumerate(weights)]
        return cls(weights, Weights(*(np.zeros(shape, np.float32) for shape in shapes)))


class Round(NamedTuple):
    number: int
    rounds: int
    passes: float  # in all the rounds
    batch_size: int
    rate: float
    decay: float  # of the items' own rows, per unit of the rate
    dropout: float
    cd_steps: int
    context: Context
    seed: tuple[int, ...]
    is_rounded: bool = False  # whether the items' rows travel in few bits


class RoundSums(NamedTuple):
    deltas: Weights
    squared_deltas: Weights  # by row
    squares: Weights
    steps: int


def drawn_items(head: int) -> int:
    return int(np.clip(_DRAWN_SHARE * head, *_DRAWN_ITEMS))


def products_per_case(weights: Weights) -> int:
    """Of numbers, in a case's forward pass. Its time follows them."""
    head, width = weights.own.shape
    return weights.by_context.size + 3 * weights.coupling.size + drawn_items(head) * width


def train_on_replica(replica: Replica, start: Learner, step: Round) -> RoundSums:
    weights, squares = (Weights(*(each.copy() for each in group)) for group in start[:2])
    rng = np.random.default_rng([*step.seed, step.number, replica.index])  # so that a retried task repeats its draw
    histories, popularity, steps = replica.histories, replica.popularity, start.steps
    head, momenta = len(weights.own), [np.zeros_like(each) for each in weights[4:]]
    proposal = Proposal.of(popularity.counts[:head], drawn_items(head))
    with np.errstate(all="ignore"):  # the driver reports weights that stop being finite
        for users, rates in visits(histories, step.passes, (step.number, step.rounds), step.batch_size, rng):
            drawn, corrections = proposal.draw(rng.random())
            if len((batch := Batch.of(histories, users, rates, drawn, step.context, rng)).targets):
                of_drawn = (popularity.logits(drawn) + corrections)[batch.periods]
                offsets = Offsets(of_drawn, popularity.logits_without(batch.periods, batch.items[batch.targets]))
                _update(Learner(weights, squares, steps := steps + 1), momenta, replica, batch, offsets, step, rng)
        for shrunk in (weights.own, weights.by_user):
            shrunk *= np.float32(np.exp(-step.decay * step.rate * (steps - start.steps)))
        for moved, before in zip(weights, start.weights):
            moved -= before
        if step.is_rounded:
            in_steps(weights.own, step.rate * _DELTA_STEP)
        sizes = Weights(*(np.einsum("ij,ij->i", each, each)[:, None] for each in weights))
    return RoundSums(weights, sizes, squares, steps - start.steps)


def _update(
    now: Learner,
    momenta: list[Floats],
    replica: Replica,
    batch: Batch,
    offsets: Offsets,
    step: Round,
    rng: np.random.Generator,
) -> None:
    """RMSProp for the rows that the batch touched, and Adam for the dense weights."""
    weights, squares, labels = now.weights, now.squares, replica.labels[batch.items]
    used, columns = np.unique(labels.indices, return_inverse=True)
    labels = sp.csr_matrix((labels.data, columns, labels.indptr), (len(batch.items), len(used)))
    head = batch.items[: np.searchsorted(batch.items, len(weights.own))]
    rows = labels @ weights.shared[used]
    rows[: len(head)] += weights.own[head]
    pull = gradient(weights, rows, batch, offsets, step.cd_steps, step.dropout, rng)
    rate, filled = step.rate * min(1, now.steps / _WARM_UP_STEPS), 1 - _MEMORY**now.steps

    def move_rows(table: Floats, square: Floats, chosen: Ints | slice, pull: Floats, rate: float) -> None:
        square *= _MEMORY
        square[chosen] += np.einsum("ij,ij->i", pull, pull)[:, None] * ((1 - _MEMORY) / pull.shape[1])
        pull *= rate / (np.sqrt(square[chosen] / filled) + np.float32(1e-3))
        table[chosen] += pull

    move_rows(weights.shared, squares.shared, used, labels.T @ pull.rows, _LABEL_RATE * rate)
    move_rows(weights.own, squares.own, head, pull.rows[: len(head)], rate)
    move_rows(weights.bias, squares.bias, head, pull.bias[: len(head)], rate)
    if len(weights.by_user):
        move_rows(weights.by_user, squares.by_user, slice(None), pull.by_user, rate)
    by_column = np.repeat(np.array([_FIELD_RATE, _DIRECT_RATE], np.float32), weights.coupling.shape)
    for place, share in enumerate((by_column, by_column, by_column[-1])):
        table, square, each = weights[4 + place], squares[4 + place], pull[3 + place]
        momenta[place] += (1 - _MOMENTUM) * (each - momenta[place])
        square += (1 - _MEMORY) * (each * each - square)
        table += momenta[place] * (share * (rate * filled**0.5)) / (np.sqrt(square) + np.float32(1e-4))
