"""Visible biases: additive logits per case and per column, fitted before the weights."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.sparse import row_numbers, with_values
from sparkcf.core.scale import Scale
from sparkcf.models.predictor import paired_dots
from sparkcf.models.rbm.units import level_basis, softmax_columns

_STEPS_PER_PASS = 8
_PASSES = 2
_LARGEST = 20  # a slope that suits the usual ratings gives a far stray's level a logit that would overflow


def level_counts(owners: Ints, levels: Ints, count: int, scale: Scale) -> Floats:
    width = len(scale.levels)
    flat = np.bincount(owners.astype(np.int64) * width + levels, minlength=count * width)
    return flat.reshape(count, width).astype(np.float32)


def expected_counts(ratings: Sparse, row_logits: Floats, column_logits: Floats, by_column: bool = False) -> Floats:
    """Returns the sum of softmax(row logits + column logits) over each row's ratings, or over each column's."""
    rows = np.exp(row_logits)
    columns = np.exp(column_logits)
    share = with_values(ratings, 1 / paired_dots(rows, row_numbers(ratings.indptr), columns, ratings.indices))
    return columns * (share.T @ rows) if by_column else rows * (share @ columns)


@dataclass(frozen=True)
class OffsetSolver:
    """A ridge that is hardest on the rough directions, scaled to the number and spread of the levels."""

    scale: Scale
    basis: Floats
    ridge: Floats
    curvature: Floats  # an upper estimate, per rating

    @classmethod
    def of(cls, scale: Scale) -> "OffsetSolver":
        levels = scale.levels
        spread = 8 * scale.deviation**2 / np.square(levels - levels.mean()).sum()
        ridge = np.r_[1000, spread / 2, 30 / len(levels), np.full(len(levels), 60 / len(levels))][: len(levels)]
        curvature = np.full(len(levels), 0.3)
        curvature[1] *= min(1, spread) if len(levels) > 3 else 1.7
        return cls(scale, level_basis(levels), ridge.astype(np.float32), curvature.astype(np.float32))

    def improved(self, offsets: Floats, observed: Floats, expected: Floats) -> Floats:
        """Returns offsets that explain the observed counts, taking all of an owner's ratings to be like their mean.

        That needs no pass over the ratings, and has the exact fit as its fixed point.
        """
        count = observed.sum(1)
        rest = (np.log(np.maximum(expected, 1e-20)) - offsets).T
        shapes = self.basis.T @ offsets.T
        ridge = self.ridge[:, None]
        step = 1 / (self.curvature[:, None] * count + ridge)
        for _ in range(_STEPS_PER_PASS):
            miss = observed.T - count * softmax_columns(rest + self.basis @ shapes)
            shapes += (self.basis.T @ miss - ridge * shapes) * step
        return np.ascontiguousarray((self.basis @ shapes).T.clip(-_LARGEST, _LARGEST), np.float32)

    def for_rows(self, ratings: Sparse, column_logits: Floats) -> Floats:
        """Returns the offsets as (rows, levels), given the columns' logits."""
        levels = self.scale.level_of(ratings.data)
        observed = level_counts(row_numbers(ratings.indptr), levels, ratings.shape[0], self.scale)
        offsets = np.zeros_like(observed)
        for _ in range(_PASSES):
            offsets = self.improved(offsets, observed, expected_counts(ratings, offsets, column_logits))
        return offsets
