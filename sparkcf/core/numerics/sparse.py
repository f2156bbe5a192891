"""Small operations on CSR matrices that keep their zeros, because zero is a rating."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.numerics.compiled import compiled, laid_out

_MOST_ROWS_WITHOUT_SCIPY = 500  # it takes longer to start, but copies rows faster


class CsrArrays(NamedTuple):
    """A CSR matrix without SciPy's checks, which for a few rows take many times as long as the arithmetic."""

    data: Floats
    indices: Ints
    indptr: Ints


def row_numbers(indptr: Ints) -> Ints:
    """Returns the row of each entry."""
    return np.arange(len(indptr) - 1, dtype=np.int32).repeat(indptr[1:] - indptr[:-1])


def row_entries(indptr: Ints, rows: slice | Ints) -> tuple[Ints, Ints]:
    """Returns the `indptr` of these rows alone, and the places of their entries."""
    starts = indptr[:-1][rows]
    counts = indptr[1:][rows] - starts
    pointers = np.zeros(len(counts) + 1, np.int32)
    counts.cumsum(out=pointers[1:])
    return pointers, (starts - pointers[:-1]).repeat(counts) + np.arange(pointers[-1])


def chosen_rows(matrix: Sparse, rows: Ints) -> CsrArrays:
    """Returns `matrix[rows]`."""
    if len(rows) > _MOST_ROWS_WITHOUT_SCIPY:
        chosen = matrix[rows]
        return CsrArrays(chosen.data, chosen.indices, chosen.indptr)
    indptr, entries = row_entries(matrix.indptr, rows)
    return CsrArrays(matrix.data[entries], matrix.indices[entries], indptr)


def row_pointers(rows: Ints, count: int) -> Ints:
    """Returns `indptr`, from the rows of entries that are sorted by row."""
    return np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=count))]).astype(np.int32)


def kept_pointers(indptr: Ints, keep: Bools) -> Ints:
    return np.flatnonzero(keep).searchsorted(indptr).astype(np.int32)


def product(matrix: Sparse | CsrArrays, table: Floats) -> Floats:
    """Returns `matrix @ table`. The compiled loop adds it up in the same order."""
    is_single = matrix.data.dtype == table.dtype == np.float32
    loop = compiled(_add_rows, exact=True) if is_single else None
    if not isinstance(matrix, CsrArrays):
        if not loop:
            return matrix @ table
        matrix = matrix.tocsr()

    kernel = _product_in_place("csr") if is_single else None
    row_count = len(matrix.indptr) - 1
    if not loop and not kernel:
        return sp.csr_matrix(tuple(matrix), (row_count, len(table))) @ table
    sums = np.zeros((row_count, table.shape[1]), np.float32)
    indptr, indices = laid_out(np.int32, matrix.indptr, matrix.indices)
    values, table = laid_out(np.float32, matrix.data, table)
    if loop:
        loop(indptr, indices, values, table, sums)
    elif kernel:
        kernel(row_count, *table.shape, indptr, indices, values, table.ravel(), sums.ravel())
    return sums


def _add_rows(indptr: Ints, indices: Ints, values: Floats, table: Floats, sums: Floats) -> None:
    """Adds the rows four at a time, so that their waits for memory overlap."""
    for row in range(len(sums)):
        total = sums[row]
        start = indptr[row]
        stop = indptr[row + 1]
        rest = stop - (stop - start) % 4
        for at in range(start, rest, 4):
            a, b, c, d = table[indices[at]], table[indices[at + 1]], table[indices[at + 2]], table[indices[at + 3]]
            p, q, r, s = values[at], values[at + 1], values[at + 2], values[at + 3]
            for place in range(len(total)):
                total[place] = total[place] + p * a[place] + q * b[place] + r * c[place] + s * d[place]
        for at in range(rest, stop):
            a = table[indices[at]]
            p = values[at]
            for place in range(len(total)):
                total[place] += p * a[place]


def with_values(matrix: Sparse, values: Floats) -> Sparse:
    return sp.csr_matrix((values, matrix.indices, matrix.indptr), matrix.shape)


def pattern(matrix: Sparse) -> Sparse:
    return with_values(matrix, np.ones(matrix.nnz, np.float32))


def kept_entries(matrix: Sparse, keep: Bools) -> Sparse:
    return sp.csr_matrix((matrix.data[keep], matrix.indices[keep], kept_pointers(matrix.indptr, keep)), matrix.shape)


def rows_or_blank(matrix: Sparse, rows: Ints) -> Sparse:
    """Returns the chosen rows, and an empty one for each -1."""
    indptr = np.append(matrix.indptr, matrix.indptr[-1])
    return sp.csr_matrix((matrix.data, matrix.indices, indptr), (matrix.shape[0] + 1, matrix.shape[1]))[rows]


def dense_rows(matrix: Sparse, rows: slice) -> Floats:
    """Returns some rows as a dense array. For a few rows, SciPy's slicing costs many times the copy."""
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    dense = np.zeros((len(indptr) - 1, matrix.shape[1]), matrix.dtype)
    entries = slice(indptr[0], indptr[-1])
    dense[row_numbers(indptr), matrix.indices[entries]] = matrix.data[entries]
    return dense


def scatter_add(target: Floats, indices: Ints, weights: Floats, vectors: Floats) -> None:
    """Does target[indices[r, s]] += weights[r, s] * vectors[r], for all r and s."""
    count, width = indices.shape
    indptr = np.arange(count + 1, dtype=np.int32) * width
    flat = np.ascontiguousarray(indices, np.int32).ravel()
    weights = np.ascontiguousarray(weights, target.dtype)
    vectors = np.ascontiguousarray(vectors, target.dtype)
    if product := _product_in_place("csc"):
        product(len(target), count, target.shape[1], indptr, flat, weights.ravel(), vectors.ravel(), target.ravel())
    else:
        target += sp.csc_matrix((weights.ravel(), flat, indptr), (len(target), count)) @ vectors


@cache
def _product_in_place(layout: str) -> Callable[..., None] | None:
    """Returns SciPy's private kernel, if it still does what it did. The public product allocates a whole target."""
    try:
        from scipy.sparse import _sparsetools

        kernel = getattr(_sparsetools, f"{layout}_matvecs")
        matrix = sp.coo_matrix([[0.0], [2.0]]).asformat(layout)
        target = np.ones(2)
        kernel(2, 1, 1, matrix.indptr, matrix.indices, matrix.data, np.array([3.0]), target)
    except (ImportError, AttributeError, TypeError, ValueError):
        return None
    return kernel if target.tolist() == [1, 7] else None
