"""An approximate inverse of the factored objective's Hessian. It cuts the rounds needed about tenfold."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats
from sparkcf.core.numerics.batches import chunks
from sparkcf.models.predictor import with_zero_row
from sparkcf.models.spectral.factored.rounds import SolverShard
from sparkcf.models.spectral.problem import Problem
from sparkcf.models.statistics.spectrum import Spectrum

_HISTORY_DIRECTIONS = 50
_RATIO_PER_GROUP = 4


@dataclass(frozen=True)
class _Scales:
    """The scales of each group of columns. The biases' column is the last group."""

    curvature: Floats  # of the loss, per rating
    ridge: Floats
    user_dirac: Floats
    item_dirac: Floats


class HistoryCurvature(NamedTuple):
    """The curvature in the history features: its diagonal, and the directions that stay steep beside that."""

    diagonal: Floats
    basis: Floats  # orthonormal under the diagonal


class Preconditioner:
    def __init__(
        self,
        shards: Shards[SolverShard],
        problem: Problem,
        features: Floats,
        counts: Floats,
        history: HistoryCurvature,
        ridges: Floats,
        spreads: Floats,
    ) -> None:
        """Each factor has a ridge, and a spread that stands for its mean square. Those of like ratio share inverses."""
        offset = np.array([problem.units.offset])
        curvature = max(float(problem.loss.curvature(offset, np.sign(offset)).mean()), 0.05)
        sizes = np.floor(np.log(spreads / ridges / (spreads / ridges).max()) / -np.log(_RATIO_PER_GROUP))
        _, leaders, groups = np.unique(sizes, return_index=True, return_inverse=True)
        scales = _Scales(
            curvature * np.r_[spreads[leaders], 1],
            np.r_[ridges[leaders], problem.bias_penalty],
            np.r_[np.full(len(leaders), problem.users.dirac), 1],
            np.r_[np.full(len(leaders), problem.items.dirac), 1],
        )
        data = counts[:, None] * scales.curvature
        own = scales.item_dirac * data + scales.ridge
        groups = np.r_[groups, len(leaders)]
        self._features = features
        self._groups = groups
        self._ridge = np.r_[ridges, problem.bias_penalty].astype(np.float32)
        self._own = own.astype(np.float32).take(groups, 1) * (self._ridge / scales.ridge.astype(np.float32)[groups])
        self._coupling = (np.sqrt(scales.item_dirac) * data / own).astype(np.float32).take(groups, 1)
        self._items = [_inverse(_weighted_gram(features, weights)) for weights in (data / own).T]
        self._diagonal, self._basis = history
        grams = shards.aggregate(_user_grams, problem, self._basis, scales)
        first = -self._basis.shape[1]
        if first:
            grams[:, first:, first:] += self._basis.T @ self._basis - np.eye(-first)
        self._users = list(map(_inverse, grams))

    def __call__(self, own: Floats, item_map: Floats, user_map: Floats, history_map: Floats) -> list[Floats]:
        """Applies the inverse by block elimination: an item's own row first, then the features that items share."""
        item_map = self._times(self._items, item_map - self._features.T @ (self._coupling * own)) / self._ridge
        own = own / self._own - self._coupling * (self._features @ item_map)
        along = self._basis.T @ history_map
        solved = self._times(self._users, np.vstack([user_map, along]))
        history_map = history_map / self._diagonal + self._basis @ (solved[len(user_map) :] - along)
        return [own, item_map, solved[: len(user_map)] / self._ridge, history_map / self._ridge]

    def _times(self, inverses: list[Floats], block: Floats) -> Floats:
        product = np.empty_like(block)
        for group, inverse in enumerate(inverses):
            product[:, self._groups == group] = inverse @ block.compress(self._groups == group, 1)
        return product


def history_curvature(shards: Shards[SolverShard], problem: Problem, spectrum: Spectrum) -> HistoryCurvature:
    """Returns the curvature in the history features, by one power step from the spectrum's directions."""
    users = problem.users
    if not users.history:
        return HistoryCurvature(np.zeros((0, 1), np.float32), np.zeros((0, 0), np.float32))
    basis = (spectrum.vectors * spectrum.column_scale)[:, :_HISTORY_DIRECTIONS]
    product, shares = shards.aggregate(_history_times, basis)
    diagonal = (1 + users.history / max(users.dirac, 0.1) * shares[:, None]).astype(np.float32)
    return HistoryCurvature(diagonal, np.linalg.qr(product / np.sqrt(diagonal))[0] / np.sqrt(diagonal))


def _history_times(shard: SolverShard, basis: Floats) -> tuple[Floats, Floats]:
    history = shard.block.history(1, len(basis))
    product = history.T @ (history @ with_zero_row(basis))
    return product[:-1], np.bincount(history.indices, history.data**2, len(product))[:-1]


def _user_grams(shard: SolverShard, problem: Problem, basis: Floats, scales: _Scales) -> Floats:
    """Returns the curvature in the user features that is left once each user's own row has adapted."""
    block = shard.block
    along = np.zeros((len(block.counts), 0), np.float32)
    if problem.users.history:
        along = block.history(problem.users.history, len(basis)) @ with_zero_row(basis)
    data = block.counts[:, None] * scales.curvature
    left = data / (scales.user_dirac * data + scales.ridge)
    width = block.features.shape[1] + along.shape[1]
    grams = np.zeros((left.shape[1], width, width))
    for part in chunks(len(along), 8192):
        features = np.hstack([block.features[part].toarray(), along[part]])
        grams += [_weighted_gram(features, weights) for weights in left[part].T]
    return grams


def _weighted_gram(features: Floats, weights: Floats) -> Floats:
    weighted = features * np.sqrt(weights, dtype=np.float64)[:, None]
    return weighted.T @ weighted


def _inverse(gram: Floats) -> Floats:
    return np.linalg.inv(np.eye(len(gram)) + gram).astype(np.float32)
