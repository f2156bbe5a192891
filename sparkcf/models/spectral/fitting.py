"""Fitting the spectral model: choosing the solver and lambda, then finishing on every rating."""

import logging
import math
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from sparkcf.arrays import Floats
from sparkcf.data.dataset import Dataset
from sparkcf.engine.progress import Progress
from sparkcf.errors import InputError
from sparkcf.models.groundwork import Groundwork, holds_out_much, noise_singular_value
from sparkcf.models.predictor import Fit
from sparkcf.models.spectral.certificate import verdict
from sparkcf.models.spectral.elimination import Coordinates
from sparkcf.models.spectral.exact import MOST_PER_SIDE, ExactSolver
from sparkcf.models.spectral.factored import FactoredSolver, typical_singular_value
from sparkcf.models.spectral.penalties import Mixture
from sparkcf.models.spectral.predictor import SpectralPredictor
from sparkcf.models.spectral.problem import Problem, Solution, set_up
from sparkcf.models.spectral.rounds import feature_moments
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.spectral.solver import Iteration, Solver

log = logging.getLogger(__name__)

_EXACT_UP_TO_PAIRS = 50_000
_PATH_LENGTH = 10
# Below this there is little to find beside the biases, and too few validation ratings to notice, so lambda rises.
_FEW_RATINGS = 20_000
# The point, its gradient, L-BFGS's pairs, and the copies in flight.
_COPIES = 30


def fit_spectral(dataset: Dataset, ground: Groundwork, settings: SpectralSettings, warm: dict[str, Any] | None) -> Fit:
    exact = _uses_exact_solver(dataset, settings)
    problem, features = set_up(dataset, ground, settings)
    average = np.zeros(0)
    if len(problem.users.kernel.columns) or problem.users.kernel.supplied_scale:
        average = dataset.shards.total(feature_moments, problem) / dataset.summary["ratings"]
    names, resumed = problem.users.kernel.names(dataset.user_encoding), False
    solver: Solver
    if exact:
        solver = ExactSolver(dataset, problem, features, settings.penalty_function)
    else:
        solver = FactoredSolver(dataset, ground, problem, features, len(average), settings)
        resumed = bool(warm) and solver.resume(warm or {}, names)
    has_rule = settings.loss == "squared" and settings.penalty in ("trace", "elastic")
    searches = settings.lambda_ is None and not has_rule and dataset.totals.held_out > 0
    epochs = settings.epochs or (80 if searches else 30)
    strength = settings.lambda_ or _usual_strength(dataset, ground, problem, settings)
    if resumed and warm:
        epochs = settings.epochs or 9
        strength, searches = settings.lambda_ or strength * warm["strength_ratio"], False
    finishing = math.ceil((epochs - 1) / (3 if resumed else 6)) if holds_out_much(dataset) else 0

    with closing(solver):
        run = _Run(solver, Progress("spectral", epochs), settings.tolerance)
        if searches:
            strength = _search(run, strength, epochs - finishing)
        run.aim(strength)
        if settings.lambda_ is None and has_rule and not resumed:
            _raise_until_ahead(run, ground.baseline_rmse, epochs - finishing)
        error = run.until(epochs - finishing).validation_rmse
        checked = solver.solution()
        if finishing:
            solver.include_validation()
            run.until(epochs)
        history, measures = run.progress.finish(), solver.measure(settings.penalty == "trace")

    findings = {"solver": "exact" if exact else "factored", "lambda": run.strength, "objective": run.last.objective}
    findings |= verdict(measures, run.strength, run.last.objective, None if exact else settings.rank)
    _report(findings, settings)
    to_keep = {
        "item_ids": dataset.items.ids,
        "feature_names": names,
        "strength_ratio": run.strength / _usual_strength(dataset, ground, problem, settings),
        **{name: getattr(checked, name) for name in ("items", "user_map", "history_map")},
    }
    final, before = (
        _predictor(dataset, problem, features, average, each, settings) for each in (solver.solution(), checked)
    )
    return Fit(final, before, error, history, {**findings, "warm_start": resumed}, {} if exact else to_keep)


def driver_bytes(dataset: Dataset, settings: SpectralSettings) -> float:
    features = len(dataset.item_encoding.names) + dataset.items.kernel.shape[1] + settings.exposure_rank
    return 4.0 * len(dataset.items) * (_COPIES * 2 * (settings.rank + 1) + 4 * features)


