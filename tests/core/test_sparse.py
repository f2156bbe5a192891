import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics import sparse
from sparkcf.core.numerics.batches import fill, lay_out


@given(st.lists(st.integers(0, 40), min_size=1, max_size=60), st.integers(1, 9))
def test_batches_hold_every_entry_once_in_its_own_row(lengths, most_rows):
    indptr = np.r_[0, np.cumsum(lengths)]
    layout, source = lay_out(indptr, most_rows, 64)
    entries, found = fill(np.arange(indptr[-1]), source, -1), {}
    for rows, slots, shape in layout:
        assert shape[0] <= most_rows
        found |= {row: line[line >= 0].tolist() for row, line in zip(layout.rows[rows], entries[slots].reshape(shape))}
    assert found == {row: list(range(indptr[row], indptr[row + 1])) for row in np.flatnonzero(lengths)}


@pytest.mark.parametrize("private_kernel", [True, False])
def test_scatter_add_equals_the_sparse_product(private_kernel, monkeypatch):
    if not private_kernel:
        monkeypatch.setattr(sparse, "_product_in_place", lambda layout: None)
    rng = np.random.default_rng(0)
    indices, weights, vectors = rng.integers(6, size=(4, 5)), rng.random((4, 5)), rng.random((4, 3))
    target = np.ones((6, 3), np.float32)
    sparse.scatter_add(target, indices, weights, vectors)
    matrix = sp.coo_matrix((weights.ravel(), (indices.ravel(), np.repeat(np.arange(4), 5))), (6, 4))
    np.testing.assert_allclose(target, 1 + matrix @ vectors, rtol=1e-5)


@pytest.mark.parametrize("private_kernel", [True, False])
@pytest.mark.parametrize("count", [0, 7, 600])
def test_the_product_of_chosen_rows_equals_the_dense_one(count, private_kernel, monkeypatch):
    if not private_kernel:
        monkeypatch.setattr(sparse, "_product_in_place", lambda layout: None)
    rng = np.random.default_rng(count)
    dense = rng.integers(-6, 4, (9, 5)).clip(0).astype(np.float32)
    table = rng.integers(9, size=(5, 3)).astype(np.float32)
    rows = rng.integers(9, size=count)
    chosen = sparse.chosen_rows(sp.csr_matrix(dense), rows)
    np.testing.assert_array_equal(sparse.product(chosen, table), dense[rows] @ table)


def test_a_private_kernel_that_has_changed_is_not_used(monkeypatch):
    monkeypatch.setattr("scipy.sparse._sparsetools.csc_matvecs", lambda *_: None)
    assert sparse._product_in_place.__wrapped__("csc") is None


def interactions(dense, timed):
    rows, items = np.nonzero(dense)
    arrays = {"ratings": dense[rows, items], **({"times": 10.0 * dense[rows, items]} if timed else {})}
    return Interactions.of(rows, items, dense.shape, arrays)


@given(st.integers(0, 999), st.slices(6) | st.lists(st.integers(0, 5)).map(lambda rows: np.array(rows, int)))
def test_every_array_stays_aligned_when_interactions_are_chosen_thinned_and_stacked(seed, rows):
    dense = np.random.default_rng(seed).integers(-3, 6, (6, 4)).clip(0).astype(np.float32)
    chosen = interactions(dense, timed=True)[rows]
    both = Interactions.stacked([chosen.kept(chosen.ratings > 2), interactions(dense, timed=False)])
    thinned = dense[rows] * (dense[rows] > 2)
    np.testing.assert_array_equal(both.matrix(both.ratings).toarray(), np.vstack([thinned, dense]))
    times = np.vstack([10 * thinned, np.where(dense, np.nan, 0)])
    np.testing.assert_array_equal(both.matrix(both.times).toarray(), times)
