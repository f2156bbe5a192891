"""Fitting the spectral model: choosing the solver and lambda, then finishing on every rating."""

import logging
from contextlib import closing
from dataclasses import replace
from typing import TypedDict

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.progress import is_quiet
from sparkcf.core.setting_groups import RankerSettings
from sparkcf.core.task import EVENTS
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.predictor import Fit
from sparkcf.models.spectral.certificate import STATIONARY_RATIO, Certificate, certificate, effective_rank
from sparkcf.models.spectral.exact import MOST_PER_SIDE, ExactSolver
from sparkcf.models.spectral.factored.elimination import Coordinates
from sparkcf.models.spectral.factored.rounds import feature_moments
from sparkcf.models.spectral.factored.solver import FactoredSolver, SpectralWarmStart, typical_singular_value
from sparkcf.models.spectral.penalties import Mixture
from sparkcf.models.spectral.predictor import SpectralPredictor
from sparkcf.models.spectral.problem import Problem, Solution, set_up, usual_weights
from sparkcf.models.spectral.schedule import Run
from sparkcf.models.spectral.settings import USUAL_STRENGTH, SpectralSettings
from sparkcf.models.spectral.solver import Measures, Solver
from sparkcf.models.spectral.training import train
from sparkcf.models.statistics.fitting import RatingStatistics, noise_singular_value
from sparkcf.models.table_sizes import TableSizes

log = logging.getLogger(__name__)

_EXACT_UP_TO_PAIRS = 50_000
# Below this there is little to find beside the biases, and too few validation ratings to notice, so lambda rises.
_FEW_RATINGS = 20_000
# The point, its gradient, L-BFGS's pairs, and the copies in flight.
_COPIES = 30
_CERTIFIED = {
    "trace": ("the trace norm", "the global optimum"),
    "concave": ("the concave penalty", "a stationary point, which need not be the global optimum"),
}


SpectralFindings = TypedDict(
    "SpectralFindings",
    {
        "solver": str,
        "lambda": float,
        "concavity": float,  # 0, unless the penalty tuned itself away from the trace norm
        "objective": float,
        "effective_rank": int,
        "stopped_early": bool,
        "certificate": Certificate,
        "rank_limited": bool,
    },
    total=False,
)


def fit_spectral(
    dataset: Dataset, statistics: RatingStatistics, settings: SpectralSettings, warm: SpectralWarmStart | None
) -> Fit[SpectralWarmStart]:
    """Trains the spectral model. It starts cold if lambda must be raised, which a warm start is too short to decide."""
    if not warm or settings.lambda_ or not settings.has_formula:
        return _fit(dataset, statistics, settings, warm)
    if not warm.raised:
        fit = _fit(dataset, statistics, settings, warm)
        cost = dataset.task.metric.cost
        trails = cost(fit.validation) > cost(statistics.biases.validation)
        if not (trails and fit.resumed and warm.strength_ratio == 1):
            return fit
    reason = "the model barely beats the biases, and lambda had to be chosen afresh"
    return replace(_fit(dataset, statistics, settings, None), cold_because=reason)


def _fit(
    dataset: Dataset, statistics: RatingStatistics, settings: SpectralSettings, warm: SpectralWarmStart | None
) -> Fit[SpectralWarmStart]:
    exact = _uses_exact_solver(dataset, settings)
    problem, features = set_up(dataset, statistics, settings)
    average = np.zeros(0)
    if len(problem.users.kernel.columns) or problem.users.kernel.supplied_scale:
        average = dataset.shards.aggregate(feature_moments, problem) / dataset.summary["ratings"]
    names = problem.users.kernel.names(dataset.user_encoding)
    resumed = False
    solver: Solver
    if exact:
        solver = ExactSolver(dataset, problem, features, settings.penalty_function)
    else:
        solver = FactoredSolver(dataset, statistics, problem, features, len(average), settings)
        resumed = warm is not None and solver.resume(warm, names)
    usual = _usual_strength(dataset, statistics, problem, settings)
    warm_ratio = warm.strength_ratio if warm and resumed else None
    with closing(solver):
        run, error, validated, raised = train(solver, dataset, statistics.biases, settings, usual, warm_ratio)
        history = run.progress.finish()
        measures = solver.measure(settings.penalty in ("auto", "trace"))

    concave = solver.concave if isinstance(solver, FactoredSolver) else None
    findings = _findings(run, measures, exact, settings)
    findings["concavity"] = concave.concavity if concave else 0.0
    if not is_quiet():
        _report(findings, settings)
    ratio = run.strength / usual
    maps = validated.user_map, validated.history_map
    to_keep = SpectralWarmStart(
        dataset.items.vocabulary, validated.items, Vocabulary(names), *maps, ratio, raised and not concave, concave
    )
    final = _predictor(dataset, problem, features, average, solver.solution(), settings)
    before = _predictor(dataset, problem, features, average, validated, settings)
    return Fit(final, before, error, history, findings, None if exact else to_keep, resumed)


