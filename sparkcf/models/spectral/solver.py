"""What the fitting procedure asks of either solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sparkcf.models.spectral.problem import Solution


@dataclass(frozen=True)
class Iteration:
    objective: float
    gain: float  # the objective's fall, as a share
    validation_rmse: float | None
    validation_loss: float
    moved: bool = True  # False if it only evaluated the start, or a trial that was turned down


class Solver(ABC):
    @abstractmethod
    def aim(self, strength: float) -> None:
        """Set lambda, keeping the present point."""

    @abstractmethod
    def include_validation(self) -> None:
        """From now on, train on every rating."""

    @abstractmethod
    def iterate(self) -> Iteration: ...

    @abstractmethod
    def solution(self) -> Solution: ...

    @abstractmethod
    def measure(self, certify: bool) -> dict[str, Any]:
        """Alpha's "singular_values"; and to certify, "dual_norm" = |X' R Y|_2 and "alignment" = <alpha, X' R Y>."""

    def bookmark(self) -> Callable[[], None] | None:
        """A function that returns to the present point, if this solver can."""
        return None

    def close(self) -> None:  # noqa: B027
        """Free what is cached."""
