"""Time and memory on long-tailed data sets of rising size, and what the approximate searches keep."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.processes import newest_manifest, submit, table_flags
from benchmarks.protocol import PAIR

_SCORED_USERS, _SAMPLED = 100_000, 1000
_EXACT = "--set", "exact_lists=true"
SEARCHES = {"top 10": (), "by rating": ("--rank-by", "rating"), "audiences": ("--top-k", "10")}


def scored(model: Path, search: str, ids: pd.DataFrame, memory: str, *flags: str) -> tuple[pd.DataFrame, float]:
    job, given = ("audience", "--for-items") if search == "audiences" else ("score", "--for-users")
    ids.to_parquet(wanted := model.with_name("wanted.parquet"))
    words = ["--model", model, given, wanted, "--output", (output := model.with_name("rows")), "--overwrite", "--force"]
    seconds = submit(f"jobs/{job}.py", *words, *SEARCHES[search], *flags, memory=memory).seconds
    return pd.read_parquet(output, columns=PAIR), seconds


def searched(model: Path, search: str, items: int, memory: str) -> dict[str, float]:
    """Lists for some users, or an audience for every item."""
    ids = pd.DataFrame({"item_id": range(items)} if search == "audiences" else {"user_id": range(_SCORED_USERS)})
    (found, seconds), (exact, _) = (
        scored(model, search, ids, memory),
        scored(model, search, ids[:_SAMPLED], memory, *_EXACT),
    )
    return {f"{search}, s": seconds, f"{search}, of the exact kept": len(exact.merge(found)) / len(exact)}


def measure(data: Path, model: list[str], memory: str, searches: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as work:
        run = submit(
            "jobs/train.py", *model, *table_flags(data), "--output", (folder := Path(work, "model")), memory=memory
        )
        manifest = newest_manifest(folder)
        row = {name: manifest["data"][name] for name in ("ratings", "users", "items", "head_items")}
        row |= {"train s": run.seconds, "peak GB": run.peak_gb, "driver GB": run.driver_gb}
        row["model GB"] = next(folder.glob("versions/*/parameters.npz")).stat().st_size / 1e9
        print(run.output, row, flush=True)
        for search in searches:
            row |= searched(folder, search, row["items"], memory)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="+", type=lambda path: Path(path).resolve(), help="folders from benchmarks.prepare"
    )
    parser.add_argument("--model", type=str.split, default=["spectral"], help="its name and any flags, in quotes")
    parser.add_argument("--memory", default="6g", help="of the JVM, which in local mode also holds the cache")
    parser.add_argument("--searches", nargs="*", choices=list(SEARCHES), default=list(SEARCHES))
    given = parser.parse_args()
    rows = {data.name: measure(data, given.model, given.memory, given.searches) for data in given.data}
    print(pd.DataFrame(rows).to_string(float_format="%.3f"))
