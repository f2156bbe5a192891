import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.engine.batches import fill, lay_out, scatter_add
from sparkcf.engine.spark_shards import SparkShards
from sparkcf.engine.sums import finish, merge_siblings


def bracketed(left, right):
    return f"({left} {right})"


@given(st.integers(1, 20).flatmap(lambda count: st.permutations(range(count))), st.integers(1, 20))
def test_the_order_of_addition_depends_on_the_shards_alone(order, per_task):
    leaves = [((0, index), index) for index in order]
    tasks = [merge_siblings(leaves[start : start + per_task], bracketed) for start in range(0, len(leaves), per_task)]
    assert finish([node for task in tasks for node in task], bracketed) == finish(sorted(leaves), bracketed)


def test_sparks_tree_adds_in_that_order_too(spark):
    shards = SparkShards(spark, spark.sparkContext.parallelize([(index, index) for index in range(19)], 7), 19)
    assert shards.total(str, combine=bracketed) == finish([((0, index), index) for index in range(19)], bracketed)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=60), st.integers(1, 9))
def test_batches_hold_every_entry_once_in_its_own_row(lengths, most_rows):
    indptr = np.r_[0, np.cumsum(lengths)]
    layout, source = lay_out(indptr, most_rows, 64)
    entries, found = fill(np.arange(indptr[-1]), source, -1), {}
    for rows, slots, shape in layout:
        assert shape[0] <= most_rows
        found |= {row: line[line >= 0].tolist() for row, line in zip(layout.rows[rows], entries[slots].reshape(shape))}
    assert found == {row: list(range(indptr[row], indptr[row + 1])) for row in np.flatnonzero(lengths)}


def test_scatter_add_equals_the_sparse_product():
    rng = np.random.default_rng(0)
    indices, weights, vectors = rng.integers(6, size=(4, 5)), rng.random((4, 5)), rng.random((4, 3))
    target = np.ones((6, 3), np.float32)
    scatter_add(target, indices, weights, vectors)
    matrix = sp.coo_matrix((weights.ravel(), (indices.ravel(), np.repeat(np.arange(4), 5))), (6, 4))
    np.testing.assert_allclose(target, 1 + matrix @ vectors, rtol=1e-5)
