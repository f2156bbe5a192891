"""What each kind of event is worth: how well its items foretell what the user goes on to choose."""

import logging
from dataclasses import replace

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.goal import Goal
from sparkcf.core.holdout import Holdout, to_find
from sparkcf.core.interactions import NO_KIND
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.statistics.spectrum import Spectrum

log = logging.getLogger(__name__)

_SAMPLED_USERS = 5000
_FEWEST_USERS = 20  # who have a kind, for its weight to be learnt
_MOST_WEIGHT = 10.0  # so that one event cannot outweigh a whole history


def learn_kind_weights(dataset: Dataset, spectrum: Spectrum) -> Goal:
    """Returns the goal with a weight for each kind.

    A kind's weight is its events' affinity to the held-out items, over that of all the same users' events.
    """
    goal = dataset.goal
    stated = dataset.settings.kinds
    if len(goal.kinds) < 2 or all(stated.get(name) for name in goal.kinds):
        return goal
    hashes = dataset.items.vocabulary.hashes
    per_shard = _SAMPLED_USERS // dataset.shards.count + 1
    samples = dataset.shards.aggregate(_affinities, _item_vectors(spectrum), dataset.holdout, hashes, goal, per_shard)
    by_kind = np.concatenate([sample[0] for sample in samples])
    overall = np.concatenate([sample[1] for sample in samples])
    weights = [stated.get(name) or shrunk_ratio(mine, overall) for name, mine in zip(goal.kinds, by_kind.T)]
    shown = (f"{name or '(blank)'} {weight:.2g}" for name, weight in zip(goal.kinds, weights))
    log.info(f"Weights of the kinds: {', '.join(shown)}. To state one: --set kinds.NAME=WEIGHT")
    return replace(goal, weights=weights)


def shrunk_ratio(mine: Floats, overall: Floats) -> float:
    """Returns the ratio of two sums over users, drawn towards 1 by its standard error. `mine` is NaN for some."""
    known = ~np.isnan(mine)
    mine = mine[known]
    overall = overall[known]
    if len(mine) < _FEWEST_USERS or overall.sum() <= 0:
        return 1.0
    ratio = mine.sum() / overall.sum()
    variance = np.square(mine - ratio * overall).sum() / overall.sum() ** 2
    return float(np.clip(1 + (ratio - 1) / (1 + 4 * variance), 0, _MOST_WEIGHT))


def _item_vectors(spectrum: Spectrum) -> Floats:
    """Returns unit vectors less their mean, so that two items drawn by popularity have a product near 0."""
    vectors = spectrum.vectors * spectrum.squares
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return (vectors - np.average(vectors, 0, spectrum.counts + 1e-9)).astype(np.float32)


def _affinities(
    shard: UserShard, vectors: Floats, holdout: Holdout, item_hashes: Ints, goal: Goal, most: int
) -> list[tuple[Floats, Floats]]:
    """Returns some users' mean affinities: for each kind, as (users, kinds), and of all their events, as (users,)."""
    history = shard.users.history.leading(len(vectors))
    hashes = hash_ids(shard.users.ids)
    held = holdout.rows(history, hashes, item_hashes)
    wanted = to_find(history, held, goal.reached(history), holdout.repeats)
    rows = np.flatnonzero(wanted.getnnz(1))
    rows = rows[np.argsort(holdout.draws(hashes[rows]))][:most]
    past = history.kept(~held & (history.arrays["kinds"] != NO_KIND))[rows]
    futures = wanted[rows] @ vectors / wanted[rows].getnnz(1)[:, None]
    users = past.rows
    width = len(goal.kinds)
    products = np.zeros(len(users))
    for part in chunks(len(users), 50_000):
        products[part] = np.einsum("ed,ed->e", vectors[past.items[part]], futures[users[part]])
    cells = users.astype(np.int64) * width + past.arrays["kinds"]
    sums = np.bincount(cells, products, len(rows) * width).reshape(-1, width)
    counts = np.bincount(cells, minlength=len(rows) * width).reshape(-1, width)
    by_kind = np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
    return [(by_kind, sums.sum(1) / np.maximum(counts.sum(1), 1))]
