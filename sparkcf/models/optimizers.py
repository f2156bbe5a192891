"""The driver's optimisers. Each takes one gradient at a time, because a gradient is a round on the cluster."""

from collections import deque
from collections.abc import Callable

import numpy as np

from sparkcf.core.arrays import Floats

_MEMORY = 8
_ROUNDING = 1e-7


class Lbfgs:
    """Evaluate the objective at `trial`, `tell` the result, and repeat. `point` is the best so far.

    SciPy's cannot take a preconditioner or outlive a change of data, and its float64 work space costs more per step
    than a pass over ten million ratings.
    """

    def __init__(self, start: Floats, precondition: Callable[[Floats], Floats], first_step: float = 1.0) -> None:
        self.point = self.trial = start
        self.value = np.inf
        self._precondition = precondition
        self._gradient = start
        self._scale = first_step
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)

    def restart(self) -> None:
        """Makes the next trial the present point, after the objective has changed a little. The curvature is kept."""
        self.trial = self.point
        self.value = np.inf

    def tell(self, value: float, gradient: Floats) -> bool:
        """Takes the trial's value and gradient, and returns whether the trial was accepted."""
        step = self.trial - self.point
        if not value <= self.value + _ROUNDING * abs(self.value):
            self.trial = self.point + step * np.float32(0.3)
            return False
        if np.isfinite(self.value):
            change = gradient - self._gradient
            curvature = float(step @ change)
            if curvature > 0:
                self._pairs.append((step, change, curvature))
                self._scale = curvature / float(change @ self._precondition(change))
        self.point = self.trial
        self.value = value
        self._gradient = gradient
        self.trial = self.point - self._direction(gradient)
        return True

    def _direction(self, gradient: Floats) -> Floats:
        direction = gradient.copy()
        weights = []
        for step, change, curvature in reversed(self._pairs):
            weights.append(float(step @ direction) / curvature)
            direction -= weights[-1] * change
        direction = self._precondition(direction)
        direction *= self._scale
        for step, change, curvature in self._pairs:
            direction += (weights.pop() - float(change @ direction) / curvature) * step
        return direction


class Adam:
    """Adam for one array. The first moment is not corrected for its start at 0, so the first steps are short."""

    def __init__(self, momentum: float, memory: float, smallest_scale: float) -> None:
        self._momentum = momentum
        self._memory = memory
        self._smallest_scale = smallest_scale
        self._first: Floats | None = None
        self.second: Floats = np.zeros((), np.float32)
        self._steps = 0

    def step(self, pull: Floats, rate: float, square: Floats | None = None) -> Floats:
        """Returns the move along `pull`, which it overwrites. `square` replaces pull**2 where entries share a scale."""
        self._steps += 1
        self.second = self._memory * self.second + (1 - self._memory) * (pull**2 if square is None else square)
        first = self._first = np.zeros_like(pull) if self._first is None else self._first
        first *= self._momentum
        pull *= 1 - self._momentum
        first += pull
        scale = np.sqrt(self.second / (1 - self._memory**self._steps)) + self._smallest_scale
        return np.multiply(first, rate / scale, out=pull)