def driver_bytes(dataset: Dataset, settings: SpectralSettings) -> float:
    features = len(dataset.item_encoding.names) + dataset.items.kernel.shape[1] + RankerSettings.exposure_rank
    return 4.0 * dataset.head * (_COPIES * 2 * (settings.rank + 1) + 4 * features)


def table_sizes(dataset: Dataset, settings: SpectralSettings) -> TableSizes:
    size = 4.0 * dataset.head * (settings.rank + 1) * (1 if settings.history == 0 or dataset.task is EVENTS else 2)
    return TableSizes(size, size, size)


def auto_values(dataset: Dataset) -> dict[str, float | str | None]:
    unused = dict.fromkeys(["strength", "history", "bias_penalty"] if dataset.task is EVENTS else [])
    return {**usual_weights(dataset), "strength": "auto", **unused}


def _usual_strength(
    dataset: Dataset, statistics: RatingStatistics, problem: Problem, settings: SpectralSettings
) -> float:
    strength = (settings.strength or USUAL_STRENGTH) * noise_singular_value(dataset)
    strength *= statistics.biases.noise / problem.units.unit / (2 if settings.loss == "logistic" else 1)
    strength *= max(1, _FEW_RATINGS / dataset.summary["ratings"]) ** (1 / 6)
    penalty = settings.penalty_function
    is_quadratic = isinstance(penalty, Mixture) and not penalty.linear
    return strength / typical_singular_value(dataset) if is_quadratic else strength


def _uses_exact_solver(dataset: Dataset, settings: SpectralSettings) -> bool:
    users = dataset.totals.users
    items = len(dataset.items)
    factorable = settings.penalty in ("auto", "trace", "rank", "elastic")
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
    counts = dataset.totals.counts
    width = problem.items.kernel.features(dataset.items).shape[1]
    coordinates = Coordinates.of(problem, solution, counts)
    average_item = counts / counts.sum() @ features[:, :width] @ solution.item_map[:width]
    named = isinstance(settings.loss, str)
    nearest_named = "logistic" if problem.loss.two_valued else "squared"
    loss_name = settings.loss if named else nearest_named
    averages = (average @ solution.user_map).astype(np.float32), average_item.astype(np.float32)
    sides = problem.users, problem.items
    return SpectralPredictor(
        problem.units,
        *sides,
        solution,
        coordinates,
        *averages,
        loss_name,
        None if named else problem.loss,
        problem.compiled,
    )


def _findings(run: Run, measures: Measures, exact: bool, settings: SpectralSettings) -> SpectralFindings:
    rank = effective_rank(measures.singular_values)
    findings: SpectralFindings = {
        "solver": "exact" if exact else "factored",
        "lambda": run.strength,
        "objective": run.last.objective,
        "effective_rank": rank,
        "stopped_early": run.overfits,
    }
    if proof := certificate(measures, run.strength, run.last.objective):
        findings["certificate"] = proof
        is_stationary = proof["dual_norm_over_lambda"] < STATIONARY_RATIO
        findings["rank_limited"] = rank == settings.rank and not (exact or run.overfits or is_stationary)
    return findings


def _report(findings: SpectralFindings, settings: SpectralSettings) -> None:
    line = f"{findings['solver']} solver, lambda {findings['lambda']:.4g}, effective rank {findings['effective_rank']}"
    if findings["concavity"]:
        line += f"; the penalty tuned itself to a concave one (c = {findings['concavity']:g})"
    if proof := findings.get("certificate"):
        name, goal = _CERTIFIED[proof["objective"]]
        line += (
            f"; certificate for {name}: |X'RY| is {proof['dual_norm_over_lambda']:.3f} x lambda (1 or less at {goal}), "
            f"gap at most {proof['relative_gap']:.1%}"
        )
    log.debug(line)
    if findings["stopped_early"]:
        log.debug(
            "Validation error turned up, so the best iterate was kept, short of the optimum. "
            "A lower rank and strength may do better: `sparkcf tune spectral` searches them."
        )
    if findings.get("rank_limited"):
        log.debug(
            f"rank = {settings.rank} was the limit: a higher rank would lower the objective, and perhaps the error."
        )
