"""On an event log: sparkcf and Spark's ALS with implicitPrefs in turn, as whole processes that train and list."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.recommendation import ALSModel

from benchmarks import protocol
from benchmarks.als_job import fit
from benchmarks.processes import submit
from benchmarks.protocol import PAIR, to_find
from sparkcf.backends import session


def table(data: Path, name: str) -> Path | None:
    return next((path for path in (data / name, data / f"{name}.parquet") if path.exists()), None)


def judged(data: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The training pairs of the users who are judged, and what they should find."""
    train, test = (pd.read_parquet(table(data, name), columns=PAIR) for name in ("train", "test"))
    wanted = to_find(train, test)
    return train[train["user_id"].isin(wanted["user_id"])], wanted


def ndcg(lists: pd.DataFrame, wanted: pd.DataFrame) -> float:
    return protocol.figures(lists, wanted)["nDCG@10"]


def unseen_lists(model: ALSModel, seen: pd.DataFrame) -> pd.DataFrame:
    """ALS's own lists hold seen items. Leaving them out helps it, and is not timed."""
    users, items = (pd.Series(dict(map(tuple, side.collect()))) for side in (model.userFactors, model.itemFactors))
    factors, lists = np.stack(items).astype(np.float32), []
    for user, mine in seen.groupby("user_id")["item_id"]:
        scores = factors @ np.asarray(users[user], np.float32)
        scores[items.index.get_indexer(mine)] = -np.inf
        best = np.argpartition(-scores, 10)[:10]
        lists += [(user, item, rank) for rank, item in enumerate(items.index[best[np.argsort(-scores[best])]], 1)]
    return pd.DataFrame(lists, columns=[*PAIR, "rank"])


def search_als(data: Path, grid: list[dict[str, Any]]) -> dict[str, Any]:
    """The lowest rank within 1% of the best nDCG. ALS, unlike sparkcf, is tuned on the test rows."""
    spark, (seen, test), figures = session.start("search ALS"), judged(data), []
    for params in grid:
        figures.append(ndcg(unseen_lists(fit(spark.read.parquet(str(table(data, "train"))), **params), seen), test))
        print(f"ALS {params}: nDCG@10 {figures[-1]:.4f}", flush=True)
    spark.stop()
    return min((each for each, figure in zip(grid, figures) if figure >= 0.99 * max(figures)), key=lambda p: p["rank"])


def main(data: Path, als: dict[str, Any] | None, models: list[str], memory: str) -> None:
    usual = {"reg": 0.05, "iterations": 15, "blocks": 2}
    als = als or search_als(data, [{"rank": r, "alpha": a, **usual} for r in (32, 64, 128) for a in (10, 40)])
    flags = [part for name in ("users", "items") if table(data, name) for part in (f"--{name}", table(data, name))]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name in models:
            model, lists = Path(folder, name), Path(folder, f"{name}-lists")
            jobs: list[list[Any]] = [
                ["jobs/train.py", name, "--events", table(data, "train"), *flags, "--output", model],
                ["jobs/score.py", "--model", model, "--output", lists],
            ]
            if name == "als":
                jobs = [["train", table(data, "train"), model, json.dumps(als)], ["recommend", model, lists]]
                jobs = [["benchmarks/als_job.py", *job] for job in jobs]
            train, score = (submit(*job, memory=memory) for job in jobs)
            row = {"model": name, "train s": train.seconds, "top 10 s": score.seconds, "driver GB": train.driver_gb}
            rows.append(row | ({} if name == "als" else {"nDCG@10": ndcg(pd.read_parquet(lists), judged(data)[1])}))
            print(rows[-1], flush=True)
    results = pd.DataFrame(rows).set_index("model")
    if "als" in models:
        total = results["train s"] + results["top 10 s"]
        results["both, against ALS"] = total / total["als"]
    print(f"\nALS with {json.dumps(als)}", results.round(4).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve(), help="a folder with train and test tables")
    parser.add_argument("--als", type=json.loads, help="rank, reg, alpha, iterations and blocks, to skip the search")
    parser.add_argument("--models", nargs="+", default=["als", "spectral", "lcrbm"])
    parser.add_argument("--memory", default="4g", help="of the JVM, for both")
    main(**vars(parser.parse_args()))
