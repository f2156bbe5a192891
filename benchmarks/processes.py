"""Running one whole spark-submit process, and measuring its time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import pyarrow.dataset as ds

ROOT, TOOLS = Path(__file__).resolve().parents[1], Path(sys.executable).parent


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_gb: float  # of all the processes together
    driver_gb: float  # of the Python driver alone
    output: str


def submit(
    script: str, *arguments: object, cores: int = 2, memory: str = "1g", master: str = "", conf: Sequence[str] = ()
) -> Run:
    spark = ["spark-submit", "--master", master or f"local[{cores}]", "--driver-memory", memory]
    spark += ["--driver-java-options", "-Xss16m"]  # so that ALS's long lineage needs no checkpoints
    spark += [part for each in conf for part in ("--conf", each)]
    return _measured(spark, script, arguments, cores)


def run_python(script: str, *arguments: object, cores: int = 2) -> Run:
    """For a program with threads of its own, to which those of BLAS would only add contention."""
    return _measured(["env", "OPENBLAS_NUM_THREADS=1", sys.executable], script, arguments, cores)


def _measured(program: list[str], script: str, arguments: Sequence[object], cores: int) -> Run:
    """The process is pinned to its cores, so that one core really is one."""
    environment = {**os.environ, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}", "PYSPARK_PYTHON": sys.executable}
    pinned = ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))]
    command = [*pinned, *program, str(ROOT / script), *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        began, peak, driver = time.monotonic(), 0, 0
        process = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, env=environment)
        while not _ends_within(process, 0.5):
            with suppress(psutil.Error, OSError, StopIteration):
                # A child that the JVM has begun to start shows the JVM's own memory, until it is another program.
                own, everyone = os.readlink(f"/proc/{process.pid}/exe"), process.children(recursive=True)
                children = [each for each in everyone if each.status() != psutil.STATUS_ZOMBIE and each.exe() != own]
                peak = max(peak, sum(each.memory_info().rss for each in [process, *children]))
                driver = max(driver, _high_water(next(each for each in children if _is_driver(each, script))))
        seconds = time.monotonic() - began
        log.seek(0)
        output = log.read()
    if process.wait():
        raise SystemExit(f"{' '.join(command)} failed:\n{output[-3000:]}")
    return Run(seconds, peak / 1e9, driver / 1e9, output)


def table(data: Path, name: str) -> Path:
    return data / name if (data / name).exists() else data / f"{name}.parquet"


def has_ratings(data: Path) -> bool:
    return "rating" in ds.dataset(table(data, "train")).schema.names


def table_flags(data: Path) -> list[object]:
    names = {"ratings" if has_ratings(data) else "events": "train", "users": "users", "items": "items"}
    return [
        part for role, name in names.items() if table(data, name).exists() for part in (f"--{role}", table(data, name))
    ]


def newest_manifest(model: Path) -> dict[str, Any]:
    return json.loads(max(model.glob("versions/*/manifest.json")).read_text())


def _ends_within(process: psutil.Popen, seconds: float) -> bool:
    with suppress(psutil.TimeoutExpired):
        process.wait(seconds)
        return True
    return False


def _is_driver(process: psutil.Process, script: str) -> bool:
    return process.cmdline()[1:2] == [str(ROOT / script)]


def _high_water(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(next(line for line in status.splitlines() if line.startswith("VmHWM")).split()[1])
