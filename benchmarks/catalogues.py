"""Time and memory from a long-tailed data set to one ten times its size, and what the approximate lists keep."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.processes import newest_manifest, submit, table_flags
from benchmarks.protocol import PAIR

_SCORED_USERS, _SAMPLED_USERS = 100_000, 1000


def lists(model: Path, users: int, memory: str, *flags: str) -> tuple[pd.DataFrame, float]:
    wanted, output = model.with_name("users.parquet"), model.with_name("lists")
    pd.DataFrame({"user_id": range(users)}).to_parquet(wanted)
    words = ["--model", model, "--for-users", wanted, "--output", output, "--overwrite", *flags]
    seconds = submit("jobs/score.py", *words, memory=memory).seconds
    return pd.read_parquet(output), seconds


def measure(data: Path, model: list[str], memory: str, score: bool) -> dict[str, Any]:
    flags = table_flags(data)
    flags[0] = "--ratings" if "rating" in pd.read_parquet(data / "test") else "--events"
    with tempfile.TemporaryDirectory() as work:
        run = submit("jobs/train.py", *model, *flags, "--output", (folder := Path(work, "model")), memory=memory)
        manifest = newest_manifest(folder)
        row = {name: manifest["data"][name] for name in ("ratings", "users", "items", "head_items")}
        row |= {"train s": run.seconds, "peak GB": run.peak_gb, "driver GB": run.driver_gb}
        row["model GB"] = next(folder.glob("versions/*/parameters.npz")).stat().st_size / 1e9
        print(run.output, flush=True)
        if score:
            found, row["score s"] = lists(folder, _SCORED_USERS, memory)
            exact = lists(folder, _SAMPLED_USERS, memory, "--set", "exact_lists=true")[0]
            row["exact top 10 kept"] = len(exact[PAIR].merge(found[PAIR])) / len(exact)
    print(row, flush=True)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for size in ("small", "large"):
        parser.add_argument(size, type=lambda path: Path(path).resolve(), help="a folder from benchmarks.prepare")
    parser.add_argument("--model", type=str.split, default=["spectral"], help="its name and any flags, in quotes")
    parser.add_argument("--memory", default="6g", help="of the JVM, which in local mode also holds the cache")
    parser.add_argument("--no-scoring", action="store_true")
    given = parser.parse_args()
    small, large = (
        pd.Series(measure(data, given.model, given.memory, not given.no_scoring)) for data in (given.small, given.large)
    )
    print(pd.DataFrame({"small": small, "large": large, "ratio": large / small}).to_string(float_format="%.3f"))
