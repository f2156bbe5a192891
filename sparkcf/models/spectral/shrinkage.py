"""The paper's objective when every pair is observed: |N - X alpha Y'|^2 / 2 + lambda penalty(alpha).

N is known by its leading directions. Those and a side's features span a space that the side's kernel keeps to itself,
so the solution lies there, and in the two kernels' eigenvectors the loss is a sum over alpha's entries.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.models.spectral.penalties import Penalty

_MOST_FEATURE_DIRECTIONS = 150
_MOST_STEPS = 100
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Subspace:
    """The space of one side, whose columns are N's directions and then the features."""

    basis: Floats  # columns @ basis is orthonormal, and holds eigenvectors of the kernel
    roots: Floats  # of their eigenvalues
    directions: Floats  # N's, in that basis: (dimensions, directions)
    features: Floats  # likewise

    @classmethod
    def of(cls, gram: Floats, directions: int, dirac: float) -> "Subspace":
        """Returns the space that columns with this Gram matrix span."""
        leading = np.linalg.eigh(gram[directions:, directions:])[1][:, -_MOST_FEATURE_DIRECTIONS:]
        span = np.zeros((len(gram), directions + leading.shape[1]))
        span[:directions, :directions] = np.eye(directions)
        span[directions:, directions:] = leading
        lengths = np.einsum("ij,ij->j", span, gram @ span)
        span = span[:, lengths > 1e-9 * lengths.max()] / np.sqrt(lengths[lengths > 1e-9 * lengths.max()])
        squares, rotation = np.linalg.eigh(span.T @ gram @ span)
        basis = span @ rotation[:, squares > 1e-5] / np.sqrt(squares[squares > 1e-5])
        features = basis.T @ gram[:, directions:]
        eigenvalues, rotation = np.linalg.eigh(features @ features.T)
        inside = (basis @ rotation).T @ gram
        roots = np.sqrt(np.maximum(dirac + eigenvalues, 1e-12))
        return cls(basis @ rotation, roots, inside[:, :directions], inside[:, directions:])

    def feature_map(self, factors: Floats) -> Floats:
        """Returns the features' rows of the side's half of alpha."""
        return self.features.T @ (factors / self.roots[:, None])


class Factors(NamedTuple):
    """alpha = users @ items.T."""

    users: Floats
    items: Floats
    ridge: Floats  # the penalty's slope at each singular value, which is what a user's own factor costs


def shrink(users: Subspace, items: Subspace, penalty: Penalty, strength: float, rank: int) -> Factors:
    """Returns alpha's factors, by ADMM. With Dirac kernels it comes to shrinking N's singular values."""
    target = users.directions @ items.directions.T
    weights = np.outer(users.roots, items.roots)
    alpha = target * weights / (weights**2 + 1e-3)
    dual = np.zeros_like(target)
    for _ in range(_MOST_STEPS):
        fitted = (weights * target + alpha - dual) / (weights**2 + 1)
        left, values, right = np.linalg.svd(fitted + dual, full_matrices=False)
        values = np.array(penalty.shrink(values, strength))
        before = alpha
        alpha = (left * values) @ right
        dual += fitted - alpha
        if max(np.linalg.norm(alpha - before), np.linalg.norm(fitted - alpha)) <= _TOLERANCE * np.linalg.norm(alpha):
            break
    kept = max(min(rank, int((values > 1e-6 * values[0]).sum())), 1)
    left = left[:, :kept]
    right = right[:kept].T
    halves = np.sqrt(values[:kept])
    slopes = np.einsum("ik,ik->k", left, weights * (target - weights * alpha) @ right)
    return Factors(left * halves, right * halves, np.maximum(slopes, 1e-6 * strength))
