"""The penalty that tunes itself: from the trace norm towards a concave one, for as long as validation improves."""

import math

import numpy as np

from sparkcf.models.spectral.factored.solver import FactoredSolver
from sparkcf.models.spectral.schedule import Run

_CONCAVITIES, _EPOCHS_PER_STAGE = (1.0, 3.0, 9.0, 27.0), 6
MOST_EPOCHS = len(_CONCAVITIES) * _EPOCHS_PER_STAGE
_LEAST_GAIN, _LEAST_TOTAL_GAIN, _CLEAR_LOSS = 0.002, 0.01, 0.007
# A concave penalty shrinks little of what it lets in, so it needs a higher lambda to keep noise out.
_HIGHER = 1.5
# Looking for a low rank: the epochs before, with the concave penalty, and after it has been found.
_EARLY_EPOCHS, _EARLY_CONCAVITY, _EARLY_GAIN = (5, 4, 3), 9.0, 0.03
_IDLE_SQUARES = 0.001  # the share of the validation's squared error that all the dropped factors may be worth


def found_low_rank(run: Run, solver: FactoredSolver, strength_per_error: float, baseline: float | None) -> bool:
    """Whether an early concave penalty gains much and leaves half the factors idle. If so, the run ends without them.

    Otherwise it is as it was.
    """
    before, trying, after = _EARLY_EPOCHS
    first, undo = run.until(before).validation or math.inf, run.bookmark()
    run.strength = _HIGHER * strength_per_error * first
    solver.reweight(run.strength, _EARLY_CONCAVITY)
    error, squares = run.until(run.spent + trying).validation or math.inf, solver.squares_by_rank
    rank = int(np.argmax(squares <= squares.min() * (1 + _IDLE_SQUARES))) + 1
    if not error < min(first, baseline or first) * (1 - _EARLY_GAIN) or rank > len(squares) / 2:
        undo()
        return False
    solver.truncate(rank)
    run.strength = _HIGHER * strength_per_error * error
    solver.reweight(run.strength, _EARLY_CONCAVITY)
    for stop in range(run.spent + after, run.spent + _EPOCHS_PER_STAGE * after, after):
        previous, error = error, run.until(stop).validation or math.inf
        if error > previous * (1 - _LEAST_GAIN):
            break
    return True


def bend_penalty(run: Run, solver: FactoredSolver, strength_per_error: float, epochs: int) -> None:
    """Lambda follows the validation error. The run ends at its best iterate, which may be where it began."""
    run.watch_nothing()
    if (first := run.last.validation) is None:
        return
    back_to_trace, error = run.bookmark(), first
    for concavity in _CONCAVITIES:
        room = min(_EPOCHS_PER_STAGE, epochs - run.spent)
        if room < 2 or not (lower := _stage(run, solver, _HIGHER * strength_per_error * error, concavity, room)):
            break
        error = lower
    if first * (1 - _LEAST_TOTAL_GAIN) < error < first:
        back_to_trace()


def _stage(run: Run, solver: FactoredSolver, strength: float, concavity: float, epochs: int) -> float | None:
    """Its lowest error; or None, with the run as it was, if the gain was small."""
    undo = to_best = run.bookmark()
    now = least = to_beat = (run.last.validation or math.inf) * (1 - _LEAST_GAIN)
    run.strength, run.overfits = strength, False
    solver.reweight(strength, concavity)
    for epoch in range(epochs):
        if (now := run.until(run.spent + 1).validation or math.inf) < least:
            to_best, least = run.bookmark(), now
        elif epoch and now > least * (1 + _CLEAR_LOSS):
            break
    if least >= to_beat:
        undo()
        return None
    to_best()
    run.overfits = now > least * (1 + _LEAST_GAIN)
    return least
