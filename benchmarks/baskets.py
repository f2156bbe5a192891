"""Bought together, the cart and alternatives, with default settings and through the command line.

python -m benchmarks.baskets DATA [--model lcrbm] [--only baskets alternatives]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from benchmarks.protocol import figures

TEST_DAYS = 14
# An attribute of Beauty that fewer items share is a brand or a narrow category.
NARROW_SHARE = 0.05


def sparkcf(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "sparkcf", *map(str, words)], check=True)


def baskets(data: Path, model: str, folder: Path) -> None:
    """The last days' baskets of 2 to 50 items are shuffled. The first item, or the first half, is the query."""
    log = pd.read_parquet(data / "online-retail/raw.parquet").query("quantity > 0")
    is_test = log["timestamp"] > log["timestamp"].max() - TEST_DAYS * 86_400
    log[~is_test].to_parquet(folder / "log")
    test = log[is_test].drop_duplicates(["basket_id", "item_id"]).sample(frac=1, random_state=0)
    test = test.assign(
        size=test.groupby("basket_id")["item_id"].transform("size"), place=test.groupby("basket_id").cumcount()
    )
    test = test.query("2 <= size <= 50")
    tables = ["--events", folder / "log", "--items", data / "online-retail/items.parquet"]
    sparkcf("train", model, *tables, "--output", folder / "model")
    scoring, firsts, in_cart = ["--model", folder / "model"], test["place"] == 0, test["place"] < test["size"] / 2
    sparkcf("similar", *scoring, "--relation", "together", "--output", folder / "together")
    together = (
        test[firsts].merge(pd.read_parquet(folder / "together")).assign(item_id=lambda rows: rows["similar_item"])
    )
    cases = {"bought together": (together, firsts)}
    for name, columns in (("the cart", []), ("the cart, with its user", ["user_id"])):
        test.loc[in_cart, ["basket_id", "item_id", *columns]].to_parquet(folder / "carts")
        sparkcf("recommend", *scoring, "--for-baskets", folder / "carts", "--output", folder / "added", "--overwrite")
        cases[name] = pd.read_parquet(folder / "added"), in_cart
    for name, (lists, given) in cases.items():
        found, plain = (
            figures(_by_basket(each, "rank"), _by_basket(test[~given]))["nDCG@10"]
            for each in (lists, _by_cosine(log[~is_test], test[given]))
        )
        print(f"{name}: nDCG@10 {found:.4f}; by the cosine of co-occurrence {plain:.4f}", flush=True)
    # One shuffle moves the first figure by about 0.005, so here every item of a basket is its query in turn.
    firsts = test.assign(query=np.arange(len(test)))[["basket_id", "item_id", "query", "size"]]
    lists = firsts.merge(pd.read_parquet(folder / "together")).merge(
        test[["basket_id", "item_id"]], left_on=["basket_id", "similar_item"], right_on=["basket_id", "item_id"]
    )
    ideal = np.cumsum(1 / np.log2(np.arange(10) + 2))[np.minimum(lists["size"] - 1, 10) - 1]
    mean = (1 / np.log2(lists["rank"] + 1) / ideal / lists["size"]).sum() / test["basket_id"].nunique()
    print(f"bought together, over every shuffle: nDCG@10 {mean:.4f}", flush=True)


def _by_basket(rows: pd.DataFrame, *more: str) -> pd.DataFrame:
    return rows[["basket_id", "item_id", *more]].rename(columns={"basket_id": "user_id"})


def _by_cosine(log: pd.DataFrame, queries: pd.DataFrame) -> pd.DataFrame:
    items = pd.Index(pd.concat([log["item_id"], queries["item_id"]]).unique())

    def matrix(rows: pd.DataFrame) -> tuple[sp.csr_matrix, pd.Index]:
        numbers, ids = pd.factorize(rows["basket_id"])
        cells = numbers, items.get_indexer(rows["item_id"])
        return sp.csr_matrix((np.ones(len(rows)), cells), (len(ids), len(items))).minimum(1), ids

    past, (given, ids) = matrix(log)[0], matrix(queries)
    past = past @ sp.diags(np.maximum(past.getnnz(0), 1) ** -0.5)
    best = np.argsort(1e9 * given.toarray() - (given @ past.T @ past).toarray(), 1)[:, :10]
    return pd.DataFrame(
        {"basket_id": ids.repeat(10), "item_id": items[best.ravel()], "rank": np.tile(range(1, 11), len(ids))}
    )


def alternatives(data: Path, model: str, folder: Path) -> None:
    """A fifth of the items is left out of training, and given when scoring."""
    items, events = (pd.read_parquet(data / f"amazon-beauty/{name}.parquet") for name in ("items", "train"))
    is_new = np.random.default_rng(0).random(len(items)) < 0.2
    items[~is_new].to_parquet(folder / "old", index=False)
    items[is_new].to_parquet(folder / "new", index=False)
    events[events["item_id"].isin(items["item_id"][~is_new])].to_parquet(folder / "events")
    tables = ["--events", folder / "events", "--items", folder / "old", "--set", "holdout=last"]
    sparkcf("train", model, *tables, "--output", folder / "beauty")
    sparkcf("similar", "--model", folder / "beauty", "--items", folder / "new", "--output", folder / "alike")
    lists, values = pd.read_parquet(folder / "alike"), items.set_index("item_id")["attributes"].str.split("|").explode()
    of_new = lists["item_id"].isin(items["item_id"][is_new])
    print(
        f"{(lists[of_new].groupby('item_id').size() == 10).sum():,} of {is_new.sum():,} new items have ten alternatives"
    )
    for most in (NARROW_SHARE, NARROW_SHARE / 5):
        narrow = values[values.map(values.value_counts()) < most * len(items)].groupby(level=0).agg(set).to_dict()
        shares = np.array(
            [bool(narrow.get(a, set()) & narrow.get(b, set())) for a, b in zip(lists["item_id"], lists["similar_item"])]
        )
        print(
            f"a value of under {most:.0%} of the items: {shares.mean():.1%} share one; new: {shares[of_new].mean():.1%}"
        )


def main() -> None:
    cases = {"baskets": baskets, "alternatives": alternatives}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="lcrbm")
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in given.only:
            cases[name](given.data, given.model, Path(folder))


if __name__ == "__main__":
    main()
