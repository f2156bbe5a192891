"""Losses. Subclass `Loss` for one of your own."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit

from sparkcf.core.arrays import Floats


class Loss(ABC):
    """A convex, differentiable loss of `fitted` values against `targets`. All three methods work element by element.

    Targets are the ratings less their mean, in units of their noise; or -1 and 1 if `two_valued` is set.
    """

    two_valued = False

    @abstractmethod
    def value(self, fitted: Floats, targets: Floats) -> Floats: ...

    @abstractmethod
    def slope(self, fitted: Floats, targets: Floats) -> Floats:
        """Returns the derivative in `fitted`."""

    def curvature(self, fitted: Floats, targets: Floats) -> Floats:
        """Returns the second derivative, or an estimate of it."""
        return np.ones_like(fitted)


class Squared(Loss):
    def value(self, fitted: Floats, targets: Floats) -> Floats:
        return 0.5 * (fitted - targets) ** 2

    def slope(self, fitted: Floats, targets: Floats) -> Floats:
        return fitted - targets


class Huber(Loss):
    """Quadratic within 1.345 standard deviations, which keeps 95% of least squares' efficiency on Gaussian noise."""

    reach = 1.345

    def value(self, fitted: Floats, targets: Floats) -> Floats:
        slope = self.slope(fitted, targets)
        return slope * (fitted - targets - 0.5 * slope)

    def slope(self, fitted: Floats, targets: Floats) -> Floats:
        return np.clip(fitted - targets, -self.reach, self.reach)

    def curvature(self, fitted: Floats, targets: Floats) -> Floats:
        return (np.abs(fitted - targets) < self.reach).astype(fitted.dtype)


class Logistic(Loss):
    two_valued = True

    def value(self, fitted: Floats, targets: Floats) -> Floats:
        return np.logaddexp(0, -targets * fitted)

    def slope(self, fitted: Floats, targets: Floats) -> Floats:
        return -targets * expit(-targets * fitted)

    def curvature(self, fitted: Floats, targets: Floats) -> Floats:
        return expit(fitted) * expit(-fitted)


class SmoothedHinge(Loss):
    two_valued = True

    def value(self, fitted: Floats, targets: Floats) -> Floats:
        short = np.clip(1 - targets * fitted, 0, 1)
        return short * (1 - targets * fitted - 0.5 * short)

    def slope(self, fitted: Floats, targets: Floats) -> Floats:
        return -targets * np.clip(1 - targets * fitted, 0, 1)

    def curvature(self, fitted: Floats, targets: Floats) -> Floats:
        return (np.abs(targets * fitted - 0.5) <= 0.5).astype(fitted.dtype)


LOSSES: dict[str, Loss] = {"squared": Squared(), "logistic": Logistic(), "huber": Huber(), "hinge": SmoothedHinge()}
