"""When to stop training, and which epoch to keep."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

from sparkcf.core.metrics import Metric

T = TypeVar("T")


@dataclass(frozen=True)
class Checkpoint(Generic[T]):
    state: T
    validation: float | None
    epoch: int


@dataclass
class EarlyStopping(Generic[T]):
    """With no validation figure, or with neither `patience` nor `clear_loss`, it never stops and the last is best."""

    metric: Metric
    patience: int = 0  # stop after this many epochs with no gain
    least_gain: float = 0.0  # a smaller one, as a share, does not renew the patience
    earliest: int = 0  # the first epoch at which patience can run out
    clear_loss: float = math.inf  # stop as soon as the figure is worse than the best by this share
    baseline: float | None = None  # figures count once one has beaten this
    best: Checkpoint[T] | None = None
    should_stop: bool = False
    _renewed: int = 0
    _to_beat: float = math.inf

    def offer(self, state: T, validation: float | None, epoch: int) -> None:
        """Takes an epoch's state and figure, and updates `best` and `should_stop`."""
        cost = self.metric.cost(validation)
        least = self.metric.cost(self.best.validation if self.best else self.baseline)
        can_stop = validation is not None and (self.patience > 0 or math.isfinite(self.clear_loss))
        if cost <= least or not can_stop:
            self.best = Checkpoint(state, validation, epoch)
        if validation is None or cost < self._to_beat:
            self._renewed = epoch
            self._to_beat = cost * (1 - self.least_gain)
        out_of_patience = self.patience > 0 and epoch >= max(self._renewed + self.patience, self.earliest)
        overfits = validation is not None and cost > (1 + self.clear_loss) * least
        self.should_stop = self.best is not None and (out_of_patience or overfits)

    @property
    def kept(self) -> Checkpoint[T]:
        assert self.best, "no epoch has been kept"
        return self.best
