"""Real spark-submit processes that a test can watch and kill."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from pyspark.find_spark_home import _find_spark_home

from tests.support import ROOT

SPARK_BIN = Path(_find_spark_home(), "bin")


class Process:
    """In a process group of its own, so that its children end with it."""

    def __init__(self, command, log, **environment):
        self.log = log
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment = {"SPARK_HOME": SPARK_BIN.parent, "PYTHONUNBUFFERED": 1, **environment}
        with log.open("w") as file:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                stdout=file,
                stderr=subprocess.STDOUT,
                cwd=log.parent,
                env=inherited | {name: str(value) for name, value in environment.items()},
                start_new_session=True,
            )

    @property
    def output(self):
        return self.log.read_text()

    def until(self, condition):
        """Wait for a text in the output, or for a function to return something true."""
        deadline = time.monotonic() + 300
        while not (condition in self.output if isinstance(condition, str) else condition()):
            assert self.popen.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.001)

    def finish(self):
        assert self.popen.wait(600) == 0, self.output
        return self.output

    def kill(self):
        if self.popen.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
        return self.popen.wait()

    def kill_with_descendants(self):
        """For a server whose children have process groups of their own."""
        with suppress(psutil.NoSuchProcess):
            for each in psutil.Process(self.popen.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        self.kill()


def submit_command(job, *arguments, master="local[2]", conf=None, options=()):
    settings = {"spark.ui.enabled": "false", "spark.pyspark.driver.python": sys.executable, **(conf or {})}
    confs = [part for name, value in settings.items() for part in ("--conf", f"{name}={value}")]
    return [SPARK_BIN / "spark-submit", "--master", master, *confs, *options, ROOT / "jobs" / job, *arguments]
