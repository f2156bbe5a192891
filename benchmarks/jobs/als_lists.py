"""Judging lists on an event log, and finding the setting at which Spark's implicit ALS makes its best."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pyspark.ml.recommendation import ALSModel

from benchmarks import protocol
from benchmarks.jobs.als_job import fit
from benchmarks.processes import table
from benchmarks.protocol import PAIR, to_find
from sparkcf.backends import session
from sparkcf.core.numerics.batches import chunks
from sparkcf.ranking.top_k import best_per_row, leading_cells

_USERS_PER_BLOCK = 64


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
    item_factors = np.stack(items).astype(np.float32)
    user_numbers, user_ids = pd.factorize(seen["user_id"])
    user_factors = np.stack(users[user_ids]).astype(np.float32)
    cells = user_numbers, items.index.get_indexer(seen["item_id"])
    was_seen = sp.csr_matrix((np.ones(len(seen), bool), cells), (len(user_ids), len(items)))
    lists = []
    for part in chunks(len(user_ids), _USERS_PER_BLOCK):
        scores = user_factors[part] @ item_factors.T
        scores[was_seen[part].nonzero()] = -np.inf
        rows, columns = leading_cells(scores, 10)
        best = best_per_row(rows, columns, scores[rows, columns], 10)
        ids = {"user_id": user_ids[part][best.rows], "item_id": items.index[best.items]}
        lists.append(pd.DataFrame({**ids, "rank": best.ranks}))
    return pd.concat(lists)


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
