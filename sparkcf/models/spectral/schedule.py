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
_LEAST_GAIN = 2e-4  # a smaller one, as a share, does not renew the patience
_FEW_EPOCHS = 3
_MOST_TRIES = 10


class Run:
    """One budget of iterations, shared by every lambda that is tried."""

    def __init__(self, solver: Solver, progress: Progress, tolerance: float) -> None:
        self.solver = solver
        self.progress = progress
        self.strength = 0.0
        self.last = Iteration(math.inf, math.inf, None, math.inf)
        self.overfits = False
        self._tolerance = tolerance
        self._refunded = 0
        self._stopping: EarlyStopping[Callable[[], None]] | None = None

    def stop_on_overfitting(self, metric: Metric, baseline: float, patience: int) -> None:
        """Makes the run go back to its best iterate and stop, if validation clearly worsens or stays level.

        Only figures that have beaten the baseline count.
        """
        self._stopping = EarlyStopping(metric, patience, _LEAST_GAIN, clear_loss=_CLEAR_LOSS, baseline=baseline)

    def watch_nothing(self) -> None:
        self._stopping = None

    def bookmark(self) -> Callable[[], None]:
        """Returns a function that goes back to the present iterate, lambda and rule for stopping."""
        state = (self.last, self.strength, self.overfits, self._stopping)
        go_back = self.solver.bookmark()
        assert go_back, "this solver cannot go back"

        def restore() -> None:
            self.last, self.strength, self.overfits, self._stopping = state
            go_back()

        return restore

    @property
    def spent(self) -> int:
        return len(self.progress.history) - self._refunded

    def refund(self, epochs: int) -> None:
        """Leaves these epochs, which were undone, out of the count of those spent."""
        self._refunded += epochs
        self.progress.most_epochs += epochs

    def aim(self, strength: float) -> None:
        self.strength = strength
        self.solver.aim(strength)

    def until(self, epoch: int) -> Iteration:
        """Iterates until this many epochs are spent, or until it converges or overfits. Returns the last iteration."""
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
    """Returns the best lambda on a falling, warm-started path, which ends when the validation loss turns up."""
    each = max(epochs // (_PATH_LENGTH + 2), 1)
    losses = {}
    for strength in usual * 4 * 0.6 ** np.arange(_PATH_LENGTH):
        if run.spent + 2 * each > epochs:
            break
        run.aim(float(strength))
        losses[float(strength)] = run.until(run.spent + each).validation_loss
        if len(losses) > 2 and min(list(losses.values())[-2:]) > 1.001 * min(losses.values()):
            break
    return min(losses, key=losses.__getitem__, default=usual)


def raise_until_ahead(run: Run, metric: Metric, baseline: float | None, epochs: int) -> None:
    """Doubles lambda while the model is no better than the biases.

    On tiny or very sparse data the usual lambda fits noise.
    """
    for check in range(12, epochs - 3, 4):
        error = run.until(check).validation
        if error is None or baseline is None or metric.cost(error) < metric.cost(baseline):
            return
        run.aim(2 * run.strength)
