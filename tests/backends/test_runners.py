import ast
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark import SparkFiles

from sparkcf.backends.classic.backend import ClassicBackend
from sparkcf.backends.classic.shards import SparkShards
from sparkcf.backends.local import LocalBackend
from sparkcf.backends.sums import add, finish, merge_siblings
from tests.support import ROOT


def bracketed(left, right):
    return f"({left} {right})"


@given(st.integers(1, 20).flatmap(lambda count: st.permutations(range(count))), st.integers(1, 20))
def test_the_order_of_addition_depends_on_the_shards_alone(order, per_task):
    leaves = [((0, index), index) for index in order]
    tasks = [merge_siblings(leaves[start : start + per_task], bracketed) for start in range(0, len(leaves), per_task)]
    assert finish([node for task in tasks for node in task], bracketed) == finish(sorted(leaves), bracketed)


def test_sparks_tree_adds_in_that_order_too(spark):
    rdd = spark.sparkContext.parallelize([(index, index) for index in range(19)], 7)
    in_order = finish([((0, index), index) for index in range(19)], bracketed)
    assert SparkShards(ClassicBackend(spark), spark, rdd, 19).reduce(bracketed, str) == in_order


def test_sums_keep_their_type_and_none_adds_nothing():
    class Sums(NamedTuple):
        rows: int
        names: list | None

    assert add(Sums(1, None), Sums(2, ["a"]))._asdict() == {"rows": 3, "names": ["a"]}


@pytest.mark.parametrize("on_spark", [False, True])
def test_both_runners_shard_shuffle_share_and_count(on_spark, request):
    backend, table = LocalBackend(), pa.table({"id": range(20)})
    if on_spark:
        spark = request.getfixturevalue("spark")
        backend, table = ClassicBackend(spark), spark.range(20)
    shared, accumulator = backend.share(2), backend.accumulator()

    def by_remainder(shard):
        ids = shard.tables["numbers"]["id"].to_pylist()
        for _ in range(2):
            accumulator.add(shard.index, len(ids))
        return [(each % shared.value, each) for each in ids]

    shuffled = backend.shard({"numbers": table}, 2).map(by_remainder).shuffle(lambda _, pieces: sorted(pieces))
    assert shuffled.collect() == [list(range(0, 20, 2)), list(range(1, 20, 2))]
    assert sum(accumulator.values()) == 20 and backend.run_tasks(abs, [-1, -2]) == [1, 2]


def test_only_the_backends_touch_sparks_context():
    marks = {"sparkContext", "SparkContext", "TaskContext", "RDD", "rdd", "AccumulatorParam", "Broadcast", "broadcast"}
    marks |= {"_jvm", "_jsc", "_jdf", "_jsparkSession", "SparkShards", "py4j"}
    used = {
        (file.name, word)
        for file in (ROOT / "sparkcf").rglob("*.py")
        if "backends" not in file.relative_to(ROOT).parts
        for node in ast.walk(ast.parse(file.read_text()))
        for field in ("attr", "id", "name", "module")
        for word in str(getattr(node, field, "")).split(".")
    }
    assert ("ml.py", "sparkSession") in used and not {(file, word) for file, word in used if word in marks}


def test_local_workers_map_shared_arrays_and_cannot_change_them_for_others(spark):
    def spoil(_):
        tables = shared.value
        total = float(tables["large"].sum() + tables["columns"][1].sum() + tables["small"].sum())
        tables["large"][:] = 0
        return total

    backend, folder = ClassicBackend(spark), Path(SparkFiles.getRootDirectory())
    before, large = set(folder.iterdir()), np.arange(100_001.0)
    shared = backend.share({"large": large, "columns": np.asfortranarray([large, 2 * large]), "small": np.ones(3)})
    (file,) = set(folder.iterdir()) - before
    assert backend.run_tasks(spoil, [0]) == [3 * large.sum() + 3]
    np.testing.assert_array_equal(shared.value["large"], large)
    shared.destroy()
    assert not file.exists()
