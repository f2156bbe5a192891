"""L-BFGS, one evaluation at a time.

SciPy's cannot take a preconditioner or outlive a change of data, and its float64 work space costs more per step than
a pass over ten million ratings.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from sparkcf.arrays import Floats

_MEMORY = 8
_ROUNDING = 1e-7


class Lbfgs:
    """Evaluate the objective at `trial`, `tell` the result, and repeat. `point` is the best so far."""

    def __init__(self, start: Floats, precondition: Callable[[Floats], Floats]) -> None:
        self.point = self.trial = start
        self.value = np.inf
        self._precondition, self._gradient, self._scale = precondition, start, 1.0
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)

    def restart(self) -> None:
        """The objective has changed a little: evaluate it afresh, but keep what is known of its curvature."""
        self.trial, self.value = self.point, np.inf

    def tell(self, value: float, gradient: Floats) -> bool:
        """Whether the trial was accepted."""
        step = self.trial - self.point
        if not value <= self.value + _ROUNDING * abs(self.value):
            self.trial = self.point + step * np.float32(0.3)
            return False
        if np.isfinite(self.value):
            change = gradient - self._gradient
            if (curvature := float(step @ change)) > 0:
                self._pairs.append((step, change, curvature))
                self._scale = curvature / float(change @ self._precondition(change))
        self.point, self.value, self._gradient = self.trial, value, gradient
        self.trial = self.point - self._direction(gradient)
        return True

    def _direction(self, gradient: Floats) -> Floats:
        direction, weights = gradient.copy(), []
        for step, change, curvature in reversed(self._pairs):
            weights.append(float(step @ direction) / curvature)
            direction -= weights[-1] * change
        direction = self._precondition(direction)
        direction *= self._scale
        for step, change, curvature in self._pairs:
            direction += (weights.pop() - float(change @ direction) / curvature) * step
        return direction