class _Run:
    """One budget of iterations, shared by every lambda that is tried."""

    def __init__(self, solver: Solver, progress: Progress, tolerance: float) -> None:
        self.solver, self.progress, self._tolerance = solver, progress, tolerance
        self.strength, self.last = 0.0, Iteration(math.inf, math.inf, None, math.inf)

    @property
    def spent(self) -> int:
        return len(self.progress.history)

    def aim(self, strength: float) -> None:
        self.strength = strength
        self.solver.aim(strength)

    def until(self, epoch: int) -> Iteration:
        stalled = 0
        while self.spent < epoch and stalled < 2:
            self.last = self.solver.iterate()
            self.progress.epoch(validation_rmse=self.last.validation_rmse, objective=self.last.objective)
            stalled = stalled + 1 if abs(self.last.gain) < self._tolerance else 0
        return self.last


def _usual_strength(dataset: Dataset, ground: Groundwork, problem: Problem, settings: SpectralSettings) -> float:
    strength = settings.strength * noise_singular_value(dataset)
    strength *= ground.noise / problem.units.unit / (2 if settings.loss == "logistic" else 1)
    strength *= max(1, _FEW_RATINGS / dataset.summary["ratings"]) ** (1 / 6)
    penalty = settings.penalty_function
    is_quadratic = isinstance(penalty, Mixture) and not penalty.linear
    return strength / typical_singular_value(dataset) if is_quadratic else strength


def _search(run: _Run, usual: float, epochs: int) -> float:
    """Down a warm-started path, until the validation loss turns up."""
    each, losses = max(epochs // (_PATH_LENGTH + 2), 1), {}
    for strength in usual * 4 * 0.6 ** np.arange(_PATH_LENGTH):
        if run.spent + 2 * each > epochs:
            break
        run.aim(float(strength))
        losses[float(strength)] = run.until(run.spent + each).validation_loss
        if len(losses) > 2 and min(list(losses.values())[-2:]) > 1.001 * min(losses.values()):
            break
    return min(losses, key=losses.__getitem__, default=usual)


def _raise_until_ahead(run: _Run, baseline: float | None, epochs: int) -> None:
    """On tiny or very sparse data the usual lambda fits noise, which shows as a model no better than the biases."""
    for check in range(12, epochs - 3, 4):
        error = run.until(check).validation_rmse
        if error is None or baseline is None or error < baseline:
            return
        run.aim(2 * run.strength)


def _uses_exact_solver(dataset: Dataset, settings: SpectralSettings) -> bool:
    users, items = dataset.totals.users, len(dataset.items)
    factorable = settings.penalty in ("trace", "rank", "elastic")
    if settings.solver == "factored" and not factorable:
        raise InputError('the factored solver takes the trace, rank and elastic penalties only. Set solver to "exact".')
    exact = settings.solver == "exact" or not factorable
    fits = max(users, items) <= MOST_PER_SIDE
    if exact and not fits:
        raise InputError(
            f"this penalty or solver holds alpha whole, for at most {MOST_PER_SIDE:,} users and as many items, "
            f"but there are {users:,} users and {items:,} items. "
            "Use the trace, rank or elastic penalty with the factored solver."
        )
    return exact or (settings.solver is None and fits and users * items <= _EXACT_UP_TO_PAIRS)


def _predictor(
    dataset: Dataset,
    problem: Problem,
    features: Floats,
    average: Floats,
    solution: Solution,
    settings: SpectralSettings,
) -> SpectralPredictor:
    counts, width = dataset.totals.counts, problem.items.kernel.features(dataset.items).shape[1]
    coordinates = Coordinates.of(problem, solution, counts)
    average_item = counts / counts.sum() @ features[:, :width] @ solution.item_map[:width]
    solution = replace(solution, items=np.vstack([solution.items, average_item]).astype(np.float32))
    named = isinstance(settings.loss, str)
    loss_name = settings.loss if named else "logistic" if problem.loss.two_valued else "squared"
    average_user = (average @ solution.user_map).astype(np.float32)
    sides = problem.users, problem.items
    return SpectralPredictor(
        problem.units, *sides, solution, coordinates, average_user, loss_name, None if named else problem.loss
    )


def _report(findings: dict[str, Any], settings: SpectralSettings) -> None:
    line = f"{findings['solver']} solver, lambda {findings['lambda']:.4g}, effective rank {findings['effective_rank']}"
    if certificate := findings.get("certificate"):
        line += (
            f"; certificate: |X'RY| is {certificate['dual_norm_over_lambda']:.3f} x lambda (1 or less at the global "
            f"optimum), duality gap at most {certificate['relative_gap']:.1%}"
        )
    log.info(line)
    if findings.get("rank_limited"):
        log.info(
            f"rank = {settings.rank} was the limit: a higher rank would lower the objective, and perhaps the error."
        )
