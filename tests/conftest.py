import io
import os
import subprocess
import sys
import sysconfig
import venv
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from pyspark.sql import DataFrameWriter, SparkSession

from sparkcf.cli import main
from tests.processes import Process, submit_command
from tests.support import ROOT, log_flags, quick_settings, table_flags, write_log, write_shop

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1"  # these JVMs end before optimised code would pay


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    options = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.legacy.javaCharsets": "true",
        # The quick compiler alone gets a code cache of 48 MB, which the tests overflow.
        "spark.driver.extraJavaOptions": "-XX:+UseSerialGC -Xss16m -Xms1g -XX:ReservedCodeCacheSize=256m",
        # On tables this small, compiling code costs more than running it.
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.executorEnv.SPARK_SIMPLIFIED_TRACEBACK": "1",
        "spark.python.unix.domain.socket.enabled": "true",  # over TCP each job waits for an acknowledgement
        "spark.executorEnv.PYTHONPATH": str(ROOT),
        "spark.python.daemon.module": "sparkcf.backends.classic.daemon",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    session = SparkSession.builder.master("local[2]").config(map=options).getOrCreate()
    yield session
    session.stop()


@dataclass
class Result:
    status: int
    out: str
    err: str


class Cli:
    """The real commands, in this process, so that all the tests share one JVM."""

    def run(self, *arguments):
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            try:
                status = main([*map(str, arguments), "--verbose"])
            except SystemExit as stop:
                status = stop.code
        return Result(status, out.getvalue(), err.getvalue())

    def __call__(self, *arguments):
        result = self.run(*arguments)
        assert result.status == 0, result.err
        return result

    def refused(self, *arguments):
        """The one line that says why."""
        result = self.run(*arguments)
        errors = [line for line in result.err.splitlines() if not line.startswith("warning: ")]
        assert result.status == 2 and len(errors) == 1 and errors[0].startswith("error: "), result.err
        return errors[0]


@pytest.fixture(scope="session")
def cli(spark):
    return Cli()


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("shop"), users=400, items=150)


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("log"))


@pytest.fixture(scope="session")
def served(cli, shop, log, tmp_path_factory):
    """The folder of a model trained on the shop, or for NAME:events on the log. Copy it before changing it."""
    base = tmp_path_factory.getbasetemp()
    models = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "served"  # the workers share them
    models.mkdir(exist_ok=True)

    def folder(name):
        if not (place := models / name.replace(":", "-")).exists():
            (model, _, side), own = name.partition(":"), tmp_path_factory.mktemp("model")
            quick = [part for setting in quick_settings(name).items() for part in ("--set", "{}={}".format(*setting))]
            tables = log_flags(log) if side == "events" else [*table_flags(shop), *(["--side", side] if side else [])]
            cli("train", model, *tables, "--output", own, *quick)
            with suppress(OSError):  # the other worker was first
                own.rename(place)
        return place

    return folder


@pytest.fixture
def parts_stay_on_the_workers(monkeypatch):
    """As on a cluster with a path that is not shared: Spark reports success, and a part never arrives."""
    write = DataFrameWriter.parquet

    def write_and_lose(self, path):
        write(self, path)
        max(Path(path.removeprefix("file:")).glob("part-*")).unlink()

    monkeypatch.setattr(DataFrameWriter, "parquet", write_and_lose)


@pytest.fixture
def submit(tmp_path):
    started = []

    def start(*arguments, **options):
        started.append(Process(submit_command(*arguments, **options), tmp_path / f"job-{len(started)}.log"))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """A Python with the numeric libraries, and without sparkcf."""
    folder, installed = tmp_path_factory.mktemp("bare"), Path(sysconfig.get_path("purelib"))
    venv.create(folder)
    packages = next(folder.glob("lib/python*/site-packages"))
    for name in ("numpy", "scipy", "pandas", "pyarrow", "dateutil", "pytz", "tzdata", "six"):
        for source in installed.glob(f"{name}*"):
            (packages / source.name).symlink_to(source)
    python = folder / "bin" / "python"
    assert subprocess.run([python, "-I", "-c", "import sparkcf"], capture_output=True).returncode
    return python
