"""Rounding a table that is about to travel to few bits. It stays an array of floats, which is packed without loss."""

import math
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints

FLOAT32_BITS = 24  # of its significand
_WIDTHS = (np.int8, np.int16)
_LEAST_EXPONENT = -100  # of a row's step, so that dividing by it cannot overflow
_ROWS_TRIED = 8


def rounded(table: Floats, bits: int) -> Floats:
    """Returns the table with each row as signed integers of this many bits, times a power of two."""
    rows = table.reshape(len(table), math.prod(table.shape[1:]))
    largest = np.abs(rows).max(1, initial=0) * np.float32(1.01)  # so that none rounds up past the bits
    return _nearest_multiples(rows, _steps(largest, bits)).reshape(table.shape)


def in_steps(table: Floats, step: float) -> Floats:
    """Returns the table in multiples of the power of two at or below `step`. Sums of these are exact in any order."""
    return _nearest_multiples(table, np.float32(2 ** np.floor(np.log2(step))))


def _nearest_multiples(table: Floats, steps: Floats | np.float32) -> Floats:
    multiples = table / steps
    np.rint(multiples, out=multiples)
    multiples *= steps
    return multiples


def _steps(largest: Floats, bits: int) -> Floats:
    exponents = np.frexp(largest)[1] - (bits - 1)
    return np.ldexp(np.float32(1), np.maximum(exponents, _LEAST_EXPONENT))[:, None]


class Packed(NamedTuple):
    """Each row in the narrowest integers that hold it exactly, or else as it was."""

    shape: tuple[int, ...]
    narrow: list[tuple[Bools, Floats, Ints]]  # for each width: which of the rows that are left, their steps and codes
    rest: Floats

    @classmethod
    def of(cls, table: Floats) -> "Packed | None":
        """Returns the packed table, or None if a few of its rows show that it was not rounded."""
        if table.dtype != np.float32 or table.ndim < 2 or table[:1].size < 4:
            return None
        rest = table.reshape(len(table), -1)
        tried = rest[:: len(rest) // _ROWS_TRIED + 1]
        if not tried.any() or _coded(tried, _WIDTHS[-1])[0].mean() <= 0.5:
            return None
        narrow = []
        for width in _WIDTHS:
            fits, steps, codes = _coded(rest, width)
            narrow.append((fits, steps[fits], codes if fits.all() else codes[fits]))
            rest = rest[~fits]
        return cls(table.shape, narrow, rest)

    def unpacked(self) -> Floats:
        rest = self.rest
        for fits, steps, codes in self.narrow[::-1]:
            if fits.all():
                rest = codes * steps
                continue
            rows = np.empty((len(fits), rest.shape[1]), np.float32)
            rows[fits] = codes * steps
            rows[~fits] = rest
            rest = rows
        return rest.reshape(self.shape)


def _coded(rows: Floats, width: type) -> tuple[Bools, Floats, Ints]:
    """Returns which rows these integers hold exactly, and each row's step and integers."""
    with np.errstate(all="ignore"):  # what is not finite fits no width
        steps = _steps(np.abs(rows).max(1), np.iinfo(width).bits)
        counts = rows / steps
        codes: Ints = counts.astype(width)
    return (codes == counts).all(1), steps, codes
