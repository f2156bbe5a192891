"""Returning only the rows that a task touches, and state that stays in the shards."""

import pickle
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkcf.backends import row_blocks
from sparkcf.backends.classic.backend import ClassicBackend
from sparkcf.backends.classic.shards import SparkShards
from sparkcf.backends.local import LocalShards
from sparkcf.backends.sums import add, finish, merge_siblings

ROWS = 20_000


def touched_rows(index):
    return np.random.default_rng(index).choice(ROWS, 300)


def sums_of(index):
    table = np.zeros((ROWS, 4), np.float32)
    table[touched_rows(index)] = np.random.default_rng(index).normal(size=(300, 4))
    return table, {"own": {index: table + 1}, "names": [index]}, 1


@pytest.fixture
def ten_shards(spark, monkeypatch):
    """In four tasks."""
    monkeypatch.setattr(ClassicBackend, "task_count", lambda *_: 4)
    pieces = spark.sparkContext.parallelize([(index, index) for index in range(10) if index != 6], 2)
    with SparkShards.gather(ClassicBackend(spark), spark, pieces, lambda index, _: index, 10).cached() as shards:
        yield shards


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 5))
def test_sums_by_block_equal_whole_sums_to_the_last_bit(count, per_task, blocks):
    leaves = [((0, index), sums_of(index)) for index in range(count)]
    tasks = [merge_siblings(leaves[start : start + per_task], add) for start in range(0, count, per_task)]
    pieces = [piece for task in reversed(tasks) for piece in row_blocks.cut(task, blocks)]
    assert sum(len(piece.value.values) for piece in pieces if piece.path == (0,)) <= 300 * count
    np.testing.assert_equal(row_blocks.whole(row_blocks.summed(pieces)), finish(leaves, add))


def test_on_spark_they_meet_by_block(ten_shards):
    np.testing.assert_equal(ten_shards.aggregate(sums_of), LocalShards(range(10)).aggregate(sums_of))


@pytest.mark.parametrize("smallest", [1, 1 << 40], ids=["every array is a table", "none is"])
def test_the_size_from_which_arrays_are_packed_changes_no_value(smallest, monkeypatch):
    monkeypatch.setattr(row_blocks, "SMALLEST_TABLE_BYTES", smallest)
    leaves = [((0, index), (sums_of(index), np.round(8 * sums_of(index)[0]) / 8)) for index in range(5)]
    sent = pickle.loads(row_blocks.pickled(leaves))
    np.testing.assert_equal(sent, leaves)
    np.testing.assert_equal(row_blocks.whole(row_blocks.summed(row_blocks.cut(sent, 3))), finish(leaves, add))


def test_states_evolve_in_the_shards_with_a_short_lineage_and_leave_nothing_cached(spark):
    def cached():
        return set(spark.sparkContext._jsc.getPersistentRDDs())

    before, first = cached(), ClassicBackend(spark).shard({"numbers": spark.range(9)}, 2).map(lambda shard: shard.index)
    with closing(first.evolving()) as states:
        sums = [states.advance(lambda state, step: state + step, lambda state, _: state, 10) for _ in range(17)]
        assert states.shards._rdd.toDebugString().count(b"PythonRDD[") <= 2 and len(cached() - before) == 1
        kept = states.result(lambda state: -state)
    assert sums == [1 + 20 * rounds for rounds in range(1, 18)]
    assert first.beside(kept).collect() == [(0, -170), (1, -171)]
    kept.release()
    assert cached() <= before
