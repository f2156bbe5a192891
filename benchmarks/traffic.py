"""The bytes that a whole training moves between the JVMs of a standalone cluster with two workers, beside ALS's."""

import argparse
import json
import os
import socket
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd

from benchmarks.against_als import ALS_JOB, MODELS, model_flags
from benchmarks.processes import TOOLS, has_ratings, submit, table, table_flags

ON_RATINGS: dict[str, float] = {"rank": 12, "reg": 0.035, "iterations": 20, "blocks": 2}
ON_EVENTS: dict[str, float] = {"rank": 32, "alpha": 10, "reg": 0.05, "iterations": 15, "blocks": 2}


@contextmanager
def standalone(folder: Path) -> Iterator[str]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        url = f"spark://127.0.0.1:{(port := free.getsockname()[1])}"
    environment = {
        **os.environ,
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
    }
    environment["PATH"] = f"{TOOLS}{os.pathsep}{environment['PATH']}"
    with ExitStack() as stack:
        for number, kind in enumerate(("Master", "Worker", "Worker")):
            own = ["--work-dir", folder / f"worker-{number}", "--cores", 1, "--memory", "4g", url]
            command = [TOOLS / "spark-class", f"org.apache.spark.deploy.{kind.lower()}.{kind}", "--host", "127.0.0.1"]
            words = map(str, [*command, "--webui-port", 0, *(own if number else ["--port", port])])
            daemon = stack.enter_context(subprocess.Popen(list(words), env=environment, stderr=subprocess.DEVNULL))
            stack.callback(daemon.terminate)
        yield url


def megabytes(event_log: Path) -> dict[str, float]:
    """By Spark's own counters. A shuffle counts in full, though about half of it stays on its worker."""
    moved, pieces = Counter[str](), dict[tuple[str, str], int]()
    for event in map(json.loads, event_log.open()):
        if metrics := event.get("Task Metrics"):
            moved["shuffled"] += metrics["Shuffle Write Metrics"]["Shuffle Bytes Written"]
            moved["results"] += metrics["Result Size"]
        block = event.get("Block Updated Info")
        if block and "_piece" in block["Block ID"] and (holder := block["Block Manager ID"]["Executor ID"]) != "driver":
            # An executor fetches a piece once, and reports it again when it moves to disk or is dropped.
            pieces.setdefault((holder, block["Block ID"]), max(block["Memory Size"], block["Disk Size"]))
    moved["broadcast"] = sum(pieces.values())
    return {name: size / 1e6 for name, size in {**moved, "all": moved.total()}.items()}


def main(data: Path, als: dict[str, float] | None, models: list[str]) -> None:
    als = als or (ON_RATINGS if has_ratings(data) else ON_EVENTS)
    rows = {}
    with tempfile.TemporaryDirectory() as scratch, standalone(work := Path(scratch)) as url:
        jobs: dict[str, list[object]] = {"als": ["train", table(data, "train"), work / "als", json.dumps(als)]}
        jobs |= {name: [*model_flags(name, als), *table_flags(data), "--output", work / name] for name in models}
        for name, arguments in jobs.items():
            (logs := work / f"{name}-log").mkdir()
            log = [
                f"dir={logs}",
                "enabled=true",
                "compress=false",
                "rolling.enabled=false",
                "logBlockUpdates.enabled=true",
            ]
            conf = [*(f"spark.eventLog.{each}" for each in log), "spark.executor.memory=4g", "spark.cores.max=2"]
            conf += ["spark.executor.extraJavaOptions=-Xss16m", "spark.scheduler.minRegisteredResourcesRatio=1"]
            submit(ALS_JOB if name == "als" else "jobs/train.py", *arguments, memory="4g", master=url, conf=conf)
            rows[name] = megabytes(next(logs.glob("app-*")))
    moved = pd.DataFrame(rows).T
    print("MB", moved.assign(over_als=moved["all"] / rows["als"]["all"]).round(2).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), help="a folder from benchmarks.prepare")
    parser.add_argument("--als", type=json.loads)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=["spectral", "lcrbm"])
    main(**vars(parser.parse_args()))
