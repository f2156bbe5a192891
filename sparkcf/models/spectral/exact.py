"""The solver that holds alpha whole: accelerated proximal gradient, for any spectral penalty, on small problems."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Sparse
from sparkcf.core.metrics import RMSE, squared_error
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.core.users import stacked
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.spectral.kernels import history_features
from sparkcf.models.spectral.penalties import Penalty
from sparkcf.models.spectral.problem import Problem, Solution
from sparkcf.models.spectral.solver import Iteration, Measures, Solver
from sparkcf.models.validation import judged_ratings

MOST_PER_SIDE = 2000  # the driver holds alpha whole, and decomposes it in each step
STEPS_PER_ITERATION = 25  # a proximal step moves little, so an epoch is many of them

Point = tuple[Floats, Floats, Floats]  # alpha, and the items' and the users' biases in their roots' coordinates


@dataclass(frozen=True)
class _Root:
    """`matrix @ matrix.T` = dirac * I + features @ features.T, and `to_features` gives the features' coefficients."""

    matrix: Floats
    to_features: Floats

    @classmethod
    def of(cls, features: Sparse, dirac: float) -> "_Root":
        spectrum, vectors = np.linalg.eigh((features @ features.T).toarray() + dirac * np.eye(features.shape[0]))
        kept = spectrum > 1e-9 * spectrum.max()
        lengths = np.sqrt(spectrum[kept])
        return cls(vectors[:, kept] * lengths, features.T @ (vectors[:, kept] / lengths))


