"""What differs on clusters, as far as one machine can show it."""

import sys

import pytest

from sparkcf.backends import jvm_loss
from sparkcf.backends.arrow_files import ArrowLocation
from sparkcf.backends.classic import cluster
from sparkcf.backends.failures import redacted
from sparkcf.backends.session import location
from sparkcf.io.sources import places_read
from sparkcf.io.table import TableOptions
from tests.support import saved


def test_cores_do_not_follow_the_default_parallelism(spark, monkeypatch):
    monkeypatch.setattr(type(spark.sparkContext), "defaultParallelism", 400)
    assert cluster.capacity(spark.sparkContext).executor_cores == cluster.total_cores(spark.sparkContext) == 2


@pytest.mark.parametrize(("cpus", "tasks"), [("0.1", 20), ("0.75", 2), ("1.5", 1), ("2", 1)])
def test_a_task_may_take_a_fraction_of_a_core(cpus, tasks, spark, monkeypatch):
    conf = spark.sparkContext.getConf().set("spark.task.cpus", cpus)
    monkeypatch.setattr(spark.sparkContext, "getConf", lambda: conf)
    assert cluster.total_cores(spark.sparkContext) == tasks


@pytest.mark.parametrize(
    ("error", "heap"),
    [
        ("Container from a bad node. Exit status: 137. Killed by external signal", False),
        ("The executor with id 3 exited with exit code 137(SIGKILL, possible container OOM)", False),
        ("Container killed by YARN for exceeding physical memory limits", False),
        ("The executor with id 3 exited with exit code 52(JVM OOM)", True),
    ],
)
def test_the_advice_on_memory_names_the_overhead(error, heap):
    advice = jvm_loss.JvmWatch(None).cause(RuntimeError(error))
    assert "spark.executor.memoryOverhead" in advice and ("--executor-memory" in advice) == heap


def test_an_old_python_gets_a_message(cli, monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 9, 18))
    assert "needs Python 3.10 or later" in cli.refused("inspect")


def test_secrets_in_urls_are_never_shown():
    text = "sc://host:443/;token=dapi123;x-id=7 and s3a://AKIA:abc@bucket/a?X-Amz-Signature=9f"
    assert redacted(text) == "sc://host:443/;***;x-id=7 and s3a://***@bucket/a?***"


def test_a_table_is_followed_to_its_own_folder_even_if_it_is_empty_or_behind_a_view(spark, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "full").mkdir()
    saved(tmp_path / "full/part", a=[1])
    for name in ("empty", "full"):
        spark.sql(f"CREATE TABLE followed_{name} (a long) USING parquet LOCATION '{tmp_path / name}'")
    spark.sql("CREATE VIEW followed_view AS SELECT * FROM followed_full")
    for table, folder in (("empty", "empty"), ("full", "full"), ("view", "full")):
        places = places_read(spark, f"table:followed_{table}", TableOptions())
        assert {place.local_path for place in places} == {str(tmp_path / folder)}


@pytest.mark.parametrize("path", ["log", "log/*", "log/day={1,3}", "log/day=[12]/*", "l?g/day=2/part", "nothing/*"])
def test_pyarrow_finds_the_files_that_hadoop_does(path, spark, tmp_path):
    for name in ("day=1/part", "day=2/part", "day=2/.hidden", "day=3/_SUCCESS", "day=3/deep/part"):
        (tmp_path / "log" / name).parent.mkdir(parents=True, exist_ok=True)
        saved(tmp_path / "log" / name, a=[1, 2])
    ours, hadoops = ArrowLocation(spark, tmp_path / path), location(spark, str(tmp_path / path))
    for ask in (
        lambda place: sorted(file.uri for file in place.data_files()),
        lambda place: sorted(place.contents()),
        lambda place: (place.uri, place.names(), place.parquet_rows(), place.is_pattern()),
    ):
        assert ask(ours) == ask(hadoops)
