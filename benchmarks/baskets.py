"""Bought together, the cart and alternatives, with default settings and through the command line.

python -m benchmarks.baskets DATA [--model "lcrbm --seed 1"] [--only online-retail groceries alternatives]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from benchmarks.protocol import figures

DAY = 86_400
TEST_DAYS = 14
# An attribute of Beauty that fewer items share is a brand or a narrow category.
NARROW_SHARE = 0.05


def sparkcf(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "sparkcf", *map(str, words)], check=True)


class Formula(NamedTuple):
    """The settings of pages by P(j | i) - P(j), from counts in which a basket weighs 1 over its size."""

    half_life: float  # in days
    shrinkage: float  # the weight of baskets at which an item's own say as much as its type's
    types: pd.Series | None = None  # by item; without them, counts are shrunk towards P(j)


def online_retail(data: Path, model: str, folder: Path) -> None:
    log = pd.read_parquet(data / "online-retail/raw.parquet").query("quantity > 0")
    is_test = log["timestamp"] > log["timestamp"].max() - TEST_DAYS * DAY
    baskets(log[~is_test], log[is_test], data / "online-retail/items.parquet", Formula(30, 1), model, folder)


def groceries(data: Path, model: str, folder: Path) -> None:
    log, test, items = (pd.read_parquet(data / f"groceries/{name}.parquet") for name in ("train", "test", "items"))
    types = items.set_index("item_id")["product_type"]
    pages = baskets(log, test, data / "groceries/items.parquet", Formula(60, 10, types), model, folder)
    names = items["product_category"] + "/" + items["product_type"]
    names = names.set_axis(items["item_id"])
    by_sales = log["item_id"].value_counts().index
    spaghetti = by_sales[types.reindex(by_sales) == "SPAGHETTI DRY"]
    for item in [spaghetti[0], spaghetti[-1], *by_sales[50 * np.arange(1, 19) ** 2]]:
        listed = pages.loc[pages["item_id"] == item].sort_values("rank")["similar_item"]
        print(f"{item} {names.get(item)}: {'; '.join(names.reindex(listed).fillna('?'))}")


def baskets(
    log: pd.DataFrame, test: pd.DataFrame, items: Path, formula: Formula, model: str, folder: Path
) -> pd.DataFrame:
    """Prints the figures of the pages and the carts, and returns the pages.

    The test's baskets of 2 to 50 items are shuffled. The first item, or the first half, is the query.
    """
    test = test.drop_duplicates(["basket_id", "item_id"]).sample(frac=1, random_state=0)
    by_basket = test.groupby("basket_id")["item_id"]
    test = test.assign(size=by_basket.transform("size"), place=by_basket.cumcount()).query("2 <= size <= 50")
    log.to_parquet(folder / "log")
    sparkcf("train", *model.split(), "--events", folder / "log", "--items", items, "--output", folder / "model")
    scoring = ["--model", folder / "model", "--overwrite"]

    sparkcf("similar", *scoring, "--relation", "together", "--output", folder / "together")
    pages = pd.read_parquet(folder / "together")
    for name, each in ((model, pages), ("the formula", _by_formula(log, test["item_id"].unique(), formula))):
        print(f"bought together, by {name}: {_of_one_shuffle(each, test)}")
        print(f"    over every shuffle: {_of_every_shuffle(each, test)}", flush=True)

    in_cart = test["place"] < test["size"] / 2
    wanted = _by_basket(test[~in_cart])
    plain = figures(_by_basket(_by_cosine(log, test[in_cart]), "rank"), wanted)["nDCG@10"]
    for name, columns in (("the cart", []), ("the cart, with its user", ["user_id"])):
        test.loc[in_cart, ["basket_id", "item_id", *columns]].to_parquet(folder / "carts")
        sparkcf("recommend", *scoring, "--for-baskets", folder / "carts", "--output", folder / "added")
        found = figures(_by_basket(pd.read_parquet(folder / "added"), "rank"), wanted)["nDCG@10"]
        print(f"{name}: nDCG@10 {found:.4f}; by the cosine of co-occurrence {plain:.4f}", flush=True)
    return pages


def _of_one_shuffle(pages: pd.DataFrame, test: pd.DataFrame) -> str:
    """The lead is the nDCG of the first items' pages, less its mean when those pages are dealt out at random."""
    firsts = test.loc[test["place"] == 0, ["basket_id", "item_id"]]
    wanted = _by_basket(test[test["place"] > 0])

    def ndcg(items: np.ndarray) -> float:
        lists = firsts.assign(item_id=items).merge(pages)
        return figures(_by_basket(lists.assign(item_id=lists["similar_item"]), "rank"), wanted)["nDCG@10"]

    rng = np.random.default_rng(0)
    own = ndcg(firsts["item_id"].to_numpy())
    of_others = np.mean([ndcg(rng.permutation(firsts["item_id"].to_numpy())) for _ in range(5)])
    commonest = firsts.merge(pages)["similar_item"].value_counts().max() / len(firsts)
    return f"lead {own - of_others:.4f}, nDCG@10 {own:.4f}, the commonest item on {commonest:.1%} of the pages"


