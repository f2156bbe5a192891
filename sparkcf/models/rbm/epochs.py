"""The loop of epochs that every RBM trains in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from sparkcf.core.progress import Progress
from sparkcf.models.stopping import EarlyStopping

T = TypeVar("T")


@dataclass(frozen=True)
class Epoch(Generic[T]):
    """Validation rides on an epoch's last round, so its figure is of the weights that this round began with."""

    validated: T
    validation: float | None
    figures: Mapping[str, float] = field(default_factory=dict)  # any others, for the history


def run_epochs(
    epoch: Callable[[int], Epoch[T]], stopping: EarlyStopping[T], progress: Progress, first_kept: int = 0
) -> int:
    """Runs epochs until `stopping` says, and returns how many ran. None before `first_kept` is ever the best."""
    for number in range(progress.most_epochs):
        result = epoch(number)
        progress.epoch(result.validation, **result.figures)
        if number >= first_kept:
            stopping.offer(result.validated, result.validation, number)
        if stopping.should_stop:
            break
    return number + 1
