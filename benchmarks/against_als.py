"""sparkcf and Spark's ALS in turn, as whole spark-submit processes with the same cores and memory."""

import argparse
import json
import shutil
import tempfile
from collections import defaultdict
from functools import partial
from importlib.util import find_spec
from itertools import product, zip_longest
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.jobs.als_lists import judged, ndcg, ndcg_of_als, search_implicit_als
from benchmarks.processes import ROOT, Run, has_ratings, newest_manifest, run_python, submit, table, table_flags
from sparkcf.core.clock import DAY

ALS_JOB = "benchmarks/jobs/als_job.py"
ROWS_PER_FILE = 1_250_000
Jobs = dict[tuple[str, str], list[Any]]  # the words of each, by model and job
Runs = dict[tuple[str, str], list[Run]]
MODELS: dict[str, list[object]] = {
    "spectral-fast": ["spectral", "--config", ROOT / "conf" / "spectral-fast.toml"],
    "spectral": ["spectral"],
    "lcrbm": ["lcrbm"],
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


def write_log(rows: pd.DataFrame, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    arrow = pa.Table.from_pandas(rows, preserve_index=False)
    pq.write_to_dataset(arrow, folder, max_rows_per_file=ROWS_PER_FILE, row_group_size=ROWS_PER_FILE)


def training_jobs(data: Path, als: dict[str, Any], given: argparse.Namespace, work: Path) -> Jobs:
    """With `--last-day`, our cold run leaves that day out and a warm night adds it. ALS always has every row."""
    jobs: Jobs = {("als", "train"): [ALS_JOB, "train", table(data, "train"), work / "als", json.dumps(als)]}
    has_night = given.last_day and not has_ratings(data)
    tables = cold_tables = table_flags(data)
    if has_night:
        log = pd.read_parquet(table(data, "train"))
        write_log(log[log["timestamp"] <= log["timestamp"].max() - DAY], work / "yesterday")
        cold_tables = ["--events", work / "yesterday", *tables[2:]]
    for name in given.models:
        command = ["jobs/train.py", *model_flags(name, als), "--output", work / name]
        jobs[name, "train"] = [*command, *cold_tables]
        if has_night:
            jobs[name, "warm night"] = [*command, *tables, "--warm-start"]
    return jobs


def listing_jobs(data: Path, given: argparse.Namespace, work: Path) -> Jobs:
    some = work / "twentieth.parquet"
    users = pd.read_parquet(table(data, "train"), columns=["user_id"]).drop_duplicates()
    users.sample(frac=1 / 20, random_state=0).to_parquet(some, index=False)
    of_als = [ALS_JOB, "recommend", work / "als", work / "als-lists"]
    jobs: Jobs = {} if given.no_als_top_10 else {("als", "top 10"): of_als}
    jobs["als", "a twentieth"] = [*of_als, some]
    for name in given.models:
        command = ["jobs/score.py", "--model", work / name, "--overwrite", "--output"]
        jobs[name, "top 10"] = [*command, work / f"{name}-lists"]
        jobs[name, "a twentieth"] = [*command, work / f"{name}-some-lists", "--for-users", some]
    return jobs


def race(jobs: Jobs, repeats: int, memory: str, work: Path) -> Runs:
    runs = defaultdict(list)
    for _, ((name, job), words) in product(range(repeats), jobs.items()):
        if job == "train":  # so that no run has an earlier version to compare with
            shutil.rmtree(work / name, ignore_errors=True)
        runs[name, job].append(submit(*words, memory=memory))
        print(f"{name} {job}: {runs[name, job][-1].seconds:.1f} s, {runs[name, job][-1].peak_gb:.1f} GB", flush=True)
    return runs


def implicit_row(data: Path, als: dict[str, Any], given: argparse.Namespace, work: Path) -> dict[str, float]:
    """With `--no-als-top-10`, the runs list for a twentieth of the users, and one more for those who are judged."""
    lists = work / "implicit-lists"
    run_for = partial(run_python, "benchmarks/jobs/implicit_job.py", table(data, "train"), lists, json.dumps(als))
    job, users = ("a twentieth", work / "twentieth.parquet") if given.no_als_top_10 else ("top 10", "")
    runs = [run_for(users) for _ in range(given.repeats)]
    if users:
        run_for(table(data, "test"))
    training = median(float(run.output.split("trained after ")[1].split()[0]) for run in runs)
    return {
        "train": training,
        job: median(run.seconds for run in runs) - training,
        "peak GB": median(run.peak_gb for run in runs),
        "nDCG@10": ndcg(pd.read_parquet(lists), judged(data)[1]),
    }


def warm_row(data: Path, name: str, nights: int, memory: str, work: Path) -> dict[str, float]:
    """Each night adds 1% of the log, in the order of time, and the last has it all."""
    log, model, seconds = pd.read_parquet(table(data, "train")), work / f"{name}-warm", []
    for night in range(nights + 1):
        write_log(log[log["timestamp"] <= log["timestamp"].quantile(1 - (nights - night) / 100)], work / "tonight")
        flags = [
            "--events",
            work / "tonight",
            *table_flags(data)[2:],
            "--output",
            model,
            *["--warm-start"] * bool(night),
        ]
        seconds.append(submit("jobs/train.py", name, *flags, memory=memory).seconds)
        start = "warm" if newest_manifest(model)["warm_start"] else "cold"
        print(f"{name} night {night}, {start}: {seconds[-1]:.1f} s", flush=True)
    submit("jobs/score.py", "--model", model, "--output", work / "warm-lists", "--overwrite", memory=memory)
    return {"train": median(seconds[1:]), "nDCG@10": ndcg(pd.read_parquet(work / "warm-lists"), judged(data)[1])}


def accuracy(data: Path, name: str, memory: str, work: Path) -> dict[str, float]:
    if not has_ratings(data):
        if name == "als":
            return {"nDCG@10": ndcg_of_als(data, work / name)}
        return {"nDCG@10": ndcg(pd.read_parquet(work / f"{name}-lists"), judged(data)[1])}
    if name == "als":
        return {
            "RMSE": float(
                submit(ALS_JOB, "judge", work / name, data / "test", memory=memory).output.split("RMSE ")[1].split()[0]
            )
        }
    return {"RMSE": held_out_rmse(data, work / name, memory)}


def results(data: Path, als: dict[str, Any], given: argparse.Namespace, work: Path) -> pd.DataFrame:
    is_log, rows = not has_ratings(data), defaultdict[str, dict[str, float]](dict)
    jobs = training_jobs(data, als, given, work)
    if is_log or not given.no_lists:
        jobs |= listing_jobs(data, given, work)
    runs = race(jobs, given.repeats, given.memory, work)
    for (name, job), mine in runs.items():
        peak = max(median(run.peak_gb for run in mine), rows[name].get("peak GB", 0))
        rows[name] |= {job: median(run.seconds for run in mine), "peak GB": peak}
    for name in rows:
        rows[name] |= accuracy(data, name, given.memory, work)
    if is_log and find_spec("implicit"):
        rows["implicit"] = implicit_row(data, als, given, work)
    for name in given.models if is_log and given.nights else ():
        warm = warm_row(data, name, given.nights, given.memory, work)
        rows[f"{name}, warm"] = warm | {"train, over cold": warm["train"] / rows[name]["train"]}
    figures = pd.DataFrame(rows).T
    if "top 10" in figures:
        figures["both"] = figures["train"] + figures["top 10"]
    costs = figures.filter(["train", "top 10", "both", "a twentieth", "peak GB"])
    over_training = figures.filter(["warm night", "top 10"]) / figures.loc["als", "train"]
    ratios = [(costs / costs.loc["als"]).add_suffix(", over ALS"), over_training.add_suffix(", over ALS's training")]
    return figures.join(ratios)


def main(given: argparse.Namespace) -> None:
    for data, als in zip_longest(given.data, given.als):
        if not als:
            als = (
                search_als(data, given.ranks, given.regs, given.memory)
                if has_ratings(data)
                else search_implicit_als(data)
            )
        with tempfile.TemporaryDirectory() as work:
            figures = results(data, als, given, Path(work)).round(4).T.to_string(na_rep="")
        print(
            f"\n{data.name}: medians of {given.repeats} runs; ALS with {json.dumps(als)}", figures, sep="\n", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=lambda path: Path(path).resolve(), help="folders of ratings or events")
    parser.add_argument("--als", nargs="+", type=json.loads, default=[], help="each one's setting, to skip the search")
    parser.add_argument("--ranks", type=int, nargs="+", default=[12, 20, 40], help="for the search")
    parser.add_argument("--regs", type=float, nargs="+", default=[0.025, 0.035, 0.05, 0.07, 0.1], help="for the search")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=["spectral", "lcrbm"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--nights", type=int, default=0, help="of warm starts, on a log with times")
    parser.add_argument("--no-lists", action="store_true", help="on ratings, only train")
    parser.add_argument("--last-day", action="store_true", help="leave it out of a log, and add it by a warm night")
    parser.add_argument("--no-als-top-10", action="store_true", help="for everyone, which is slow on many items")
    parser.add_argument("--memory", default="4g", help="of the JVM, for both")
    main(parser.parse_args())