def _of_every_shuffle(pages: pd.DataFrame, test: pd.DataFrame) -> str:
    """One shuffle moves the figures by about 0.005, so here every item of a basket is its query in turn."""
    ideal = np.cumsum(1 / np.log2(np.arange(10) + 2))[np.minimum(test["size"] - 1, 10) - 1]
    share = 1 / test["size"] / test["basket_id"].nunique()
    lists = test[["basket_id", "item_id"]].assign(share=share).merge(pages)
    lists["exposure"] = lists["share"] / np.log2(lists["rank"] + 1)
    wanted = pd.DataFrame({"basket_id": test["basket_id"], "similar_item": test["item_id"], "gain": 1 / ideal})
    hits = lists.merge(wanted)
    own = hits["exposure"] @ hits["gain"]
    mean_gains = (wanted["gain"] * share * (test["size"] - 1)).groupby(wanted["similar_item"]).sum()
    of_others = (lists["exposure"] * lists["similar_item"].map(mean_gains)).sum()
    return f"lead {own - of_others:.4f}, nDCG@10 {own:.4f}"


def _by_formula(log: pd.DataFrame, pages: np.ndarray, formula: Formula) -> pd.DataFrame:
    """An item's type is a row of the types' own table, in which each type's share goes to its items by popularity."""
    items = pd.Index(pd.unique(np.r_[pages, log["item_id"].unique()]))
    numbers, _ = pd.factorize(log["basket_id"])
    cells = numbers, items.get_indexer(log["item_id"])
    contents = sp.csr_matrix((np.ones(len(log)), cells), (numbers.max() + 1, len(items))).minimum(1)
    ages = (log["timestamp"].max() - log["timestamp"].groupby(numbers).max().to_numpy()) / DAY
    sizes = contents.getnnz(1)
    weighted = sp.diags((sizes > 1) * 0.5 ** (ages / formula.half_life) / sizes) @ contents
    totals = np.asarray(weighted.sum(0)).ravel()
    counts = (contents.T @ weighted - sp.diags(totals)).tocsr()
    usual = np.asarray(counts.sum(0)).ravel() / totals.sum()

    types = np.zeros(len(items), int) if formula.types is None else pd.factorize(formula.types.reindex(items))[0] + 1
    members = sp.csr_matrix((np.ones(len(items)), (types, np.arange(len(items)))))
    lifts = (members @ counts @ members.T).toarray() / (np.outer(members @ totals, members @ usual) + 1e-12)
    best: list[int] = []
    for page in range(len(pages)):
        prior = lifts[types[page], types] * usual
        leads = (counts[page].toarray()[0] + formula.shrinkage * prior) / (totals[page] + formula.shrinkage) - usual
        leads[page] = -np.inf
        top = np.argpartition(-leads, 10)[:10]
        best.extend(top[np.argsort(-leads[top])])
    ranks = np.tile(range(1, 11), len(pages))
    return pd.DataFrame({"item_id": np.repeat(pages, 10), "similar_item": items[best], "rank": ranks})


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
    links = (past.T @ past).tocsr()
    best = np.array([np.argsort(1e9 * row.toarray()[0] - (row @ links).toarray()[0])[:10] for row in given])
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
    sparkcf("train", *model.split(), *tables, "--output", folder / "beauty")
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
    cases = {"online-retail": online_retail, "groceries": groceries, "alternatives": alternatives}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="lcrbm")
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    given = parser.parse_args()
    for name in given.only:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            cases[name](given.data, given.model, Path(folder))


if __name__ == "__main__":
    main()
