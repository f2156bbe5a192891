"""Rows of like length, padded into rectangles, so that one numpy call serves many users."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Floats, Ints

# About the ratings whose gathered weights fit in a core's cache.
SLOTS_PER_BATCH = 8192


@dataclass(frozen=True)
class Layout:
    """`rows` lists the non-empty rows, shortest first. Each has a run of slots, as in a CSR matrix with `indptr`."""

    rows: Ints
    indptr: Ints
    bounds: Ints  # where each batch starts in `rows`, and the end

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def batch(self, number: int) -> tuple[slice, slice, tuple[int, int]]:
        """Returns a batch's part of `rows`, its slots, and the shape of its rectangle."""
        first = int(self.bounds[number])
        last = int(self.bounds[number + 1])
        start = int(self.indptr[first])
        stop = int(self.indptr[last])
        return slice(first, last), slice(start, stop), (last - first, (stop - start) // (last - first))

    def __iter__(self) -> Iterator[tuple[slice, slice, tuple[int, int]]]:
        return map(self.batch, range(len(self)))


def lay_out(indptr: Ints, most_rows: int = SLOTS_PER_BATCH, most_slots: int = SLOTS_PER_BATCH) -> tuple[Layout, Ints]:
    """Returns the layout of a CSR matrix, and for each slot the entry that it holds, or -1 for padding."""
    lengths = np.diff(indptr)
    rows = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]
    lengths = lengths[rows]
    bounds = [0]
    while bounds[-1] < len(rows):
        first = bounds[-1]
        alike = int(np.searchsorted(lengths, lengths[first] * 1.25 + 2, side="right"))
        bounds.append(min(alike, first + most_rows, first + max(1, most_slots // int(lengths[first]))))
    edges = np.array(bounds)
    widths = np.repeat(lengths[edges[1:] - 1], np.diff(edges))
    padded = np.concatenate([[0], np.cumsum(widths)]).astype(np.int32)
    within = np.arange(padded[-1], dtype=np.int32) - np.repeat(padded[:-1], widths)
    source = np.where(within < np.repeat(lengths, widths), np.repeat(indptr[rows], widths) + within, -1)
    return Layout(rows, padded, edges), source


def fill(values: Floats, source: Ints, padding: float) -> Floats:
    """Returns the entries' values in the order of the slots."""
    return np.append(values, np.array(padding, values.dtype))[source]


def chunks(length: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def is_every_row(rows: slice | Ints, count: int) -> bool:
    """Returns whether these are all of so many rows, in their order. Choosing those needs no copy."""
    if isinstance(rows, slice):
        return rows.indices(count) == (0, count, 1)
    return len(rows) == count and np.asarray(rows).dtype != bool and bool((rows == np.arange(count)).all())
