"""The features of a block of queries' candidates, and the design matrix that the reranker reads."""

from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints

SHARE_OFFSET = np.float32(0.03)  # added to a share before its log is taken
# Packed features are 16-bit integers, which unpack several times faster than half floats. A share is at most 1, and
# the plain features, which are logs and products of two logs, stay under 128.
_STEPS_PER_SHARE = 16_384
_STEPS_PER_PLAIN_UNIT = 256


class Features(NamedTuple):
    """Shares and ratios, never raw counts, so that they mean the same while learning and while serving."""

    shares: Floats  # (queries, columns, slots): each signal's score, as a share of its best candidate's
    plain: Floats  # (queries, columns, slots): features that are not scaled by query, such as an item's trend
    context: Floats  # (queries, columns + 1): the log of each of those largest scores, and of the query's length
    filled: Bools  # (queries, slots)

    @classmethod
    def of(cls, scores: list[Floats], plain: list[Floats], lengths: Ints, filled: Bools) -> "Features":
        shares = np.concatenate(scores, 1, dtype=np.float32)
        shares *= filled[:, None].astype(np.float32)
        peaks = np.maximum(np.abs(shares).max(2), np.float32(1e-9))
        shares /= peaks[:, :, None]
        context = np.column_stack([np.log(peaks + np.float32(1e-3)), np.log1p(lengths, dtype=np.float32)])
        return cls(shares, np.concatenate(plain, 1, dtype=np.float32), context, filled)

    def take(self, rows: slice | Ints) -> "Features":
        return Features(*(each[rows] for each in self))


class ColumnSources(NamedTuple):
    """The name of the signal behind each column of `Features`."""

    shares: list[str]
    plain: list[str]


def design(features: Features) -> Floats:
    """Returns (queries, columns, slots) of the shares, their logs, and the plain features. They may come packed."""
    queries, width, slots = features.shares.shape
    inputs = np.empty((queries, 2 * width + features.plain.shape[1], slots), np.float32)
    shares, logs, plain = np.split(inputs, [width, 2 * width], axis=1)
    shares[:] = features.shares
    plain[:] = features.plain
    if features.shares.dtype == np.int16:
        shares *= 1 / _STEPS_PER_SHARE
        plain *= 1 / _STEPS_PER_PLAIN_UNIT
    logs[:] = np.log(np.maximum(shares, 0) + SHARE_OFFSET)
    return inputs


def packed(features: Features) -> Features:
    """Returns the features in half the space, for the sample that goes to the driver."""
    shares = _as_integers(features.shares, _STEPS_PER_SHARE)
    plain = _as_integers(features.plain, _STEPS_PER_PLAIN_UNIT)
    return features._replace(shares=shares, plain=plain)


def _as_integers(values: Floats, steps_per_unit: int) -> Ints:
    return np.rint(values * steps_per_unit).clip(-32767, 32767).astype(np.int16)
