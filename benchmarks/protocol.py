"""Judging lists from their parquet output: over the users with a history and something to find, with binary gains."""

import numpy as np
import pandas as pd

PAIR = ["user_id", "item_id"]


def to_find(train: pd.DataFrame, test: pd.DataFrame, repeats: bool = False) -> pd.DataFrame:
    """Of ratings, those of 4 or more. Seen items are left out, unless `repeats`."""
    test = test[test["rating"] >= 4] if "rating" in test else test
    test = test.loc[test["user_id"].isin(train["user_id"]), PAIR].drop_duplicates()
    if repeats:
        return test
    test = test.merge(train[PAIR].drop_duplicates(), how="left", indicator=True)
    return test.loc[test["_merge"] == "left_only", PAIR]


def figures(lists: pd.DataFrame, wanted: pd.DataFrame, k: int = 10) -> dict[str, float]:
    counts, found = wanted.groupby("user_id").size(), lists[lists["rank"] <= k].merge(wanted)
    hits, discounts = np.zeros((len(counts), k)), 1 / np.log2(np.arange(k) + 2)
    hits[counts.index.get_indexer(found["user_id"]), found["rank"] - 1] = 1
    ndcg = hits @ discounts / np.cumsum(discounts)[np.minimum(counts, k) - 1]
    return {f"nDCG@{k}": float(ndcg.mean()), f"recall@{k}": float((hits.sum(1) / counts).mean()), "hits": len(found)}
