"""Executors that are real processes, lack sparkcf, and sometimes die."""

import json
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest

from tests.support import log_flags, manifests, read, table_flags

pytestmark = pytest.mark.cluster
TRAINING = ("--shards", 8, "--set", "epochs=14", "--set", "ranker=exposure")


@pytest.fixture
def predictions(cli, shop, tmp_path):
    def of(model):
        cli("predict", "--model", model, "--pairs", shop / "test", "--output", tmp_path / "predicted", "--overwrite")
        return read(tmp_path / "predicted")["prediction"]

    return of


@pytest.fixture
def undisturbed(cli, shop, predictions, tmp_path):
    def of(name):
        cli("train", name, *table_flags(shop), *TRAINING, "--output", tmp_path / "undisturbed")
        return predictions(tmp_path / "undisturbed")

    return of


@pytest.mark.parametrize("name", ["lcrbm", "spectral"])
def test_losing_an_executor_changes_no_prediction(name, standalone, bare_python, submit, undisturbed, shop, tmp_path):
    """The model and the scores go through viewfs, which only Hadoop can open."""
    (tmp_path / "mounted").mkdir()
    mount = {"spark.hadoop.fs.viewfs.mounttable.shop.link./data": (tmp_path / "mounted").as_uri()}
    cluster = {"master": standalone.url, "conf": {"spark.pyspark.python": bare_python, **mount}}
    model, scores = "viewfs://shop/data/model", "viewfs://shop/data/scores"

    training = submit(f"train_{name}.py", "--verbose", *table_flags(shop), *TRAINING, "--output", model, **cluster)
    training.until("epoch 3/")
    standalone.kill_an_executor()
    assert "epoch 14/" not in training.output
    training.finish()

    submit("score.py", "--model", model, "--pairs", shop / "test", "--output", scores, **cluster).finish()
    np.testing.assert_allclose(read(tmp_path / "mounted/scores")["prediction"], undisturbed(name), atol=1e-3)


@pytest.mark.parametrize("has_numba", [True, False])
def test_compiled_loops_on_executors_change_no_prediction(
    has_numba, standalone, bare_python, submit, predictions, undisturbed, shop, tmp_path
):
    cluster = {"master": standalone.url, "conf": {"spark.pyspark.python": sys.executable if has_numba else bare_python}}
    flags = [*table_flags(shop), *TRAINING, "--set", "compiled=true", "--set", "solver=factored"]
    (training := submit("train_spectral.py", *flags, "--output", tmp_path / "model", **cluster)).finish()
    np.testing.assert_allclose(predictions(tmp_path / "model"), undisturbed("spectral"), atol=1e-3)
    assert ("lack numba" in training.output) is not has_numba


def test_losing_the_executors_that_hold_users_weights_changes_no_prediction(
    standalone, bare_python, submit, cli, predictions, shop, tmp_path
):
    """Both are lost after a snapshot, so the saved copy and the repeating of rounds are needed."""
    flags = [*table_flags(shop), *TRAINING, "--side", "item", "--set", "user_weights=shards", "--set", "epochs=26"]
    cluster = {"master": standalone.url, "conf": {"spark.pyspark.python": bare_python}}
    training = submit("train_lcrbm.py", "--verbose", *flags, "--output", tmp_path / "model", **cluster)
    training.until("epoch 11/")
    standalone.kill_an_executor(every=True)
    assert "epoch 26/" not in training.output
    training.finish()

    cli("train", "lcrbm", *flags, "--output", tmp_path / "undisturbed")
    np.testing.assert_allclose(predictions(tmp_path / "model"), predictions(tmp_path / "undisturbed"), atol=1e-5)
    assert not (tmp_path / "model/_scratch").exists()


def test_a_jvm_that_dies_leaves_a_message_and_a_status(submit, shop, tmp_path):
    flags = [*table_flags(shop), "--set", "epochs=500", "--set", "patience=0", "--status-file", tmp_path / "status"]
    training = submit("train_lcrbm.py", "--verbose", *flags, "--output", "model")
    training.until("epoch 2/")
    children = [each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == training.popen.pid]
    (driver,) = (each for each in children if "--status-file" in (each.info["cmdline"] or []) and each.name() != "java")
    training.popen.kill()
    driver.wait(60)
    assert "error: Spark's JVM ended before the job did" in training.output and "Traceback" not in training.output
    assert json.loads((tmp_path / "status").read_text())["status"] == 1


