"""Spending a solver's iterations: which lambdas to try, and when to stop."""

import math
from collections.abc import Callable

import numpy as np

from sparkcf.engine.progress import Progress
from sparkcf.models.spectral.solver import Iteration, Solver

_PATH_LENGTH = 10
# Validation error this far above its lowest is overfitting, and not the jitter of one step.
_CLEAR_RISE = 1.003
_FEW_EPOCHS, _MOST_TRIES = 3, 10


class Run:
    """One budget of iterations, shared by every lambda that is tried."""

    def __init__(self, solver: Solver, progress: Progress, tolerance: float) -> None:
        self.solver, self.progress, self._tolerance = solver, progress, tolerance
        self.strength, self.last = 0.0, Iteration(math.inf, math.inf, None, math.inf)
        self.overfits = False
        self._to_beat, self._best = 0.0, self.last
        self._go_back: Callable[[], None] | None = None

    def stop_on_overfitting(self, baseline: float) -> None:
        """Once ahead of the baseline, go back to the best iterate and stop if validation error clearly rises."""
        self._to_beat = baseline

    @property
    def spent(self) -> int:
        return len(self.progress.history)

    def aim(self, strength: float) -> None:
        self.strength = strength
        self.solver.aim(strength)

    def until(self, epoch: int) -> Iteration:
        # So short a stretch could end before its first step, so only iterations that move count towards it.
        tries = _MOST_TRIES if epoch <= _FEW_EPOCHS or epoch == self.spent + 1 else 1
        stalled = 0
        while self.spent < epoch and stalled < 2:
            for _ in range(tries):
                self.last = self.solver.iterate()
                if self.last.moved:
                    break
            self.progress.epoch(validation_rmse=self.last.validation_rmse, objective=self.last.objective)
            stalled = stalled + 1 if abs(self.last.gain) < self._tolerance else 0
            if self._turned_up():
                break
        return self.last

    def _turned_up(self) -> bool:
        if (error := self.last.validation_rmse) is None:
            return False
        if error < self._to_beat:
            self._to_beat, self._best, self._go_back = error, self.last, self.solver.bookmark()
        elif self._go_back and error > _CLEAR_RISE * self._to_beat:
            self._go_back()
            self.last, self.overfits = self._best, True
        return self.overfits


def search_path(run: Run, usual: float, epochs: int) -> float:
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


def raise_until_ahead(run: Run, baseline: float | None, epochs: int) -> None:
    """On tiny or very sparse data the usual lambda fits noise, which shows as a model no better than the biases."""
    for check in range(12, epochs - 3, 4):
        error = run.until(check).validation_rmse
        if error is None or baseline is None or error < baseline:
            return
        run.aim(2 * run.strength)
