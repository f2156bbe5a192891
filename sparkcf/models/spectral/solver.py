"""What the fitting procedure asks of either solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from sparkcf.core.arrays import Floats
from sparkcf.models.spectral.problem import Solution


@dataclass(frozen=True)
class Iteration:
    objective: float
    gain: float  # the objective's fall, as a share
    validation: float | None
    validation_loss: float
    moved: bool = True  # False if it only evaluated the start, or a trial that was turned down


@dataclass(frozen=True)
class Measures:
    """Alpha's singular values. The other fields are there only when a certificate was asked for."""

    singular_values: Floats
    dual_norm: float | None = None  # |X' R Y|_2
    alignment: float = 0.0  # <alpha, X' R Y>
    slopes: Floats | None = None  # of a concave penalty at each singular value, as shares of lambda


class Solver(ABC):
    @abstractmethod
    def aim(self, strength: float) -> None:
        """Sets lambda, keeping the present point."""

    @abstractmethod
    def include_validation(self) -> None:
        """Makes all later iterations train on every rating."""

    @abstractmethod
    def iterate(self) -> Iteration: ...

    @abstractmethod
    def solution(self) -> Solution: ...

    @abstractmethod
    def measure(self, certify: bool) -> Measures: ...

    def bookmark(self) -> Callable[[], None] | None:
        """Returns a function that goes back to the present point, if this solver can."""
        return None

    def close(self) -> None:  # noqa: B027
        """Frees what is cached."""
