"""The penalty that tunes itself: from the trace norm towards a concave one, for as long as validation improves."""

import math

import numpy as np

from sparkcf.core.metrics import RMSE
from sparkcf.models.spectral.factored.solver import FactoredSolver
from sparkcf.models.spectral.schedule import Run

# The trace norm shrinks strong directions as much as weak ones. That suits noisy ratings and wastes clean ones, so
# these are tried in rising order, and validation says where to stop.
_CONCAVITIES = (1.0, 3.0, 9.0, 27.0)
_EPOCHS_PER_STAGE = 6
MOST_EPOCHS = len(_CONCAVITIES) * _EPOCHS_PER_STAGE
# These are shares of the validation error. A smaller gain or loss may be chance.
_LEAST_GAIN = 0.002
_LEAST_TOTAL_GAIN = 0.01
_CLEAR_LOSS = 0.007
# A concave penalty shrinks little of what it lets in, so it needs a higher lambda to keep noise out.
_HIGHER = 1.5
# These are for the early look for a low rank, after which every epoch is cheaper.
_EPOCHS_BEFORE_LOOK = 5
_EPOCHS_OF_LOOK = 4
_EPOCHS_PER_CHECK = 3  # once it has been found
_EARLY_CONCAVITY = 9.0
_EARLY_GAIN = 0.03
_IDLE_SQUARES = 0.001  # the share of the validation's squared error that all the dropped factors may be worth


def found_low_rank(run: Run, solver: FactoredSolver, strength_per_error: float, baseline: float | None) -> bool:
    """Returns whether an early concave penalty gains much and leaves half the factors idle.

    If so, the run is trained to its end without them. Otherwise the look is undone.
    """
    first = _error_after(run, _EPOCHS_BEFORE_LOOK)
    undo = run.bookmark()
    spent = run.spent
    run.watch_nothing()
    run.overfits = False
    run.strength = _HIGHER * strength_per_error * first
    solver.reweight(run.strength, _EARLY_CONCAVITY)
    error = _error_after(run, _EPOCHS_OF_LOOK)
    squares = solver.squares_by_rank
    rank = int(np.argmax(squares <= squares.min() * (1 + _IDLE_SQUARES))) + 1
    gains_much = error < min(first, baseline or first) * (1 - _EARLY_GAIN)
    if not gains_much or rank > len(squares) / 2:
        undo()
        run.refund(run.spent - spent)
        return False
    solver.truncate(rank)
    run.strength = _HIGHER * strength_per_error * error
    solver.reweight(run.strength, _EARLY_CONCAVITY)
    run.stop_on_overfitting(RMSE, first, patience=0)
    for _ in range(_EPOCHS_PER_STAGE - 1):
        previous = error
        error = _error_after(run, _EPOCHS_PER_CHECK)
        if run.overfits or error > previous * (1 - _LEAST_GAIN):
            break
    return True


def tune_concavity(run: Run, solver: FactoredSolver, strength_per_error: float, epochs: int) -> None:
    """Makes the penalty more concave, stage by stage, with a lambda that follows the validation error.

    The run ends at its best iterate, which may be where it began.
    """
    run.watch_nothing()
    first = run.last.validation
    if first is None:
        return
    back_to_trace = run.bookmark()
    error = first
    for concavity in _CONCAVITIES:
        room = min(_EPOCHS_PER_STAGE, epochs - run.spent)
        if room < 2:
            break
        lower = _stage(run, solver, _HIGHER * strength_per_error * error, concavity, room)
        if not lower:
            break
        error = lower
    if first * (1 - _LEAST_TOTAL_GAIN) < error < first:
        back_to_trace()


def _stage(run: Run, solver: FactoredSolver, strength: float, concavity: float, epochs: int) -> float | None:
    """Returns the lowest error with this concavity. If the gain is small, it undoes the stage and returns None."""
    undo = run.bookmark()
    to_best = undo
    to_beat = (run.last.validation or math.inf) * (1 - _LEAST_GAIN)
    least = to_beat
    now = to_beat
    run.strength = strength
    run.overfits = False
    solver.reweight(strength, concavity)
    for epoch in range(epochs):
        now = _error_after(run, 1)
        if now < least:
            to_best = run.bookmark()
            least = now
        elif epoch and now > least * (1 + _CLEAR_LOSS):
            break
    if least >= to_beat:
        undo()
        return None
    to_best()
    run.overfits = now > least * (1 + _LEAST_GAIN)
    return least


def _error_after(run: Run, epochs: int) -> float:
    """Runs this many more epochs, and returns the validation error."""
    return run.until(run.spent + epochs).validation or math.inf
