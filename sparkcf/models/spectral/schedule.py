"""Spending a solver's iterations: which lambdas to try, and when to stop."""

import math
from collections.abc import Callable

import numpy as np

from sparkcf.core.metrics import Metric
from sparkcf.core.progress import Progress
from sparkcf.models.spectral.solver import Iteration, Solver
from sparkcf.models.stopping import EarlyStopping

_PATH_LENGTH = 10
# Validation error this far above its lowest is overfitting, and not the jitter of one step.
_CLEAR_LOSS = 0.003
_PATIENCE, _LEAST_GAIN = 3, 2e-4
_FEW_EPOCHS, _MOST_TRIES = 3, 10


class Run:
    """One budget of iterations, shared by every lambda that is tried."""

    def __init__(self, solver: Solver, progress: Progress, tolerance: float) -> None:
        self.solver, self.progress, self._tolerance = solver, progress, tolerance
        self.strength, self.last = 0.0, Iteration(math.inf, math.inf, None, math.inf)
        self.overfits = False
        self._stopping: EarlyStopping[Callable[[], None]] | None = None

    def stop_on_overfitting(self, metric: Metric, baseline: float, or_level: bool = False) -> None:
        """Once ahead of the baseline, go back to the best iterate and stop if the validation figure clearly worsens."""
        patience = _PATIENCE if or_level else 0
        self._stopping = EarlyStopping(metric, patience, _LEAST_GAIN, clear_loss=_CLEAR_LOSS, baseline=baseline)

    def watch_nothing(self) -> None:
        self._stopping = None

    def bookmark(self) -> Callable[[], None]:
        """A function that returns to the present iterate and lambda."""
        state, go_back = (self.last, self.strength, self.overfits), self.solver.bookmark()
        assert go_back, "this solver cannot go back"

        def restore() -> None:
            self.last, self.strength, self.overfits = state
            go_back()

        return restore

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
            self.progress.epoch(self.last.validation, objective=self.last.objective)
            stalled = stalled + 1 if abs(self.last.gain) < self._tolerance else 0
            if self._turned_up():
                break
        return self.last

    def _turned_up(self) -> bool:
        if not self._stopping or self.last.validation is None or not self.solver.bookmark():
            return False
        self._stopping.offer(self.bookmark(), self.last.validation, self.spent)
        if self._stopping.should_stop:
            self._stopping.kept.state()
            self.overfits = True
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


def raise_until_ahead(run: Run, metric: Metric, baseline: float | None, epochs: int) -> None:
    """On tiny or very sparse data the usual lambda fits noise, which shows as a model no better than the biases."""
    for check in range(12, epochs - 3, 4):
        error = run.until(check).validation
        if error is None or baseline is None or metric.cost(error) < metric.cost(baseline):
            return
        run.aim(2 * run.strength)
