"""A shard's part of the item-side machine, when its users' weights stay in it. Only item-sized sums leave it."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Sparse
from sparkcf.core.holdout import RatedPairs, judged_pairs
from sparkcf.core.metrics import squared_error
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import row_numbers, with_values
from sparkcf.core.users import UserShard
from sparkcf.models.rbm.divergence import sample_levels
from sparkcf.models.rbm.machine import Architecture, Weights, rating_distribution
from sparkcf.models.rbm.offsets import OffsetSolver
from sparkcf.models.rbm.parameter_server import ParameterServer
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.training import initial_weights
from sparkcf.models.rbm.units import ordinal_gains, softmax_columns


@dataclass
class UserWeights:
    index: int
    ratings: Sparse  # (users, items), without the validation rows
    offsets: Floats  # (users, levels)
    held_out: RatedPairs
    server: ParameterServer  # of the users' weights alone
    reconstructed: Floats  # (ratings, directions): the last reconstruction
    validation: Floats


class Message(NamedTuple):
    """What the driver tells the shards. Each array has a row per item."""

    architecture: Architecture  # whose column logits are the items'
    settings: RbmSettings
    number: int
    hidden_on: Bools  # the sample to reconstruct from
    phases: tuple[Floats, Floats] | None  # the hidden units' centred means, given the ratings and given `reconstructed`
    served_drive: Floats | None  # to validate


class Drives(NamedTuple):
    seen: Floats
    reconstructed: Floats
    validation: Floats


def start(
    shard: UserShard, architecture: Architecture, trained: Bools, settings: RbmSettings, count: int
) -> UserWeights:
    ratings = shard.training().ratings
    scale = architecture.scale
    gains = ordinal_gains(architecture.basis.shape[1], settings.ordinal)
    weights = initial_weights(ratings.shape[0], 0, gains, settings, False, [settings.seed, shard.index])
    return UserWeights(
        shard.index,
        ratings,
        OffsetSolver.of(scale).for_rows(ratings, architecture.column_logits),
        judged_pairs(shard.users.ratings, shard.held_out, trained),
        ParameterServer(weights, settings, count, 1, len(scale.levels)),
        np.zeros((ratings.nnz, len(gains)), np.float32),
        np.zeros(2),
    )


def step(state: UserWeights, message: Message) -> UserWeights:
    """Validates, moves the weights by the last round's two phases (equation 21), and reconstructs afresh."""
    architecture = message.architecture
    server = state.server
    with np.errstate(all="ignore"):  # the server reports weights that stop being finite
        if message.served_drive is not None:
            users, items, ratings = state.held_out
            logits = state.offsets[users] + architecture.column_logits[items]
            levels = architecture.scale.levels
            chances = rating_distribution(
                message.served_drive, items, server.served.rating, users, architecture.basis, logits
            )
            state.validation = squared_error(chances @ levels, ratings, architecture.scale)
        if message.phases is not None:
            delta = gradient(state.ratings, _seen(state.ratings, architecture), state.reconstructed, *message.phases)
            delta *= message.settings.learning_rate * ordinal_gains(delta.shape[1], message.settings.ordinal)[:, None]
            server.step(Weights(delta, *map(np.zeros_like, server.weights[1:])))
        state.reconstructed = _reconstruction(state, message)
    return state


def drives(state: UserWeights, message: Message) -> Drives:
    ratings = state.ratings
    weights = state.server.weights.rating
    seen = item_drive(ratings, _seen(ratings, message.architecture), weights)
    return Drives(seen, item_drive(ratings, state.reconstructed, weights), state.validation)


def served_weights(state: UserWeights) -> Floats:
    """Returns the served weights as an item-side model's states, whose offsets are worked out afresh."""
    weights = state.server.served.rating
    return np.hstack([state.offsets, weights.reshape(len(weights), weights.shape[1] * weights.shape[2])])


def final_drives(shard: UserShard, architecture: Architecture) -> tuple[Floats, Floats]:
    """Returns the items' drives with every rating, and without the validation ratings."""
    levels, directions = architecture.basis.shape
    flat = shard.users.state[:, levels:]
    weights = flat.reshape(len(flat), directions, flat.shape[1] // directions)
    every = shard.users.ratings
    training = shard.training().ratings
    return item_drive(every, _seen(every, architecture), weights), item_drive(
        training, _seen(training, architecture), weights
    )


def item_drive(ratings: Sparse, values: Floats, weights: Floats) -> Floats:
    """Returns this shard's terms of equation 19 as (items, hidden), from a value per rating and direction."""
    terms = (with_values(ratings, each).T @ weights[:, direction] for direction, each in enumerate(values.T.copy()))
    return reduce(np.add, terms)


def gradient(ratings: Sparse, seen: Floats, reconstructed: Floats, positive: Floats, negative: Floats) -> Floats:
    """Returns the gradient of the users' weights, as (users, directions, hidden)."""
    phases = zip(seen.T.copy(), reconstructed.T.copy())
    return np.stack(
        [with_values(ratings, data) @ positive - with_values(ratings, model) @ negative for data, model in phases], 1
    )


def _seen(ratings: Sparse, architecture: Architecture) -> Floats:
    return architecture.basis.take(architecture.scale.level_of(ratings.data), 0)


def _reconstruction(state: UserWeights, message: Message) -> Floats:
    architecture = message.architecture
    settings = message.settings
    weights = state.server.weights.rating
    users = row_numbers(state.ratings.indptr)
    items = state.ratings.indices
    hidden = message.hidden_on - np.float32(0.5)
    rng = np.random.default_rng([settings.seed, message.number, state.index])
    reconstructed = np.empty_like(state.reconstructed)
    for part in chunks(len(users), 1024):
        energies = np.einsum("ndh,nh->dn", weights.take(users[part], 0), hidden.take(items[part], 0))
        logits = state.offsets.take(users[part], 0) + architecture.column_logits.take(items[part], 0)
        levels = softmax_columns(architecture.basis @ energies + logits.T)
        reconstructed[part] = (sample_levels(levels, rng) if settings.cd_steps > 1 else levels).T @ architecture.basis
    return reconstructed
