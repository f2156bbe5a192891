"""A worker's part on events: contrastive divergence over mini-batches, on a local copy of the weights."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.sparse import pattern, row_numbers
from sparkcf.core.users import Users, UserShard
from sparkcf.models.rbm.cases import Cases
from sparkcf.models.rbm.machine import Weights
from sparkcf.models.rbm.settings import EventSteps
from sparkcf.models.rbm.softmax_machine import SoftmaxRbm
from sparkcf.models.validation import judging_users, list_sums

# A batch's softmax runs over its users' items and about this many drawn ones.
# So a step's cost does not grow with the catalogue.
_DRAWN_ITEMS = 1500
_MOST_ITEMS_PER_USER = 1000  # those who have more are left out, as long as they are very few
_LABEL_RATE = 0.3  # of the items' step
_MOST_USERS_PER_DECAY = 8000  # with less decay than that, the hidden units saturate


@dataclass(frozen=True)
class EventCases:
    index: int
    cases: Cases  # the users with events
    judging: tuple[Users, Sparse]

    @classmethod
    def of(cls, shard: UserShard, everything: bool) -> "EventCases":
        cases = Cases.of(shard.visible(everything))
        most = max(_MOST_ITEMS_PER_USER, np.quantile(np.r_[cases.counts, 0], 0.99))
        usable = np.flatnonzero((cases.counts > 0) & (cases.counts <= most))
        return cls(shard.index, Cases(pattern(cases.ratings), cases.labels)[usable], judging_users(shard))


class Round(NamedTuple):
    number: int
    batches: int  # per shard
    users: int  # in all the shards
    item_share: Floats  # of the users who have each item
    validates: bool


class RoundSums(NamedTuple):
    delta: Weights
    validation: Floats


def train_on_shard(shard: EventCases, machine: SoftmaxRbm, step: Round, settings: EventSteps) -> RoundSums:
    validation = list_sums(machine, *shard.judging) if step.validates else np.zeros(2)
    local = Weights(*(each.copy() for each in machine.weights))
    size = min(settings.batch_size, len(shard.cases))
    rng = np.random.default_rng([settings.seed, step.number, shard.index])  # so that a retried task repeats its draw
    # Each round goes on through one shuffled order from where the last one stopped.
    order = np.random.default_rng([settings.seed, shard.index]).permutation(len(shard.cases))
    with np.errstate(all="ignore"):  # the driver reports weights that stop being finite
        for number in range(step.batches if size else 0):
            first = (step.number * step.batches + number) * size
            batch = shard.cases[order[(first + np.arange(size)) % len(order)]]
            _update(replace(machine, weights=local), batch, step, settings, rng)
        for moved, start in zip(local, machine.weights):
            moved -= start
    return RoundSums(local, validation)


def sampled_columns(seen: Sparse, item_share: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Returns the items of the batch's softmax, and each one's chance of being there for a user who lacks it."""
    by_draw = min(1.0, _DRAWN_ITEMS / len(item_share))
    present = rng.random(len(item_share), np.float32) < by_draw
    present[seen.indices] = True
    columns = np.flatnonzero(present)
    return columns, 1 - (1 - by_draw) * (1 - item_share[columns]) ** (seen.shape[0] - 1)


def gradient(
    machine: SoftmaxRbm, batch: Cases, columns: Ints, chances: Floats, cd_steps: int, rng: np.random.Generator
) -> tuple[Weights, Floats]:
    """Returns CD-k for the chosen columns, and each one's mass in the two phases. A user with n items counts n^-1/2."""
    weights = machine.weights
    units = machine.labels
    counts = batch.counts
    rows = row_numbers(batch.ratings.indptr)
    places = np.searchsorted(columns, batch.ratings.indices)
    table = weights.rating[columns]
    root = np.sqrt(counts, dtype=np.float32)[:, None]
    shares = machine.popularity[columns] / chances.astype(np.float32)
    usual = shares / shares.sum()
    biases = np.log(shares)
    labels, observed = units.centred(batch.labels.toarray())

    def hidden_given(mean_rows: Floats, labels: Floats) -> Floats:
        return expit(weights.hidden + labels @ weights.label + root * (mean_rows - usual @ table))

    seen = sp.csr_matrix((1 / root[rows, 0] ** 2, places, batch.ratings.indptr), (len(batch), len(columns)))
    active = reconstructed = hidden_given(seen @ table, labels)
    for _ in range(cd_steps):
        state = (rng.random(active.shape, np.float32) < reconstructed) - np.float32(0.5)
        visible = state @ table.T + biases
        visible -= visible.max(1, keepdims=True)
        np.exp(np.maximum(visible, -40, out=visible), out=visible)
        visible[rows, places] *= chances[places]  # a user's own items are always there
        visible /= visible.sum(1, keepdims=True)
        if cd_steps > 1:  # one step is less noisy on probabilities, but a chain must sample to be exact
            visible = rng.multinomial(counts, visible / visible.sum(1, np.float64, keepdims=True)) / root**2
            visible = visible.astype(np.float32)
        reconstructed_labels = (units.sample(units.probabilities(state @ weights.label.T), rng) - units.rate) * observed
        reconstructed = hidden_given(visible @ table, reconstructed_labels)

    positive = active - np.float32(0.5)
    negative = reconstructed - np.float32(0.5)
    change = (root * (positive - negative)).sum(0)
    by_item = seen.T @ (root * positive) - visible.T @ (root * negative) - np.outer(usual, change)
    pull = Weights(by_item, labels.T @ positive - reconstructed_labels.T @ negative, (positive - negative).sum(0))
    return pull, root[:, 0] @ visible + seen.T @ root[:, 0]


def _update(machine: SoftmaxRbm, batch: Cases, step: Round, settings: EventSteps, rng: np.random.Generator) -> None:
    columns, chances = sampled_columns(batch.ratings, step.item_share, rng)
    pull, mass = gradient(machine, batch, columns, chances, settings.cd_steps, rng)
    weights = machine.weights
    rate = settings.learning_rate / (1 + step.number / 2)
    share = len(batch) / min(step.users, _MOST_USERS_PER_DECAY)
    rates = (rate / (0.5 + mass)).astype(np.float32)[:, None]  # the mass is about the curvature; a fixed rate diverges
    decay = np.minimum(rates * (settings.weight_decay * share / chances[:, None]), 1).astype(np.float32)
    weights.rating[columns] = weights.rating[columns] * (1 - decay) + rates * pull.rating
    rate *= _LABEL_RATE / len(batch)
    weights.label[:] += rate * pull.label - min(rate * settings.label_decay * share, 1) * weights.label
    weights.hidden[:] += rate * pull.hidden
