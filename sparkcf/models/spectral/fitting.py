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
from sparkcf.models.spectral.schedule import Run, raise_until_ahead, search_path
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.spectral.solver import Solver

log = logging.getLogger(__name__)

_EXACT_UP_TO_PAIRS = 50_000
# Below this there is little to find beside the biases, and too few validation ratings to notice, so lambda rises.
_FEW_RATINGS = 20_000
_ENOUGH_TO_STOP_ON = 2000  # validation ratings
# The point, its gradient, L-BFGS's pairs, and the copies in flight.
_COPIES = 30


def fit_spectral(dataset: Dataset, ground: Groundwork, settings: SpectralSettings, warm: dict[str, Any] | None) -> Fit:
    """Lambda is raised while the model trails the biases, and a warm start is too short to decide that afresh."""
    if not warm or settings.lambda_ or not _has_rule(settings):
        return _fit(dataset, ground, settings, warm)
    if not warm.get("raised"):
        fit = _fit(dataset, ground, settings, warm)
        trails = (fit.validation_rmse or 0) > (ground.baseline_rmse or math.inf)
        if not (trails and fit.findings["warm_start"] and warm["strength_ratio"] == 1):
            return fit
    fit = _fit(dataset, ground, settings, None)
    reason = "the model barely beats the biases, and lambda had to be chosen afresh"
    return replace(fit, findings={**fit.findings, "cold_because": reason})


def _fit(dataset: Dataset, ground: Groundwork, settings: SpectralSettings, warm: dict[str, Any] | None) -> Fit:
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
    has_rule = _has_rule(settings)
    searches = settings.lambda_ is None and not has_rule and dataset.totals.held_out > 0
    epochs = settings.epochs or (80 if searches else 30)
    strength = settings.lambda_ or _usual_strength(dataset, ground, problem, settings)
    if resumed and warm:
        epochs = settings.epochs or 9
        strength, searches = settings.lambda_ or strength * warm["strength_ratio"], False
    finishing = math.ceil((epochs - 1) / (3 if resumed else 6)) if holds_out_much(dataset) else 0

    with closing(solver):
        run = Run(solver, Progress("spectral", epochs), settings.tolerance)
        if searches:
            strength = search_path(run, strength, epochs - finishing)
        run.aim(strength)
        if settings.lambda_ is None and has_rule:
            if ground.baseline_rmse and dataset.totals.held_out >= _ENOUGH_TO_STOP_ON:
                run.stop_on_overfitting(ground.baseline_rmse)
            if not resumed:
                raise_until_ahead(run, ground.baseline_rmse, epochs - finishing)
        error = (run.last if run.overfits else run.until(epochs - finishing)).validation_rmse
        checked = solver.solution()
        if finishing:
            solver.include_validation()
            run.until(min(epochs, run.spent + 2) if run.overfits else epochs)
        history, measures = run.progress.finish(), solver.measure(settings.penalty == "trace")

    findings = {"solver": "exact" if exact else "factored", "lambda": run.strength, "objective": run.last.objective}
    findings |= verdict(measures, run.strength, run.last.objective, None if exact or run.overfits else settings.rank)
    findings["stopped_early"] = run.overfits
    _report(findings, settings)
    ratio = run.strength / _usual_strength(dataset, ground, problem, settings)
    to_keep = {
        "item_ids": dataset.items.ids,
        "feature_names": names,
        "strength_ratio": ratio,
        "raised": ratio > 1,
        **{name: getattr(checked, name) for name in ("items", "user_map", "history_map")},
    }
    final, before = (
        _predictor(dataset, problem, features, average, each, settings) for each in (solver.solution(), checked)
    )
    return Fit(final, before, error, history, {**findings, "warm_start": resumed}, {} if exact else to_keep)


def driver_bytes(dataset: Dataset, settings: SpectralSettings) -> float:
    features = len(dataset.item_encoding.names) + dataset.items.kernel.shape[1] + settings.exposure_rank
    return 4.0 * len(dataset.items) * (_COPIES * 2 * (settings.rank + 1) + 4 * features)


def _has_rule(settings: SpectralSettings) -> bool:
    return settings.loss == "squared" and settings.penalty in ("trace", "elastic")


def _usual_strength(dataset: Dataset, ground: Groundwork, problem: Problem, settings: SpectralSettings) -> float:
    strength = settings.strength * noise_singular_value(dataset)
    strength *= ground.noise / problem.units.unit / (2 if settings.loss == "logistic" else 1)
    strength *= max(1, _FEW_RATINGS / dataset.summary["ratings"]) ** (1 / 6)
    penalty = settings.penalty_function
    is_quadratic = isinstance(penalty, Mixture) and not penalty.linear
    return strength / typical_singular_value(dataset) if is_quadratic else strength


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
    if findings["stopped_early"]:
        log.info(
            "Validation error turned up, so the best iterate was kept, short of the optimum. "
            "A lower rank and strength may do better: `sparkcf tune spectral` searches them."
        )
    if findings.get("rank_limited"):
        log.info(
            f"rank = {settings.rank} was the limit: a higher rank would lower the objective, and perhaps the error."
        )
