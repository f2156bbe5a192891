"""Reading and checking clean CSV, as whole `--dry-run` processes, in turns with another checkout of sparkcf."""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks.processes import ROOT, submit


def main(data: Path, other: Path, repeats: int, memory: str) -> None:
    seconds: dict[Path, list[float]] = {other: [], ROOT: []}
    with tempfile.TemporaryDirectory() as work:
        pd.read_parquet(data / "train").to_csv(ratings := Path(work, "ratings.csv"), index=False)
        for _ in range(repeats):
            for checkout, runs in seconds.items():
                os.environ["PYTHONPATH"] = str(checkout)  # ahead of an installed sparkcf
                os.chdir(checkout)  # Spark's workers import from here first
                job = str(checkout / "jobs" / "train.py")
                runs.append(submit(job, "bias", "--ratings", ratings, "--dry-run", memory=memory).seconds)
    for checkout, runs in seconds.items():
        print(f"{checkout}: {median(runs):.1f} s, or {median(runs) / median(seconds[other]):.2f} of the other's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), help="a folder from benchmarks.prepare")
    parser.add_argument(
        "other", type=lambda path: Path(path).resolve(), help="a checkout, such as an earlier release's"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", default="4g", help="of the JVM")
    main(**vars(parser.parse_args()))
