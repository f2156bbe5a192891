"""Spectral penalties: functions of alpha's singular values. Subclass `Penalty` for one of your own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Floats

_LEAST_SLOPE = 0.1  # so that even the strongest direction keeps a ridge


class Penalty(ABC):
    """Singular values come largest first."""

    @abstractmethod
    def value(self, singular_values: Floats) -> float: ...

    @abstractmethod
    def shrink(self, singular_values: Floats, step: float) -> Floats:
        """Returns the proximal map: the s >= 0 that minimises |s - singular_values|^2 / 2 + step * value(s)."""


@dataclass(frozen=True)
class Mixture(Penalty):
    """linear * sum(s) + quadratic * sum(s^2) / 2, with at most `rank` of the s above 0."""

    linear: float
    quadratic: float
    rank: int | None = None

    def value(self, singular_values: Floats) -> float:
        return float(self.linear * singular_values.sum() + 0.5 * self.quadratic * singular_values @ singular_values)

    def shrink(self, singular_values: Floats, step: float) -> Floats:
        shrunk = np.maximum(singular_values - step * self.linear, 0) / (1 + step * self.quadratic)
        shrunk[len(shrunk) if self.rank is None else self.rank :] = 0
        return shrunk


def named_penalty(name: str, rank: int, elastic_ratio: float) -> Mixture:
    return {
        "auto": Mixture(1, 0),  # where it starts
        "trace": Mixture(1, 0),
        "rank": Mixture(0, 1, rank),  # the paper finds that a rank constraint needs this norm beside it
        "hilbert-schmidt": Mixture(0, 1),
        "elastic": Mixture(1, elastic_ratio),
    }[name]


def concave_slopes(energies: Floats, strength: float, concavity: float) -> Floats:
    """Returns the concave penalty's slopes, as shares of the trace norm's. It spares strong directions.

    A direction's energy is the sum over the ratings of its squared part of the fit, over its singular value.
    """
    return _LEAST_SLOPE + (1 - _LEAST_SLOPE) / (1 + concavity * energies / strength)
