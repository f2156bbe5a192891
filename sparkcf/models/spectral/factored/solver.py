"""The solver that scales: alpha = A B', by L-BFGS at the driver, with each user's own row solved on the executors.

The trace norm is the least (|A|^2 + |B|^2) / 2 over such factors, and |alpha|^2 is the trace of A'A B'B.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Strings
from sparkcf.core.metrics import RMSE
from sparkcf.core.numerics.quantising import FLOAT32_BITS
from sparkcf.core.stored import stored
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.optimizers import Lbfgs
from sparkcf.models.predictor import carried_over
from sparkcf.models.spectral.certificate import residual_norm
from sparkcf.models.spectral.factored import rounds
from sparkcf.models.spectral.factored.elimination import Coordinates
from sparkcf.models.spectral.factored.preconditioner import Preconditioner, history_curvature
from sparkcf.models.spectral.penalties import Mixture, concave_slopes
from sparkcf.models.spectral.problem import Problem, Solution
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.spectral.solver import Iteration, Measures, Solver
from sparkcf.models.statistics.fitting import RatingStatistics, noise_singular_value
from sparkcf.models.transport import Transport

_LEAST_SPREAD = 0.03
_FIRST_CONCAVE_STEP = 0.6  # of L-BFGS. A whole one would overshoot, and each retreat costs a round.
_SENT_BITS = 16
_GRADIENT_STEP = 1 / 128  # for ratings in units of their noise, each of which adds about 0.2


@stored("spectral.bend", "concavity slopes spreads")
@dataclass(frozen=True)
class ConcavePenalty:
    """A concave penalty, as the weighted trace norm that touches it at one point."""

    concavity: float
    slopes: Floats  # per factor, as shares of lambda
    spreads: Floats  # the factors' mean squares, for the preconditioner


@stored(
    "spectral.warm_start",
    "catalogue items user_features user_map history_map strength_ratio raised bend",
    bend="concave",
)
@dataclass(frozen=True)
class SpectralWarmStart:
    catalogue: Vocabulary
    items: Floats
    user_features: Vocabulary
    user_map: Floats
    history_map: Floats
    strength_ratio: float  # lambda, over the usual one for its data
    raised: bool = False
    concave: ConcavePenalty | None = None


class _Grams(NamedTuple):
    items: Floats  # A'A
    users: Floats  # B'B
    user_factors: Floats  # summed over the ratings


def typical_singular_value(dataset: Dataset) -> float:
    """Returns alpha's typical singular value, which relates the quadratic penalties' lambda to the trace norm's."""
    return 0.1 * math.sqrt(dataset.summary["raters"] * dataset.summary["rated_items"])


