"""The driver's part: turning the workers' deltas into the next weights."""

import numpy as np
from scipy.special import logit

from sparkcf.arrays import Floats
from sparkcf.errors import InputError
from sparkcf.models.rbm.machine import Weights
from sparkcf.models.rbm.settings import RbmSettings

_MOMENTUM, _SCALE_MEMORY, _SERVED_MEMORY = 0.8, 0.95, 0.8
_SMALLEST_SCALE = 0.3


class Merger:
    """An average of S deltas moves each weight 1/S as far as one machine would, and their sum oscillates.

    So the adaptive merge takes the sum for a gradient, steps by Adam, and serves a moving average of the weights.
    """

    def __init__(self, weights: Weights, settings: RbmSettings, shards: int, parts: int, levels: int) -> None:
        self.weights, self.served = weights, dict(weights)
        self._settings, self._shards, self._parts, self._levels = settings, shards, parts, levels
        self._decay = {"rating": settings.weight_decay, "label": settings.label_decay, "hidden": 0.0}
        self._first = {name: np.zeros_like(value) for name, value in weights.items()}
        self._second: dict[str, Floats | float] = dict.fromkeys(weights, 0.0)
        self._steps = 0

    def step(self, summed_delta: Weights) -> None:
        settings = self._settings
        self._steps += 1
        for name, pull in summed_delta.items():
            with np.errstate(all="ignore"):
                pull *= self._parts / settings.learning_rate
                pull -= self._decay[name] * self.weights[name]
                if settings.merge == "average":
                    self.weights[name] = self.weights[name] + pull * (
                        settings.learning_rate / self._shards / self._parts
                    )
                    self.served[name] = self.weights[name]
                else:
                    self.weights[name] = self.weights[name] + self._adam(name, pull)
                    self.served[name] = _SERVED_MEMORY * self.served[name] + (1 - _SERVED_MEMORY) * self.weights[name]
                finite = np.isfinite(np.vdot(self.weights[name], self.weights[name]) + np.sum(self._second[name]))
            if not finite:
                raise InputError(
                    f"the weights stopped being finite at step {self._steps}. Lower learning_rate "
                    f"({settings.learning_rate:g}) or merge_rate ({settings.merge_rate:g})."
                )

    def steer_activity(self, activity: Floats) -> None:
        """Towards the sparsity target, by the hidden biases alone: pushing the weights too costs 1% in error."""
        gap = logit(self._settings.sparsity) - logit(np.clip(activity, 1e-3, 1 - 1e-3))
        self.weights["hidden"] = self.weights["hidden"] + gap.astype(np.float32)

    def _adam(self, name: str, pull: Floats) -> Floats:
        if name == "rating":
            # One second moment per visible unit, so that the smoothing across levels survives.
            square = np.einsum("cdh,cdh->c", pull, pull)[:, None, None] / (self._levels * pull.shape[2])
        else:
            square = pull**2
        self._second[name] = second = _SCALE_MEMORY * self._second[name] + (1 - _SCALE_MEMORY) * square
        first = self._first[name]
        first *= _MOMENTUM
        pull *= 1 - _MOMENTUM
        first += pull
        scale = np.sqrt(second / (1 - _SCALE_MEMORY**self._steps)) + _SMALLEST_SCALE
        return np.multiply(first, self._settings.merge_rate / scale, out=pull)