def test_a_heap_that_overflows_ends_the_job_with_a_remedy(submit, shop, tmp_path):
    wide = [part for each in ("hidden=10000", "ordinal=false", "max_driver_gb=99") for part in ("--set", each)]
    flags = ["lcrbm", "--side", "item", *table_flags(shop), *wide, "--output", "model", "--status-file", "status"]
    training = submit("../benchmarks/jobs/unguarded_job.py", "train", *flags, options=["--driver-memory", "480m"])
    assert training.popen.wait(300) != 0
    deadline = time.monotonic() + 60  # the Python driver outlives the JVM
    while '"status": 1' not in (status := (tmp_path / "status").read_text()) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert "twice the --driver-memory" in status


@pytest.mark.parametrize("name", ["lcrbm", "spectral"])
def test_one_core_and_shuffled_rows_change_no_prediction(name, submit, predictions, undisturbed, shop, tmp_path):
    for table in ("ratings", "users", "items"):
        pd.read_parquet(shop / table).sample(frac=1, random_state=0).to_parquet(tmp_path / table, index=False)
    submit("train.py", name, *table_flags(tmp_path), *TRAINING, "--output", "model", master="local[1]").finish()
    np.testing.assert_allclose(predictions(tmp_path / "model"), undisturbed(name), atol=1e-3)


def test_an_executor_lost_in_each_phase_other_cores_and_shuffled_events_change_no_list(
    standalone, bare_python, submit, cli, log, tmp_path
):
    for table in ("events", "users", "items"):
        pd.read_parquet(log / table).sample(frac=1, random_state=0).to_parquet(tmp_path / table, index=False)
    flags, cluster = (
        ["--shards", 6, "--set", "epochs=3"],
        {"master": standalone.url, "conf": {"spark.pyspark.python": bare_python}},
    )
    training = submit(
        "train_lcrbm.py", "--verbose", *log_flags(tmp_path), *flags, "--output", tmp_path / "model", **cluster
    )
    training.until(standalone.is_running_python)  # the check of versions, and then the reading
    training.until(standalone.kill_an_executor)
    for phase in ("Training lcrbm", "epoch 1/", "Learning the ranker", "Fitted the ranker's", "Ranker:", "Validation"):
        training.until(phase)
        training.until(standalone.kill_an_executor)
    training.finish()
    submit("score.py", "--model", tmp_path / "model", "--output", tmp_path / "alone", master="local[1]").finish()
    scoring = submit("score.py", "--model", tmp_path / "model", "--output", tmp_path / "lists", **cluster)
    scoring.until("Scoring with")
    scoring.until(standalone.kill_an_executor)
    scoring.finish()
    pd.testing.assert_frame_equal(read(tmp_path / "lists"), read(tmp_path / "alone"), atol=1e-5)

    cli("train", "lcrbm", *log_flags(log), *flags, "--output", tmp_path / "undisturbed")
    cli("recommend", "--model", tmp_path / "undisturbed", "--output", tmp_path / "expected")
    assert manifests(tmp_path / "model")[0]["ranker"]["serves"] == "reranker"
    pd.testing.assert_frame_equal(read(tmp_path / "lists"), read(tmp_path / "expected"), atol=1e-5)


def test_300_epochs_need_no_checkpoints_and_bounded_memory_and_disk(submit, bare_python, shop, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    conf = {"spark.pyspark.python": bare_python, "spark.local.dir": scratch}
    settings = ["--shards", 6, "--set", "epochs=300", "--set", "patience=0", "--set", "hidden=1000", *TRAINING[4:]]
    flags = [*table_flags(shop), *settings, "--output", "model"]
    training = submit("train_lcrbm.py", "--verbose", *flags, master="local-cluster[2,1,2048]", conf=conf)

    def usage_at(epoch):
        training.until(f"epoch {epoch}/")
        pythons = [each for each in psutil.Process(training.popen.pid).children(True) if "python" in each.name()]
        return sum(each.memory_info().rss for each in pythons), _bytes_in(scratch)

    (memory, disk), (later_memory, later_disk) = usage_at(50), usage_at(280)
    training.finish()
    assert len(manifests(tmp_path / "model")[0]["history"]) == 300
    # The weights are 1.2 MB, so keeping one copy per epoch would add 280 MB.
    assert later_memory < memory + 100e6 and later_disk < disk + 50e6


def _bytes_in(folder):
    while True:
        try:
            return sum(file.stat().st_size for file in folder.rglob("*"))
        except FileNotFoundError:  # Spark is deleting as we count
            continue
