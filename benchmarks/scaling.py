"""Time per epoch and driver memory, from a smaller data set to a larger one, and from one core to two."""

import argparse
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from benchmarks.processes import newest_manifest, submit, table_flags


def measure(name: str, data: Path, cores: int, epochs: int, memory: str, score: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as work:
        model = Path(work, "model")
        flags = [*table_flags(data), "--set", f"epochs={epochs}", "--set", "ranker=exposure", "--output", model]
        run = submit("jobs/train.py", name, *flags, cores=cores, memory=memory)
        manifest = newest_manifest(model)
        row = {
            "model": name,
            "ratings": manifest["data"]["ratings"],
            "shards": manifest["data"]["shards"],
            "cores": cores,
            "s per epoch": median(epoch["seconds"] for epoch in manifest["history"][1:]),  # the first builds the cache
            "train s": run.seconds,
            "driver GB": run.driver_gb,
            "peak GB": run.peak_gb,
            "validation RMSE": manifest["validation_rmse"],
        }
        if score:
            row["top 10 s"] = submit("jobs/score.py", "--model", model, "--output", Path(work, "lists")).seconds
    print(row, flush=True)
    return row


def main(small: Path, large: Path, epochs: int, memory: str) -> None:
    for name in ("spectral", "lcrbm"):
        cases = ((small, 1, False), (small, 2, False), (large, 2, True))
        rows = one, two, big = [measure(name, data, cores, epochs, memory, score) for data, cores, score in cases]
        print(pd.DataFrame(rows).round(3).to_string(index=False))
        print(
            f"{name}: two cores are {one['s per epoch'] / two['s per epoch']:.2f}x as fast as one. With "
            f"{big['ratings'] / two['ratings']:.1f}x the ratings, an epoch takes "
            f"{big['s per epoch'] / two['s per epoch']:.1f}x and the driver {big['driver GB'] / two['driver GB']:.2f}x."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for size in ("small", "large"):
        parser.add_argument(size, type=lambda path: Path(path).resolve(), help="a folder from benchmarks.prepare")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--memory", default="6g", help="of the JVM, which in local mode also holds the cache")
    main(**vars(parser.parse_args()))