class FactoredSolver(Solver):
    """The point is a flat array of four blocks: the items' own rows of A, then `Solution`'s three maps."""

    inner_tolerance = 0.01

    def __init__(
        self,
        dataset: Dataset,
        statistics: RatingStatistics,
        problem: Problem,
        features: Floats,
        user_width: int,
        settings: SpectralSettings,
    ) -> None:
        penalty = settings.penalty_function
        items = len(features)
        assert isinstance(penalty, Mixture)
        self._dataset = dataset
        self._statistics = statistics
        self._problem = problem
        self._features = features
        self._penalty = penalty
        self._settings = settings
        self._rank = min(settings.rank, items)
        self._sizes = [items, features.shape[1], user_width, items if problem.users.history else 0]
        self._counts = dataset.totals.training_counts
        self._shards = dataset.shards.map(rounds.prepare, problem, self._counts > 0, False).cached()
        self._point = self._random_start()
        self._history = history_curvature(self._shards, problem, statistics.spectrum)
        self._strength = 0.0
        self._grams = _Grams(np.zeros(0), np.zeros(0), np.zeros(0))
        self.concave: ConcavePenalty | None = None
        self.squares_by_rank: Floats = np.zeros(0)
        self._last = Iteration(math.inf, math.inf, None, math.inf)

    def resume(self, warm: SpectralWarmStart, feature_names: Strings) -> bool:
        """Starts from yesterday's item factors, and returns whether they fit.

        They are split afresh between today's features and the items' own rows.
        """
        if warm.items.shape[1] != self._rank + 1:
            if not warm.concave or warm.items.shape[1] > self._rank:
                return False
            self._keep_factors(warm.items.shape[1] - 1)
        own, item_map, user_map, history_map = self._blocks(self._point)
        numbers = np.where(self._counts > 0, warm.catalogue.numbers(self._dataset.items.ids), UNKNOWN)
        carried = numbers != UNKNOWN
        known = self._features[carried].astype(np.float64)
        old = warm.items[numbers[carried]]
        for columns, dirac in ((slice(-1), self._problem.items.dirac), (slice(-1, None), 1.0)):
            gram = known.T @ known + max(dirac, 1e-6) * np.eye(known.shape[1])
            item_map[:, columns] = np.linalg.solve(gram, known.T @ old[:, columns])
        own[carried] = (old - known @ item_map) * self._item_scale / np.maximum(self._item_scale**2, 1e-6)
        user_map[:] = carried_over(warm.user_map, warm.user_features.numbers(feature_names), user_map)
        if len(history_map) and len(warm.history_map):
            history_map[:] = carried_over(warm.history_map, numbers, history_map)
        self.concave = warm.concave
        return True

    def aim(self, strength: float) -> None:
        self._strength = strength
        ridge = strength * (self._penalty.linear + self._penalty.quadratic * typical_singular_value(self._dataset))
        # The weaker the ridge, the larger the factors grow.
        spread = float(np.clip(0.0165 * noise_singular_value(self._dataset) / ridge, 0.03, 0.1))
        spreads = self.concave.spreads if self.concave else np.full(self._rank, spread)
        inverse = Preconditioner(
            self._shards,
            self._problem,
            self._features,
            self._statistics.spectrum.counts,
            self._history,
            ridge * self._slopes,
            spreads,
        )
        first_step = _FIRST_CONCAVE_STEP if self.concave else self._dataset.budgets.spectral_first_step
        self._optimiser = Lbfgs(self._point, lambda gradient: self._flat(inverse(*self._blocks(gradient))), first_step)

    def reweight(self, strength: float, concavity: float) -> None:
        """Turns the factors to alpha's singular basis, and gives each the penalty's slope there as its ridge."""
        grams = self._grams
        counts = self._counts / self._counts.sum()
        basis = np.linalg.eigh(grams.items + grams.users)[1][:, ::-1]
        diagonals = [np.einsum("ik,ik->k", basis, gram @ basis) for gram in grams]
        items, users, by_user = np.maximum(diagonals, 1e-12)
        rows = self._point.reshape(-1, self._rank + 1).copy()
        rows[:, :-1] = rows[:, :-1] @ basis.astype(np.float32)
        self._point = rows.ravel()
        by_item = counts @ self.solution().items[:, :-1] ** 2
        slopes = concave_slopes(by_item * by_user / np.sqrt(items * users), strength, concavity)
        self.concave = ConcavePenalty(concavity, slopes, np.maximum(by_user / self._counts.sum(), _LEAST_SPREAD))
        self.aim(strength)

    def truncate(self, rank: int) -> None:
        """Keeps the first factors, which after `reweight` are the strongest."""
        assert self.concave
        self._keep_factors(rank)
        self._grams = _Grams(*(each[:rank, :rank] for each in self._grams))
        self.concave = ConcavePenalty(self.concave.concavity, self.concave.slopes[:rank], self.concave.spreads[:rank])

    def include_validation(self) -> None:
        self.close()
        self._shards = self._dataset.shards.map(rounds.prepare, self._problem, self._counts > 0, True).cached()
        self._optimiser.restart()

    def bookmark(self) -> Callable[[], None]:
        state = self._point, self._grams, self._last, self._strength, self.concave, self._optimiser
        trial = self._optimiser.trial

        def go_back() -> None:
            self._point, self._grams, self._last, self._strength, self.concave, self._optimiser = state
            if self._optimiser.trial is not trial:  # it has gone on since
                self._optimiser.point = self._point
                self._optimiser.restart()

        return go_back

    def iterate(self) -> Iteration:
        before = self._optimiser.value
        value, gradient, sums, grams = self.evaluate(self._optimiser.trial)
        if not math.isfinite(min(before, value)) or (math.isnan(value) and math.isinf(before)):
            raise InputError("the objective is not finite. Raise lambda, or check the loss.")
        if not self._optimiser.tell(value, gradient):
            return Iteration(before, math.inf, self._last.validation, self._last.validation_loss, moved=False)
        self._point = self._optimiser.point
        self._grams = grams
        self.squares_by_rank = sums.squares_by_rank
        gain = (before - value) / max(abs(value), 1e-30)
        self._last = Iteration(value, gain, RMSE.value(sums.validation), sums.validation_loss, math.isfinite(before))
        return self._last

    def evaluate(self, point: Floats) -> tuple[float, Floats, rounds.GradientSums, _Grams]:
        """Returns the objective, its gradient, the round's sums, and the Gram matrices."""
        blocks = self._blocks(point)
        solution = self._solution(point)
        sums = self._one_round(solution)
        item_gram = _gram(blocks[:2])
        user_gram = _gram(blocks[2:]) + sums.own_gram
        value = sums.loss + 0.5 * (np.sum(solution.prior * user_gram) + np.sum(self._prior(0 * user_gram) * item_gram))
        to_items = sums.to_items
        pulls = [
            to_items * self._item_scale,
            self._features.T @ to_items,
            sums.to_user_map,
            sums.to_history_map,
        ]
        priors = [self._prior(user_gram)] * 2 + [solution.prior] * 2
        gradient = [pull + block @ prior.astype(np.float32) for pull, block, prior in zip(pulls, blocks, priors)]
        grams = _Grams(*(each[:-1, :-1] for each in (item_gram, user_gram, sums.factor_gram)))
        return float(value), self._flat(gradient), sums, grams

    def solution(self) -> Solution:
        return self._solution(self._point)

    def measure(self, certify: bool) -> Measures:
        squares = np.sort(np.linalg.eigvals(self._grams.items @ self._grams.users).real)[::-1]
        singular = np.sqrt(np.maximum(squares, 0))
        if not (certify and self._settings.certificate_steps):
            return Measures(singular)
        solution = self.solution()
        coordinates = Coordinates.of(self._problem, solution, self._counts)
        norms = residual_norm(self._shards, self._problem, self._features, solution, coordinates, self._settings)
        return Measures(singular, *norms, None if self.concave is None else np.sort(self.concave.slopes))

    def close(self) -> None:
        self._shards.release()

    @property
    def _item_scale(self) -> Floats:
        return self._problem.column_scale(self._problem.items, self._rank)

    @property
    def _slopes(self) -> Floats:
        return self.concave.slopes if self.concave else np.ones(self._rank)

    def _one_round(self, solution: Solution) -> rounds.GradientSums:
        # Ratings in their own units may be of any size, so no step is known to be fine enough for them.
        spare_bits = self._dataset.budgets.spare_bits if self._settings.standardize else FLOAT32_BITS
        transport = Transport(_SENT_BITS, _GRADIENT_STEP, ("to_items", "to_history_map"), spare_bits)
        return transport.aggregate(
            self._shards,
            rounds.loss_and_gradient,
            self._problem,
            solution,
            Coordinates.of(self._problem, solution, self._counts),
            self.inner_tolerance,
            tables=[solution.items, solution.history_map],
        )

    def _keep_factors(self, rank: int) -> None:
        self._point = self._point.reshape(-1, self._rank + 1)[:, np.r_[:rank, -1]].ravel()
        self._rank = rank

    def _solution(self, point: Floats) -> Solution:
        own, item_map, user_map, history_map = self._blocks(point)
        items = own * self._item_scale + self._features @ item_map
        return Solution(items, item_map, user_map, history_map, self._prior(_gram([own, item_map])))

    def _prior(self, other_gram: Floats) -> Floats:
        """Returns the penalty's Hessian in one row of A or B, given the other's Gram matrix."""
        rank = self._rank
        prior = np.zeros_like(other_gram)
        prior[:rank, :rank] = self._penalty.quadratic * other_gram[:rank, :rank]
        prior[:rank, :rank] += max(self._penalty.linear, 1e-4) * np.diag(self._slopes)
        prior *= self._strength
        prior[rank, rank] = self._problem.bias_penalty
        return prior

    def _blocks(self, point: Floats) -> list[Floats]:
        return np.split(point.reshape(-1, self._rank + 1), np.cumsum(self._sizes)[:-1])

    def _flat(self, blocks: list[Floats]) -> Floats:
        rows = np.concatenate(blocks, dtype=np.float32)
        rows[:, -1] *= self._problem.biases
        return rows.ravel()

    def _random_start(self) -> Floats:
        """Returns a start that depends on the Gram matrices alone, so that rotating the features changes nothing."""
        counts = self._counts[:, None]
        noise = np.random.default_rng(self._settings.seed).standard_normal((len(counts), self._rank + 1), np.float32)
        own, item_map, user_map, history_map = self._blocks(np.zeros((sum(self._sizes), self._rank + 1), np.float32))
        own[:] = 0.03 * noise * (counts > 0)
        item_map[:] = self._features.T @ own
        item_map *= 0.1 / max(float((self._features @ item_map).std()), 1e-12)
        own[:, -1] = self._statistics.biases.by_item / self._problem.units.unit
        item_map[:, -1] = 0
        return self._flat([own, item_map, user_map, history_map])


def _gram(blocks: list[Floats]) -> Floats:
    rows = np.concatenate(blocks, dtype=np.float64)
    return rows.T @ rows
