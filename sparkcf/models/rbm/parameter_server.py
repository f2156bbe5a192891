"""The driver's part: turning the workers' deltas into the next weights."""

import numpy as np
from scipy.special import logit

from sparkcf.core.arrays import Floats
from sparkcf.errors import InputError
from sparkcf.models.optimizers import Adam
from sparkcf.models.rbm.machine import Weights
from sparkcf.models.rbm.settings import RbmSettings

SERVED_MEMORY = 0.8


class ParameterServer:
    """An average of S deltas moves each weight 1/S as far as one machine would, and their sum oscillates.

    So the adaptive merge takes the sum for a gradient, steps by Adam, and serves a moving average of the weights.
    """

    def __init__(self, weights: Weights, settings: RbmSettings, shards: int, parts: int, levels: int) -> None:
        self.weights = self.served = weights
        self._settings = settings
        self._shards = shards
        self._parts = parts
        self._levels = levels
        self._decays = settings.weight_decay, settings.label_decay, 0.0
        self._adams = [Adam(momentum=0.8, memory=0.95, smallest_scale=0.3) for _ in weights]
        self._steps = 0
        # Many merges of large data are each less noisy than one of small data, and bear a longer step.
        self._rate = settings.merge_rate * (1 if settings.merges else float(np.clip(parts / 3, 1, 2)))

    def step(self, summed_delta: Weights) -> None:
        settings = self._settings
        self._steps += 1
        with np.errstate(all="ignore"):
            self.weights = Weights(*map(self._moved, self.weights, summed_delta, self._decays, self._adams))
            self.served = (
                self.weights if settings.merge == "average" else Weights(*map(_blended, self.served, self.weights))
            )
            sizes = [np.vdot(each, each) + np.sum(adam.second) for each, adam in zip(self.weights, self._adams)]
        if not np.isfinite(sizes).all():
            raise InputError(
                f"the weights stopped being finite at step {self._steps}. Lower learning_rate "
                f"({settings.learning_rate:g}) or merge_rate ({settings.merge_rate:g})."
            )

    def steer_activity(self, activity: Floats) -> None:
        """Moves the hidden biases towards the sparsity target. Pushing the weights too would cost 1% in error."""
        gap = logit(self._settings.sparsity) - logit(np.clip(activity, 1e-3, 1 - 1e-3))
        self.weights = self.weights._replace(hidden=self.weights.hidden + gap.astype(np.float32))

    def _moved(self, weights: Floats, pull: Floats, decay: float, adam: Adam) -> Floats:
        settings = self._settings
        pull *= self._parts / settings.learning_rate
        pull -= decay * weights
        if settings.merge == "average":
            return weights + pull * (settings.learning_rate / self._shards / self._parts)
        square = None
        if pull.ndim == 3:  # one second moment per visible unit, so that the smoothing across levels survives
            square = np.einsum("cdh,cdh->c", pull, pull)[:, None, None] / (self._levels * pull.shape[2])
        return np.add(weights, adam.step(pull, self._rate, square), out=pull)


def _blended(served: Floats, new: Floats) -> Floats:
    blend = served - new
    blend *= SERVED_MEMORY
    return np.add(blend, new, out=blend)
