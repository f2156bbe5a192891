"""sparkcf and Spark's ALS in turn, as whole spark-submit processes with the same cores and memory."""

import argparse
import json
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.processes import ROOT, Run, submit, table_flags

ALS_JOB = "benchmarks/als_job.py"
MODELS: dict[str, list[object]] = {
    "spectral-fast": ["spectral", "--config", ROOT / "conf" / "spectral-fast.toml"],
    "spectral": ["spectral"],
    "lcrbm": ["lcrbm", "--set", "ranker=exposure"],
}


def model_flags(name: str, als: dict[str, Any]) -> list[object]:
    like_als = ["--set", f"rank={als['rank']}", "--shards", als["blocks"]]
    return [*MODELS[name], *(like_als if name == "spectral-fast" else [])]


def als_trials(data: Path, grid: list[dict[str, Any]], memory: str) -> list[dict[str, Any]]:
    output = submit(ALS_JOB, "search", data / "train", data / "test", json.dumps(grid), memory=memory).output
    trials = [json.loads(line) for line in output.splitlines() if line.startswith('{"params"')]
    for trial in trials:
        print(f"ALS {trial['params']}: RMSE {trial['rmse']:.4f}, fitted in {trial['seconds']:.1f} s", flush=True)
    return trials


def search_als(data: Path, ranks: list[int], regs: list[float], memory: str) -> dict[str, Any]:
    """The fastest way to within 0.1% of ALS's lowest error. ALS, unlike sparkcf, is tuned on the test rows."""
    shapes = product(ranks, regs)
    trials = als_trials(data, [{"rank": r, "reg": reg, "iterations": 20, "blocks": 2} for r, reg in shapes], memory)
    good = [trial["params"] for trial in trials if trial["rmse"] <= 1.001 * min(each["rmse"] for each in trials)]
    budgets = [(10, 2), (12, 2), (15, 2), (15, 4)]
    trials += als_trials(data, [{**p, "iterations": n, "blocks": b} for p in good for n, b in budgets], memory)
    close = [trial for trial in trials if trial["rmse"] <= 1.001 * min(each["rmse"] for each in trials)]
    return min(close, key=lambda trial: trial["seconds"])["params"]


def held_out_rmse(data: Path, model: Path, memory: str) -> float:
    predicted = model.with_suffix(".predicted")
    submit("jobs/score.py", "--model", model, "--pairs", data / "test", "--output", predicted, memory=memory)
    rows = pd.read_parquet(predicted)
    return float(np.sqrt(np.mean((rows["prediction"] - rows["rating"]) ** 2)))


def race(
    data: Path, als: dict[str, Any], models: list[str], repeats: int, memory: str, work: Path
) -> dict[tuple[str, str], list[Run]]:
    jobs: dict[tuple[str, str], list[Any]] = {
        ("train", "als"): [ALS_JOB, "train", data / "train", work / "als", json.dumps(als)]
    }
    for name in models:
        jobs["train", name] = ["jobs/train.py", *model_flags(name, als), *table_flags(data), "--output", work / name]
    if "spectral" in models:
        jobs["top 10", "als"] = [ALS_JOB, "recommend", work / "als", work / "als-lists"]
        scoring = ["jobs/score.py", "--model", work / "spectral", "--output", work / "lists", "--overwrite"]
        for flags in ("", "--cap genres=3", "--explain"):
            jobs["top 10", f"spectral {flags}".strip()] = [*scoring, *flags.split()]
    runs = defaultdict(list)
    for _, (key, job) in product(range(repeats), jobs.items()):
        runs[key].append(submit(*job, memory=memory))
        print(f"{' '.join(key)}: {runs[key][-1].seconds:.1f} s", flush=True)
    return runs


def main(
    data: Path,
    als: dict[str, Any] | None,
    ranks: list[int],
    regs: list[float],
    models: list[str],
    repeats: int,
    memory: str,
) -> None:
    als = als or search_als(data, ranks, regs, memory)
    with tempfile.TemporaryDirectory() as work:
        runs = race(data, als, models, repeats, memory, Path(work))
        errors = {name: held_out_rmse(data, Path(work, name), memory) for name in models}
        said = submit(ALS_JOB, "judge", Path(work, "als"), data / "test", memory=memory).output
    errors["als"] = float(said.split("RMSE ")[1].split()[0])
    seconds = {key: median(run.seconds for run in mine) for key, mine in runs.items()}
    rows = [
        {
            "job": job,
            "model": name,
            "seconds": round(seconds[job, name], 1),
            "against ALS": round(seconds[job, name] / seconds[job, "als"], 2),
            "peak GB": round(median(run.peak_gb for run in runs[job, name]), 2),
            "RMSE": round(errors[name.split()[0]], 4),
        }
        for job, name in sorted(runs)
    ]
    print(f"\nMedians of {repeats} runs; ALS with {json.dumps(als)}", pd.DataFrame(rows).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), help="a folder from benchmarks.prepare")
    parser.add_argument("--als", type=json.loads, help="rank, reg, iterations and blocks as JSON, to skip the search")
    parser.add_argument("--ranks", type=int, nargs="+", default=[12, 20, 40], help="for the search")
    parser.add_argument("--regs", type=float, nargs="+", default=[0.025, 0.035, 0.05, 0.07, 0.1], help="for the search")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", default="1g", help="of the JVM, for both")
    main(**vars(parser.parse_args()))
