import re
from dataclasses import dataclass

import psutil
import pytest

from tests.processes import SPARK_BIN, Process


@dataclass
class Standalone:
    url: str
    workers: list

    def kill_an_executor(self):
        children = [child for worker in self.workers for child in psutil.Process(worker.popen.pid).children()]
        first, _ = (child for child in children if child.name() == "java" and child.status() != psutil.STATUS_ZOMBIE)
        for process in [*first.children(recursive=True), first]:
            process.kill()


@pytest.fixture(scope="module")
def standalone(tmp_path_factory):
    """A master and two one-core workers on loopback, each in a folder of its own."""
    daemons = []

    def daemon(kind, *arguments):
        folder = tmp_path_factory.mktemp(kind.lower())
        command = [SPARK_BIN / "spark-class", f"org.apache.spark.deploy.{kind.lower()}.{kind}", "--host", "127.0.0.1"]
        command += ["--port", 0, "--webui-port", 0, *(["--work-dir", folder] if arguments else []), *arguments]
        environment = {"SPARK_LOCAL_DIRS": folder, "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
        daemons.append(Process(command, folder / "log", SPARK_SCALA_VERSION="2.13", **environment))
        return daemons[-1]

    try:
        master = daemon("Master")
        master.until("I have been elected leader")
        url = re.search(r"spark://127\.0\.0\.1:\d+", master.output)[0]
        workers = [daemon("Worker", "--cores", 1, "--memory", "2g", url) for _ in range(2)]
        for worker in workers:
            worker.until("Successfully registered with master")
        yield Standalone(url, workers)
    finally:
        for process in daemons:
            process.kill()
