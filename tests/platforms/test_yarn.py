"""The manual's line for YARN, in cluster deploy mode, with every file on HDFS."""

import json
import os
import shutil

import pandas as pd
import psutil
import pytest

from tests.platforms.servers import SPARK_JARS, Hadoop
from tests.processes import Process, submit_command
from tests.support import ROOT, read

pytestmark = pytest.mark.platforms


@pytest.fixture(scope="module")
def hadoop(log, tmp_path_factory):
    cluster = Hadoop(tmp_path_factory.mktemp("hadoop"))
    try:
        cluster.wait()
        cluster.shell("-put", log, "/shop")
        yield cluster
    finally:
        cluster.process.kill_with_descendants()


@pytest.fixture
def on_yarn(hadoop, bare_python, tmp_path):
    """Returns spark-submit's own status, and the status file. Only --py-files has sparkcf."""
    package = shutil.make_archive(tmp_path / "sparkcf", "zip", ROOT, "sparkcf")
    conf = {"spark.yarn.maxAppAttempts": 1, "spark.yarn.jars": f"local:{SPARK_JARS}/*"}
    conf |= {"spark.pyspark.python": bare_python, "spark.pyspark.driver.python": bare_python}
    # The nodes are one machine. Containers do not inherit our choice of BLAS kernels, and others round differently.
    environment = {name: value for name, value in os.environ.items() if name.startswith(("OPENBLAS_", "OMP_"))}
    for name, value in (environment | {"SPARK_LOCAL_IP": "127.0.0.1"}).items():
        conf |= {f"spark.yarn.appMasterEnv.{name}": value, f"spark.executorEnv.{name}": value}

    def run(job, *flags):
        status = f"hdfs:///runs/{tmp_path.name}-{len(list(tmp_path.glob('*.log')))}.json"
        options = ["--deploy-mode", "cluster", "--py-files", package]
        command = submit_command(job, *flags, "--status-file", status, master="yarn", conf=conf, options=options)
        process = Process(command, tmp_path / f"{status.rpartition('/')[2]}.log", HADOOP_CONF_DIR=hadoop.conf)
        try:
            return process.popen.wait(900), json.loads(hadoop.shell("-cat", status))
        finally:
            process.kill()

    return run


def test_lists_equal_local_modes_and_the_status_file_tells_each_ending(hadoop, on_yarn, local_lists, log, tmp_path):
    tables, model = ["--users", "hdfs:///shop/users", "--items", "hdfs:///shop/items"], "hdfs:///models/shop"
    code, trained = on_yarn("train_lcrbm.py", "--events", "hdfs:///shop/events", *tables, "--output", model)
    assert (code, trained["status"]) == (0, 0), trained
    events = pd.read_parquet(log / "events")
    events[events["timestamp"] < events["timestamp"].median()].to_parquet(tmp_path / "half")
    hadoop.shell("-put", tmp_path / "half", "/shop/half")
    for source, status in (("half", 3), ("missing", 2)):
        code, ended = on_yarn("train_lcrbm.py", "--events", f"hdfs:///shop/{source}", *tables, "--output", model)
        assert (code, ended["status"]) == (1, status), ended
    code, scored = on_yarn("score.py", "--model", model, "--output", "hdfs:///scores/shop")
    assert (code, scored["status"], scored["version"]) == (0, 0, trained["version"]), scored
    hadoop.shell("-get", "/scores/shop", tmp_path / "scores")
    pd.testing.assert_frame_equal(read(tmp_path / "scores"), local_lists, atol=1e-5)


def test_a_folder_that_we_may_not_write_is_status_2_with_its_path(hadoop, tmp_path):
    flags = ["trending", "--events", "hdfs:///shop/events", "--output", "hdfs:///shop/model"]
    job = Process(
        submit_command("train.py", *flags), tmp_path / "log", HADOOP_CONF_DIR=hadoop.conf, HADOOP_USER_NAME="guest"
    )
    assert job.popen.wait(120) == 2 and "cannot write to hdfs:///shop/model" in job.output, job.output


def test_a_status_file_on_hdfs_is_written_after_the_jvm_dies(hadoop, shop, tmp_path):
    flags = ["--ratings", f"file:{shop}/ratings", "--set", "epochs=500", "--set", "patience=0", "--verbose"]
    command = submit_command("train_lcrbm.py", *flags, "--output", "died", "--status-file", "hdfs:///runs/died.json")
    job = Process(command, tmp_path / "log", HADOOP_CONF_DIR=hadoop.conf)
    job.until("epoch 2/")
    # `process_iter` passes over the JVM's short-lived children, whose command lines are gone.
    children = (each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == job.popen.pid)
    (driver,) = (each for each in children if "--status-file" in (each.info["cmdline"] or ()))
    job.popen.kill()
    driver.wait(120)
    assert json.loads(hadoop.shell("-cat", "/runs/died.json"))["status"] == 1
