"""Rounding a table that is about to travel to few bits. It stays an array of floats, which is packed without loss."""

import math
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints

_WIDTHS = np.int8, np.int16
_LEAST_EXPONENT, _ROWS_TRIED = -100, 8


def rounded(table: Floats, width: type = np.int8) -> Floats:
    """To integers of this width, times a power of two for each row."""
    rows = table.reshape(len(table), math.prod(table.shape[1:]))
    steps = _steps(np.abs(rows).max(1, initial=0) * np.float32(1.01), width)  # so that none rounds up past the width
    return _in_steps(rows / steps, steps).reshape(table.shape)


def in_steps(table: Floats, step: float) -> Floats:
    """In place, to multiples of the power of two at or below `step`. Sums of these are exact in any order."""
    power = np.float32(2 ** np.floor(np.log2(step)))
    return _in_steps(np.multiply(table, 1 / power, out=table), power)


def _in_steps(counts: Floats, steps: Floats | np.float32) -> Floats:
    return np.multiply(np.rint(counts, out=counts), steps, out=counts)


def _steps(largest: Floats, width: type) -> Floats:
    exponents = np.frexp(largest)[1] - (np.iinfo(width).bits - 1)
    return np.ldexp(np.float32(1), np.maximum(exponents, _LEAST_EXPONENT))[:, None]


class Packed(NamedTuple):
    """Each row in the narrowest integers that hold it exactly, or else as it was."""

    shape: tuple[int, ...]
    narrow: list[tuple[Bools, Floats, Ints]]  # for each width: which of the rows that are left, their steps and codes
    rest: Floats

    @classmethod
    def of(cls, table: Floats) -> "Packed | None":
        """None for a table that was not rounded, going by a few of its rows."""
        if table.dtype != np.float32 or table.ndim < 2 or table[:1].size < 4:
            return None
        rest, narrow = table.reshape(len(table), -1), []
        if not (tried := rest[:: len(rest) // _ROWS_TRIED + 1]).any() or _coded(tried, _WIDTHS[-1])[0].mean() <= 0.5:
            return None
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
            rows[fits], rows[~fits] = codes * steps, rest
            rest = rows
        return rest.reshape(self.shape)


def _coded(rows: Floats, width: type) -> tuple[Bools, Floats, Ints]:
    with np.errstate(all="ignore"):  # what is not finite fits no width
        steps = _steps(np.abs(rows).max(1), width)
        codes: Ints = (counts := rows / steps).astype(width)
    return (codes == counts).all(1), steps, codes
