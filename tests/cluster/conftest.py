import re
from contextlib import suppress
from dataclasses import dataclass

import psutil
import pytest

from tests.processes import SPARK_BIN, Process


@dataclass
class Standalone:
    url: str
    workers: list

    def executors(self):
        children = [child for worker in self.workers for child in psutil.Process(worker.popen.pid).children()]
        return [child for child in children if child.name() == "java" and child.status() != psutil.STATUS_ZOMBIE]

    def is_running_python(self):
        return any(executor.children() for executor in self.executors())

    def kill_an_executor(self, every=False):
        """The oldest, since it holds the most. False if there is none just now."""
        executors = sorted(self.executors(), key=psutil.Process.create_time)[: None if every else 1]
        for process in [each for executor in executors for each in (*executor.children(recursive=True), executor)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return bool(executors)


@pytest.fixture(scope="module")
def standalone(tmp_path_factory):
    """A master and two one-core workers on loopback, each in a folder of its own."""
    daemons = []

    def daemon(kind, *arguments):
        folder = tmp_path_factory.mktemp(kind.lower())
        command = [SPARK_BIN / "spark-class", f"org.apache.spark.deploy.{kind.lower()}.{kind}", "--host", "127.0.0.1"]
        command += ["--port", 0, "--webui-port", 0, *(["--work-dir", folder] if arguments else []), *arguments]
        environment = {
            "SPARK_LOCAL_DIRS": folder,
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false -Dspark.deploy.maxExecutorRetries=-1",
        }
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
