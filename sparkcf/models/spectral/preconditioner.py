"""An approximate inverse of the factored objective's Hessian. It cuts the rounds needed about tenfold."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.batches import chunks
from sparkcf.engine.runner import Shards
from sparkcf.models.predictor import with_zero_row
from sparkcf.models.spectral.problem import Problem
from sparkcf.models.spectral.rounds import SolverShard
from sparkcf.models.spectrum import Spectrum

_HISTORY_DIRECTIONS = 50


@dataclass(frozen=True)
class _Scales:
    """Two of each: for the factors' columns, and for the biases' column."""

    curvature: Floats  # of the loss, per rating
    ridge: Floats
    user_dirac: Floats
    item_dirac: Floats


class Preconditioner:
    def __init__(
        self,
        shards: Shards[SolverShard],
        problem: Problem,
        features: Floats,
        spectrum: Spectrum,
        rank: int,
        ridge: float,
        spread: float,
    ) -> None:
        """`spread` stands for the mean square of one factor."""
        offset = np.array([problem.units.offset])
        curvature = max(float(problem.loss.curvature(offset, np.sign(offset)).mean()), 0.05)
        scales = _Scales(
            curvature * np.array([spread, 1]),
            np.array([ridge, problem.bias_penalty]),
            np.array([problem.users.dirac, 1]),
            np.array([problem.items.dirac, 1]),
        )
        data = spectrum.counts[:, None] * scales.curvature
        own = scales.item_dirac * data + scales.ridge
        widen = [rank, 1]
        self._features, self._ridge = features, np.repeat(scales.ridge, widen).astype(np.float32)
        self._own = np.repeat(own, widen, 1).astype(np.float32)
        self._coupling = np.repeat(np.sqrt(scales.item_dirac) * data / own, widen, 1).astype(np.float32)
        self._items = [_inverse(_weighted_gram(features, data[:, group] / own[:, group])) for group in range(2)]
        leading = (spectrum.vectors * spectrum.column_scale)[:, :_HISTORY_DIRECTIONS]
        self._basis = np.linalg.qr(leading)[0] if problem.users.history else np.zeros((0, 0), np.float32)
        self._users = [_inverse(gram) for gram in shards.aggregate(_user_grams, problem, self._basis, scales)]

    def __call__(self, own: Floats, item_map: Floats, user_map: Floats, history_map: Floats) -> list[Floats]:
        """Block elimination: an item's own row first, then the features that items share."""
        item_map = _apply(self._items, item_map - self._features.T @ (self._coupling * own)) / self._ridge
        own = own / self._own - self._coupling * (self._features @ item_map)
        along = self._basis.T @ history_map
        solved = _apply(self._users, np.vstack([user_map, along]))
        history_map = history_map + self._basis @ (solved[len(user_map) :] - along)
        return [own, item_map, solved[: len(user_map)] / self._ridge, history_map / self._ridge]


def _user_grams(shard: SolverShard, problem: Problem, basis: Floats, scales: _Scales) -> Floats:
    """The curvature in the user features that is left once each user's own row has adapted."""
    block = shard.block
    along = np.zeros((len(block.counts), 0), np.float32)
    if problem.users.history:
        along = block.history(problem.users.history, len(basis)) @ with_zero_row(basis)
    data = block.counts[:, None] * scales.curvature
    left = data / (scales.user_dirac * data + scales.ridge)
    width = block.features.shape[1] + along.shape[1]
    grams = np.zeros((2, width, width))
    for part in chunks(len(along), 8192):
        features = np.hstack([block.features[part].toarray(), along[part]])
        grams += [_weighted_gram(features, left[part, group]) for group in range(2)]
    return grams


def _weighted_gram(features: Floats, weights: Floats) -> Floats:
    weighted = features * np.sqrt(weights, dtype=np.float64)[:, None]
    return weighted.T @ weighted


def _inverse(gram: Floats) -> Floats:
    return np.linalg.inv(np.eye(len(gram)) + gram).astype(np.float32)


def _apply(inverses: list[Floats], block: Floats) -> Floats:
    return np.hstack([inverses[0] @ block[:, :-1], inverses[1] @ block[:, -1:]])
