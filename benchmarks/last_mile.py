"""Caps, reasons, audiences, vectors, text, value and the report on public data, from the commands' output."""

import argparse
import io
import json
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import sparkcf
from benchmarks.processes import newest_manifest
from benchmarks.protocol import PAIR, figures, to_find
from sparkcf.backends import session
from sparkcf.cli import main
from sparkcf.samples.movielens import read_movielens


class Checks:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work = data, work
        self.retail = {
            name: pd.read_parquet(data / f"online-retail/{name}.parquet") for name in ("train", "test", "items")
        }
        self.movies = read_movielens(data / "ml-100k")
        self.ratings = self.movies["folds/u1/train"][[*PAIR, "rating"]]

    def run(self, *words: object, **tables: pd.DataFrame) -> Path:
        folder, flags = Path(tempfile.mkdtemp(dir=self.work)), list(map(str, words))
        for name, table in tables.items():
            table.to_parquet(folder / name, index=False)
            flags += [f"--{name.replace('_', '-')}", str(folder / name)]
        with redirect_stdout(io.StringIO()):
            main([*flags, "--output", str(folder / "output")])
        return folder / "output"

    def lists(self, model: Path, *words: object, **tables: pd.DataFrame) -> pd.DataFrame:
        return pd.read_parquet(self.run("recommend", "--model", model, *words, **tables)).sort_values(
            ["user_id", "rank"]
        )

    @cached_property
    def model(self) -> Path:
        return self.run(
            "train", "spectral", ratings=self.ratings, users=self.movies["users"], items=self.movies["items"]
        )

    def caps(self) -> str:
        genres, order = self.movies["items"].set_index("item_id")["genres"], self.lists(self.model, "--top-k", 2000)
        findings = []
        for most in (3, 1):
            capped = self.lists(self.model, "--cap", f"genres={most}")
            expected = order.groupby("user_id")["item_id"].agg(_greedy, genres.to_dict(), most)
            found, deep = capped.groupby("user_id")["item_id"].agg(list), capped[PAIR].merge(order).query("rank > 200")
            findings.append(
                f"genres={most}: {(found.map(len) == 10).sum()} of {len(expected)} are full and "
                f"{(found == expected).sum()} equal the greedy pass; {deep['user_id'].nunique()} pass the candidates"
            )
        return "; ".join(findings)

    def reasons(self) -> str:
        """Each sampled row's user arrives three times: whole, without the named item, and without a random other."""
        lists, rng = self.lists(self.model, "--explain"), np.random.default_rng(0)
        named = lists.dropna(subset="because").astype({"because": int})
        rated = named.merge(self.ratings.rename(columns={"item_id": "because"}))["rating"]
        sample, histories, late, had = named.sample(1000, random_state=0), self.ratings.groupby("user_id"), [], []
        for number, (user, because) in enumerate(zip(sample["user_id"], sample["because"])):
            history = histories.get_group(user)
            for kind, gone in enumerate([None, because, rng.choice(history.query(f"item_id != {because}")["item_id"])]):
                had.append(history.assign(user_id=10_000 + 3 * number + kind))
                late.append(had[-1][had[-1]["item_id"] != gone])
        wanted = pd.DataFrame({"user_id": 10_000 + np.arange(3000), "item_id": sample["item_id"].repeat(3).to_numpy()})
        findings = [
            f"{len(rated) / len(lists):.1%} of the rows name an item of the history, rated {rated.min():g} or more"
        ]
        for how, rules in (("may be listed", {}), ("is denied", {"deny": pd.concat(had)[PAIR]})):
            order = self.lists(self.model, "--top-k", 200, ratings=pd.concat(late), for_users=wanted, **rules)
            whole, without_named, without_other = (
                wanted.merge(order, "left")["rank"].fillna(201).values.reshape(-1, 3).T
            )
            findings.append(
                f"if what is removed {how}, the row falls further in {np.mean(without_named > without_other):.1%} and "
                f"as far in {np.mean(without_named == without_other):.1%}, by {np.mean(without_named - whole):.1f} "
                f"places against {np.mean(without_other - whole):.1f}"
            )
        return "; ".join(findings)

    def vectors(self) -> str:
        folder = self.run("export", "--model", self.model)
        users, items = (
            pd.read_parquet(folder / f"{side}s").set_index(f"{side}_id")["vector"] for side in ("user", "item")
        )
        scores = np.stack(users) @ np.stack(items).T

        def cells(pairs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
            return users.index.get_indexer(pairs["user_id"]), items.index.get_indexer(pairs["item_id"])

        scores[cells(self.ratings)] = -np.inf
        places = np.argsort(np.argsort(-scores))[cells(self.lists(self.model))]
        shares = ", ".join(f"{np.mean(places < top):.1%} in the top {top}" for top in (10, 30, 100))
        return f"{len(items.iloc[0])} numbers each; of the default top 10, {shares}"

    def audiences(self) -> str:
        train, products = self.retail["train"], self.retail["train"][["item_id"]].drop_duplicates()
        folder = self.run(
            "audience", "--model", self.run("train", "spectral", events=train), "--top-k", 40, for_items=products
        )
        wanted, had = to_find(train, self.retail["test"]), train[PAIR].drop_duplicates()
        found, findings = len(pd.read_parquet(folder).merge(wanted)), []
        for measure, rows in (("products", had), ("purchases", train)):
            active = rows["user_id"].value_counts()[:400].reset_index()[["user_id"]].merge(products, "cross")
            active = (
                active.merge(had, "left", indicator=True).query("_merge == 'left_only'").groupby("item_id").head(40)
            )
            findings.append(
                f"{(plain := len(active[PAIR].merge(wanted)))} for the most {measure} ({found / plain - 1:+.1%})"
            )
        return f"{found} of the test's buyers, against {' and '.join(findings)}"

    def text(self) -> str:
        (train, test, items), findings = self.retail.values(), []
        hidden = items[np.random.default_rng(0).permutation(len(items)) % 5 == 0][["item_id"]]
        known = train[~train["item_id"].isin(hidden["item_id"])]
        described = {"in training": items, "at scoring": items[~items["item_id"].isin(hidden["item_id"])]}
        for when, table in described.items():
            model = self.run("train", "spectral", events=known, items=table)
            lists, gain = (
                self.lists(model, allow=hidden, items=items),
                newest_manifest(model)["ranker"]["gains"]["text"],
            )
            recalls = (
                figures(lists, to_find(known, rows.merge(hidden)))["recall@10"]
                for rows in (pd.concat([train, test]), test)
            )
            findings.append("described {}: recall@10 {:.3f} of the year, {:.3f} of the test".format(when, *recalls))
            findings.append(f"text adds {gain:.1%}")
        return "; ".join(findings)

    def value(self) -> str:
        train, test = (pd.read_parquet(self.data / f"groceries/{name}.parquet") for name in ("train", "test"))
        orders = pd.read_parquet(self.data / "online-retail/raw.parquet").dropna(subset="user_id").query("quantity > 0")
        orders = (
            orders[[*PAIR, "timestamp"]].astype({"user_id": int}).assign(spend=orders["quantity"] * orders["price"])
        )
        is_past = orders["timestamp"] <= self.retail["train"]["timestamp"].max()
        logs = {"groceries": (train, test, True), "online-retail": (orders[is_past], orders[~is_past], False)}
        return "; ".join(
            f"{name}, seed {seed}: {self._gain_in_spend(*log, seed)}" for name, log in logs.items() for seed in range(3)
        )

    def _gain_in_spend(self, train: pd.DataFrame, test: pd.DataFrame, repeats: bool, seed: int) -> str:
        settings = ["--value-col", "spend", "--seed", seed, "--set", f"repeats={str(repeats).lower()}"]
        model = self.run("train", "lcrbm", *settings, events=train)
        spend = test.groupby(PAIR, as_index=False)["spend"].sum()
        plain = self.lists(model).merge(spend)["spend"]
        by_value = self.lists(model, "--rank-by", "value").merge(spend)["spend"]
        return (
            f"power {newest_manifest(model)['value']['power']}, spend {plain.sum():,.0f} to {by_value.sum():,.0f} "
            f"({by_value.sum() / plain.sum() - 1:+.1%}), hits {len(plain):,} to {len(by_value):,}"
        )

    def report(self) -> str:
        train, spark = self.retail["train"], session.start()
        folder = self.run(
            "compare",
            "--models",
            "spectral",
            "--set",
            "implicit-als.alpha=10",
            "--set",
            "implicit-als.lambda=0.1",
            events=train,
            items=self.retail["items"],
        )
        results = {each["model"]: each for each in json.loads((folder / "results.json").read_text())}
        events, items = (spark.read.parquet(str(folder.with_name(name))) for name in ("events", "items"))
        table = sparkcf.compare("spectral,trending", events=events, items=items, no_baselines=True).set_index("model")
        is_past, findings = train["timestamp"] <= results["spectral"]["split"]["cut"], []
        for name in table.index:
            lists = self.lists(self.run("train", name, events=train[is_past], items=self.retail["items"]))
            ours = figures(lists, to_find(train[is_past], train[~is_past]))["nDCG@10"]
            findings.append(
                f"{name}: report {results[name]['ndcg_at_10']:.4f}, "
                f"Python {table['ndcg_at_10'][name]:.4f}, parquet {ours:.4f}"
            )
        return "; ".join(findings)


def _greedy(items: pd.Series, genres: dict[int, list[str]], most: int) -> list[int]:
    chosen, counts = list[int](), Counter[str]()
    for item in items:
        if len(chosen) < 10 and all(counts[genre] < most for genre in genres[item]):
            chosen.append(item)
            counts.update(genres[item])
    return chosen


if __name__ == "__main__":
    names = ["caps", "reasons", "vectors", "audiences", "text", "value", "report"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds ml-100k, online-retail and groceries: see docs/results.md")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    given = parser.parse_args()
    session.start()
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(given.data, Path(scratch))
        for name in given.only:
            print(f"{name}: {getattr(checks, name)()}", flush=True)
