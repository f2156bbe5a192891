"""Time default `lcrbm` on events through Spark Connect, and after a kill, each against a plain classic run."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.processes import ROOT, TOOLS

ENVIRONMENT = {**os.environ, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}", "PYSPARK_PYTHON": sys.executable}
SUBMIT = ["spark-submit", "--master", "local[2]", "--driver-memory", "4g"]


def start(*words: object, **variables: str) -> subprocess.Popen[bytes]:
    command, environment = list(map(str, words)), ENVIRONMENT | variables
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True)


def seconds(*words: object, **variables: str) -> float:
    began = time.monotonic()
    if start(*words, **variables).wait():
        raise SystemExit(f"{words} failed")
    return time.monotonic() - began


def commands(data: Path, out: Path) -> list[list[object]]:
    tables = ["--events", data / "train", "--users", data / "users", "--items", data / "items"]
    return [["lcrbm", *tables, "--output", out / "model"], ["--model", out / "model", "--output", out / "lists"]]


def same_rows(out: Path, classic: Path) -> float:
    ours, theirs = (pd.read_parquet(each / "lists", columns=["user_id", "item_id", "rank"]) for each in (out, classic))
    return len(ours.merge(theirs)) / len(theirs)


def through_connect(data: Path, out: Path, script: str) -> list[float]:
    """On a new server, whose own start is not counted."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    conf = [
        f"spark.connect.grpc.binding.port={port}",
        "spark.connect.grpc.binding.address=127.0.0.1",
        "spark.log.level=ERROR",
    ]
    service = ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    server = start(*SUBMIT, *(part for each in conf for part in ("--conf", each)), *service)
    try:
        time.sleep(15)
        client, (train, score) = [sys.executable, ROOT / "tests/platforms" / script], commands(data, out)
        return [
            seconds(*client, *each, SPARK_REMOTE=f"sc://127.0.0.1:{port}")
            for each in (["train", *train], ["score", *score])
        ]
    finally:
        os.killpg(server.pid, signal.SIGKILL)


def main(data: Path, cases: list[str], folder: Path) -> None:
    train, score = commands(data, classic := folder / "classic")
    plain = [seconds(*SUBMIT, ROOT / "jobs/train.py", *train), seconds(*SUBMIT, ROOT / "jobs/score.py", *score)]
    print(f"classic: {plain[0]:.0f} s to train and {plain[1]:.0f} s to score", flush=True)
    for case in cases:
        train, score = commands(data, out := folder / case)
        if case == "resumed":
            killed = start(*SUBMIT, ROOT / "jobs/train.py", *train)
            time.sleep(0.8 * plain[0])
            os.killpg(killed.pid, signal.SIGKILL)
            times = [seconds(*SUBMIT, ROOT / "jobs/train.py", *train)]
            seconds(*SUBMIT, ROOT / "jobs/score.py", *score)
        else:
            times = through_connect(data, out, "commands.py" if case == "connect" else "serverless.py")
        ratio = sum(times) / sum(plain[: len(times)])
        shown = " and ".join(f"{each:.0f} s" for each in times)
        print(f"{case}: {shown}, or {ratio:.2f} of classic; {same_rows(out, classic):.2%} of its rows", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="from benchmarks.prepare --million-events")
    parser.add_argument("--cases", nargs="*", default=["connect", "uncached", "resumed"])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(given.data.resolve(), given.cases, Path(scratch))