class ExactSolver(Solver):
    def __init__(self, dataset: Dataset, problem: Problem, features: Floats, penalty: Penalty) -> None:
        shards = dataset.shards.collect()
        self._problem = problem
        self._penalty = penalty
        self._everyone = stacked([s.users for s in shards])
        training = stacked([s.training() for s in shards])
        trained = dataset.totals.training_counts > 0
        firsts = np.cumsum([0] + [len(shard.users) for shard in shards])
        judged = [judged_ratings(shard, trained) for shard in shards]
        judged = [pairs._replace(rows=pairs.rows + first) for pairs, first in zip(judged, firsts)]
        self._held_out = tuple(map(np.concatenate, zip(*judged)))
        by_attribute = problem.users.kernel.features(training)
        by_history = history_features(training.ratings, problem.users.history)[
            :, : None if problem.users.history else 0
        ]
        self._user_width = by_attribute.shape[1]
        items = sp.csr_matrix(features, dtype=float)
        users = sp.hstack([by_attribute, by_history], "csr", float)
        self._items = _Root.of(items, problem.items.dirac)
        self._users = _Root.of(users, problem.users.dirac)
        self._bias_roots = _Root.of(items, 1.0), _Root.of(users, 1.0)
        alpha = np.zeros((self._items.matrix.shape[1], self._users.matrix.shape[1]))
        self._point: Point = (alpha, np.zeros(len(features)), np.zeros(len(training)))
        self._strength = 0.0
        self._caution = 1.0
        self._factors = alpha[:, :0], np.zeros(0), alpha[:0], np.zeros(0)
        self._use(training.ratings)

    def aim(self, strength: float) -> None:
        self._strength = strength
        self._value = math.inf
        self._ahead = self._point
        self._momentum = 1.0

    def include_validation(self) -> None:
        self._use(self._everyone.ratings)
        self._held_out = tuple(each[:0] for each in self._held_out)
        self.aim(self._strength)

    def iterate(self) -> Iteration:
        before = self._value
        for _ in range(STEPS_PER_ITERATION):
            self._step()
        units = self._problem.units
        rows, items, ratings = self._held_out
        fitted = self._fitted(self._point)[items, rows]
        error = RMSE.value(squared_error(units.ratings(fitted), ratings, units.scale))
        loss = float(self._problem.loss.value(fitted, units.targets(ratings)).sum())
        return Iteration(self._value, (before - self._value) / max(abs(self._value), 1e-30), error, loss)

    def solution(self) -> Solution:
        """Returns A = U sqrt(s) and B = V sqrt(s). The penalty's slope at each s is the ridge on a user's own row."""
        left, singular, right, slopes = self._factors
        if not len(singular):
            left = np.zeros((len(left), 1))
            singular = np.zeros(1)
            right = np.zeros((1, right.shape[1]))
            slopes = np.ones(1)
        left = left * np.sqrt(singular)
        right = right.T * np.sqrt(singular)
        _, item_bias, user_bias = self._point
        item_root, user_root = self._bias_roots
        user_map = np.column_stack([self._users.to_features @ right, user_root.to_features @ user_bias])
        arrays = (
            np.column_stack([self._items.matrix @ left, item_root.matrix @ item_bias]),
            np.column_stack([self._items.to_features @ left, item_root.to_features @ item_bias]),
            *np.split(user_map, [self._user_width]),
        )
        items, item_map, by_attribute, by_history = (each.astype(np.float32) for each in arrays)
        prior = np.diag(np.r_[np.maximum(slopes, 1e-6 * self._strength), self._problem.bias_penalty])
        return Solution(items, item_map, by_attribute, by_history, prior)

    def measure(self, certify: bool) -> Measures:
        if not certify:
            return Measures(self._factors[1])
        pull = -self._smooth(self._point)[1][0]
        return Measures(self._factors[1], float(np.linalg.norm(pull, 2)), float(np.sum(pull * self._point[0])))

    def _use(self, ratings: Sparse) -> None:
        self._pairs = ratings.indices, row_numbers(ratings.indptr)
        self._targets = self._problem.units.targets(ratings.data).astype(np.float64)
        self._lipschitz = math.prod(float((root.matrix**2).sum(0).max()) for root in (self._items, self._users))
        self._bias_metrics = []
        for root, owners in zip(self._bias_roots, self._pairs):
            counts = np.bincount(owners, minlength=len(root.matrix))
            self._bias_metrics.append(np.linalg.eigh(root.matrix.T @ (counts[:, None] * root.matrix)))

    def _fitted(self, point: Point) -> Floats:
        """Returns the fitted values, as (items, users)."""
        item_root, user_root = self._bias_roots
        item_bias = item_root.matrix @ point[1]
        user_bias = user_root.matrix @ point[2]
        interaction = self._items.matrix @ point[0] @ self._users.matrix.T
        return self._problem.units.offset + interaction + item_bias[:, None] + user_bias

    def _smooth(self, point: Point) -> tuple[float, Point]:
        """Returns the loss plus the biases' ridge, and its gradient."""
        loss = self._problem.loss
        ridge = self._problem.bias_penalty
        whole = self._fitted(point)
        fitted = whole[self._pairs]
        slopes = np.zeros_like(whole)
        slopes[self._pairs] = loss.slope(fitted, self._targets)
        item_root, user_root = self._bias_roots
        to_items = (item_root.matrix.T @ slopes.sum(1) + ridge * point[1]) * self._problem.biases
        to_users = (user_root.matrix.T @ slopes.sum(0) + ridge * point[2]) * self._problem.biases
        value = loss.value(fitted, self._targets).sum() + 0.5 * ridge * (point[1] @ point[1] + point[2] @ point[2])
        return float(value), (self._items.matrix.T @ slopes @ self._users.matrix, to_items, to_users)

    def _step(self) -> None:
        """Takes a FISTA step, which lengthens until it fails. The momentum restarts whenever the objective rises."""
        value, gradient = self._smooth(self._ahead)
        self._caution *= 0.9
        while True:
            trial, factors, distance = self._proximal(gradient)
            linear = sum(np.sum(pull * (new - old)) for pull, new, old in zip(gradient, trial, self._ahead))
            reached = self._smooth(trial)[0]
            if reached <= value + linear + distance / 2 + 1e-12 * abs(value) or self._caution > 1e12:
                break
            self._caution *= 2
        reached += self._strength * self._penalty.value(factors[1])
        momentum = 1.0 if reached > self._value else (1 + math.sqrt(1 + 4 * self._momentum**2)) / 2
        carry = 0.0 if reached > self._value else (self._momentum - 1) / momentum
        alpha, item_bias, user_bias = (new + carry * (new - old) for new, old in zip(trial, self._point))
        self._ahead = (alpha, item_bias, user_bias)
        self._momentum = momentum
        self._point = trial
        self._value = reached
        self._factors = factors

    def _proximal(self, gradient: Point) -> tuple[Point, tuple[Floats, Floats, Floats, Floats], float]:
        """Returns the next point, alpha's decomposition with the penalty's slopes, and the squared distance moved."""
        step = 1 / (self._caution * self._lipschitz)
        left, singular, right = np.linalg.svd(self._ahead[0] - step * gradient[0], full_matrices=False)
        shrunk = np.asarray(self._penalty.shrink(singular, step * self._strength))
        kept = shrunk > 0
        alpha = left[:, kept] * shrunk[kept] @ right[kept]
        distance = np.sum((alpha - self._ahead[0]) ** 2) / step
        biases = []
        for (spectrum, basis), bias, pull in zip(self._bias_metrics, self._ahead[1:], gradient[1:]):
            move = basis @ (basis.T @ pull / (2 * (self._caution + 1) * spectrum + self._problem.bias_penalty))
            distance += move @ pull
            biases.append(bias - move)
        slopes = (singular - shrunk)[kept] / step
        return (alpha, biases[0], biases[1]), (left[:, kept], shrunk[kept], right[kept], slopes), float(distance)
