"""One solver's training: lambda and the penalty by the validation ratings, and then the last epochs on every rating."""

import math
from typing import NamedTuple

from sparkcf.core.progress import Progress
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.spectral import self_tuning
from sparkcf.models.spectral.factored.solver import FactoredSolver
from sparkcf.models.spectral.problem import Solution
from sparkcf.models.spectral.schedule import Run, raise_until_ahead, search_path
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.spectral.solver import Solver
from sparkcf.models.statistics.biases import Biases

_ENOUGH_TO_STOP_ON = 2000  # validation ratings


class Trained(NamedTuple):
    run: Run
    validation: float | None
    validated: Solution  # before it saw the validation ratings
    raised: bool  # whether lambda had to rise for it to beat the biases


def train(
    solver: Solver, dataset: Dataset, biases: Biases, settings: SpectralSettings, usual: float, warm_ratio: float | None
) -> Trained:
    """`warm_ratio` is lambda over the `usual` one, if the solver has resumed."""
    metric, baseline, resumed = dataset.task.metric, biases.validation, warm_ratio is not None
    searches = settings.lambda_ is None and not settings.has_formula and dataset.totals.held_out > 0 and not resumed
    epochs = settings.epochs or (9 if resumed else 80 if searches else 30)
    finishing = math.ceil((epochs - 1) / (3 if resumed else 6)) if dataset.holds_out_much else 0
    run, strength = Run(solver, Progress("spectral", epochs, metric), settings.tolerance), usual * (warm_ratio or 1)
    run.aim(search_path(run, strength, epochs - finishing) if searches else settings.lambda_ or strength)

    can_judge, looks_early = dataset.totals.held_out >= _ENOUGH_TO_STOP_ON, dataset.is_large and not settings.epochs
    tunes, per_error = settings.tunes_itself and can_judge and not resumed, usual / biases.noise
    tuned = solver if tunes and isinstance(solver, FactoredSolver) else None
    if tuned and looks_early and self_tuning.found_low_rank(run, tuned, per_error, baseline):
        return _finished(run, finishing, raised=False)
    if settings.lambda_ is None and settings.has_formula:
        if baseline and can_judge:
            run.stop_on_overfitting(metric, baseline, or_level=looks_early)
        if not resumed:
            raise_until_ahead(run, metric, baseline, epochs - finishing)
    if not run.overfits:
        run.until(epochs - finishing)
    raised = run.strength > usual
    if not tuned:
        return _finished(run, finishing and epochs - run.spent, raised)
    run.progress.most_epochs = settings.epochs or run.spent + self_tuning.MOST_EPOCHS + finishing
    self_tuning.bend_penalty(run, tuned, per_error, run.progress.most_epochs - finishing)
    return _finished(run, finishing, raised)


def _finished(run: Run, epochs: int, raised: bool) -> Trained:
    trained = Trained(run, run.last.validation, run.solver.solution(), raised)
    # A concave penalty overfits so fast that one step past its best iterate costs more than the validation ratings add.
    if epochs and not (run.overfits and isinstance(run.solver, FactoredSolver) and run.solver.bend):
        run.solver.include_validation()
        run.until(run.spent + (min(epochs, 2) if run.overfits else epochs))
    return trained
