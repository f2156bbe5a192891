"""Judging lists on an event log, and finding the setting at which Spark's implicit ALS makes its best."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.recommendation import ALSModel

from benchmarks import protocol
from benchmarks.jobs.als_job import fit
from benchmarks.processes import table
from benchmarks.protocol import PAIR, to_find
from sparkcf.backends import session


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


def ndcg_of_als(data: Path, model: Path) -> float:
    spark, (seen, wanted) = session.start("judge ALS"), judged(data)
    lists = unseen_lists(ALSModel.load(str(model)), seen)
    spark.stop()
    return ndcg(lists, wanted)


def search_implicit_als(data: Path) -> dict[str, Any]:
    """The lowest rank within 1% of the best nDCG. ALS, unlike sparkcf, is tuned on the test rows."""
    grid: list[dict[str, Any]] = [
        {"rank": r, "alpha": a, "reg": 0.05, "iterations": 15, "blocks": 2} for r in (32, 64, 128) for a in (10, 40)
    ]
    spark, (seen, test), figures = session.start("search ALS"), judged(data), []
    for params in grid:
        figures.append(ndcg(unseen_lists(fit(spark.read.parquet(str(table(data, "train"))), **params), seen), test))
        print(f"ALS {params}: nDCG@10 {figures[-1]:.4f}", flush=True)
    spark.stop()
    return min((each for each, figure in zip(grid, figures) if figure >= 0.99 * max(figures)), key=lambda p: p["rank"])
