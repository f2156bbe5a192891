"""A worker's part of a round: mini-batches on a local copy of the weights."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints
from sparkcf.models.rbm.conditional.cases import Batch, visits
from sparkcf.models.rbm.conditional.context import Context
from sparkcf.models.rbm.conditional.divergence import Offsets, gradient
from sparkcf.models.rbm.conditional.ensemble import members_of, zeros_like
from sparkcf.models.rbm.conditional.machine import Weights
from sparkcf.models.rbm.conditional.replicas import Replica
from sparkcf.models.rbm.conditional.sampling import Proposal

_MEMORY = 0.99  # of the gradients' mean square, in each step
_MOMENTUM = 0.9
_WARM_UP_STEPS = 20
# These are shares of the items' step. The field's weights are the larger.
_FIELD_RATE = 4
_DIRECT_RATE = 0.32
_LABEL_RATE = 0.28
_MOVED_BY_ROW = ("own", "bias", "shared", "by_user")
_DENSE = ("by_context", "base", "coupling")


class Learner(NamedTuple):
    """The weights, and the mean square of their gradients: by entry for the dense weights, and otherwise by row."""

    weights: Weights
    squares: Weights
    steps: int = 0

    @classmethod
    def starting(cls, weights: Weights) -> "Learner":
        squares = {}
        for name, table in weights._asdict().items():
            shape = (len(table), 1) if name in _MOVED_BY_ROW else table.shape
            squares[name] = np.zeros(shape, np.float32)
        return cls(weights, Weights(**squares))


class Schedule(NamedTuple):
    """The work of some rounds, and which of them the workers are to run now."""

    number: int  # of that round
    rounds: int
    passes: float  # in all the rounds
    batch_size: int
    drawn_items: int
    rate: float
    decay: float  # of the items' own rows, per unit of the rate
    dropout: float
    cd_steps: int
    context: Context
    seed: tuple[int, ...]
    members: int = 1  # of the ensemble


class RoundSums(NamedTuple):
    deltas: Weights
    squared_deltas: Weights  # by row
    squares: Weights
    steps: int


def train_on_replica(replica: Replica, start: Learner, step: Schedule) -> RoundSums:
    """Trains a copy of the weights for one round, and returns how far they moved."""
    if step.members == 1:
        deltas, squares, steps = _train_machine(replica, start, step)
    else:
        deltas, squares, steps = _train_members(replica, start, step)
    squared_deltas = Weights(*(np.einsum("ij,ij->i", each, each)[:, None] for each in deltas))
    return RoundSums(deltas, squared_deltas, squares, steps)


def _train_members(replica: Replica, start: Learner, step: Schedule) -> Learner:
    """Returns what `_train_machine` does, for an ensemble. Each member has random draws of its own."""
    deltas = zeros_like(start.weights)
    squares = zeros_like(start.squares)
    for number, member in enumerate(members_of(start.weights, step.members)):
        alone = Learner(member.weights(start.weights), member.squares(start.squares), start.steps)
        trained = _train_machine(replica, alone, step._replace(seed=(*step.seed, number)))
        member.add_weights(trained.weights, deltas)
        member.add_squares(trained.squares, squares)
    return Learner(deltas, squares, trained.steps)


def _train_machine(replica: Replica, start: Learner, step: Schedule) -> Learner:
    """Returns the weights' deltas, the new mean squares, and this round's steps."""
    weights = Weights(*(each.copy() for each in start.weights))
    squares = Weights(*(each.copy() for each in start.squares))
    momenta = {name: np.zeros_like(getattr(weights, name)) for name in _DENSE}
    rng = np.random.default_rng([*step.seed, step.number, replica.index])  # so that a retried task repeats its draw
    popularity = replica.popularity
    proposal = Proposal.of(popularity.counts[: len(weights.own)], step.drawn_items)
    steps = 0
    with np.errstate(all="ignore"):  # the driver reports weights that stop being finite
        for users, rates in visits(replica.histories, step.passes, (step.number, step.rounds), step.batch_size, rng):
            drawn, corrections = proposal.draw(rng.random())
            batch = Batch.of(replica.histories, users, rates, drawn, step.context, rng)
            if not len(batch.targets):
                continue
            offsets = Offsets(
                of_drawn=(popularity.logits(drawn) + corrections)[batch.periods],
                of_targets=popularity.logits_without(batch.periods, batch.items[batch.targets]),
            )
            steps += 1
            _update(Learner(weights, squares, start.steps + steps), momenta, replica, batch, offsets, step, rng)
        for decayed in (weights.own, weights.by_user):
            decayed *= np.float32(np.exp(-step.decay * step.rate * steps))
        deltas = weights  # they take over the copy's memory
        for moved, before in zip(deltas, start.weights):
            moved -= before
    return Learner(deltas, squares, steps)


def _update(
    now: Learner,
    momenta: dict[str, Floats],
    replica: Replica,
    batch: Batch,
    offsets: Offsets,
    step: Schedule,
    rng: np.random.Generator,
) -> None:
    """Moves the weights in place: by RMSProp for the rows that the batch touched, and by Adam for the dense ones."""
    weights = now.weights
    squares = now.squares
    labels = replica.labels[batch.items]
    used, columns = np.unique(labels.indices, return_inverse=True)
    labels = sp.csr_matrix((labels.data, columns, labels.indptr), (len(batch.items), len(used)))
    head = batch.items[: np.searchsorted(batch.items, len(weights.own))]
    rows = labels @ weights.shared[used]
    rows[: len(head)] += weights.own[head]
    pull = gradient(weights, rows, batch, offsets, step.cd_steps, step.dropout, rng)
    rate = step.rate * min(1, now.steps / _WARM_UP_STEPS)
    filled = 1 - _MEMORY**now.steps  # the mean squares start at 0, and this corrects for that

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
    shares = {"by_context": by_column, "base": by_column, "coupling": by_column[-1]}
    for name, momentum in momenta.items():
        table = getattr(weights, name)
        square = getattr(squares, name)
        slope = getattr(pull, name)
        momentum += (1 - _MOMENTUM) * (slope - momentum)
        square += (1 - _MEMORY) * (slope * slope - square)
        table += momentum * (shares[name] * (rate * filled**0.5)) / (np.sqrt(square) + np.float32(1e-4))
