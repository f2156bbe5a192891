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
_USUAL_EPOCHS = 30
_WARM_EPOCHS = 9
_SEARCH_EPOCHS = 80


class Trained(NamedTuple):
    run: Run
    validation: float | None
    validated: Solution  # before it saw the validation ratings
    raised: bool  # whether lambda had to rise for it to beat the biases


def train(
    solver: Solver, dataset: Dataset, biases: Biases, settings: SpectralSettings, usual: float, warm_ratio: float | None
) -> Trained:
    """Trains the solver. `warm_ratio` is lambda over the `usual` one, if the solver has resumed."""
    metric = dataset.task.metric
    baseline = biases.validation
    resumed = warm_ratio is not None
    searches = settings.lambda_ is None and not settings.has_formula and dataset.totals.held_out > 0 and not resumed
    epochs = settings.epochs or _usual_epochs(resumed, searches)
    finishing = 0  # the last epochs, which see the validation ratings too
    if dataset.holds_out_much:
        finishing = math.ceil((epochs - 1) / (3 if resumed else 6))

    run = Run(solver, Progress("spectral", epochs, metric), settings.tolerance)
    strength = settings.lambda_ or usual * (warm_ratio or 1)
    if searches:
        strength = search_path(run, strength, epochs - finishing)
    run.aim(strength)

    can_judge = dataset.totals.held_out >= _ENOUGH_TO_STOP_ON
    follows_formula = settings.lambda_ is None and settings.has_formula
    if follows_formula and baseline and can_judge:
        patience = 0 if settings.epochs else dataset.budgets.spectral_patience
        run.stop_on_overfitting(metric, baseline, patience)

    tunes = settings.tunes_itself and can_judge and not resumed
    tuned = solver if tunes and isinstance(solver, FactoredSolver) else None
    strength_per_error = usual / biases.noise
    if tuned and not settings.epochs and self_tuning.found_low_rank(run, tuned, strength_per_error, baseline):
        return _finished(run, finishing, raised=False)

    if follows_formula and not resumed and not run.overfits:
        raise_until_ahead(run, metric, baseline, epochs - finishing)
    if not run.overfits:
        run.until(epochs - finishing)
    raised = run.strength > usual

    if tuned:
        last_tuning_epoch = epochs - finishing if settings.epochs else run.spent + self_tuning.MOST_EPOCHS
        run.progress.most_epochs = len(run.progress.history) + last_tuning_epoch - run.spent + finishing
        self_tuning.tune_concavity(run, tuned, strength_per_error, last_tuning_epoch)
    elif finishing:
        finishing = epochs - run.spent
    return _finished(run, finishing, raised)


def _usual_epochs(resumed: bool, searches: bool) -> int:
    if resumed:
        return _WARM_EPOCHS
    return _SEARCH_EPOCHS if searches else _USUAL_EPOCHS


def _finished(run: Run, epochs: int, raised: bool) -> Trained:
    """Trains for these last epochs on every rating. Returns the run, with its solution from before them."""
    trained = Trained(run, run.last.validation, run.solver.solution(), raised)
    # A concave penalty overfits so fast that one step past its best iterate costs more than the validation ratings add.
    if epochs and not (run.overfits and isinstance(run.solver, FactoredSolver) and run.solver.concave):
        run.solver.include_validation()
        run.until(run.spent + (min(epochs, 2) if run.overfits else epochs))
    return trained
