"""The quality of the default lists on public logs, through the commands and from their parquet output."""

import argparse
import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import newest_manifest
from benchmarks.protocol import PAIR, figures, to_find
from sparkcf.backends import session
from sparkcf.cli import main as sparkcf
from sparkcf.samples.movielens import read_movielens
from sparkcf.samples.shop import DAY, DAYS, START, Shop

Tables = dict[str, pd.DataFrame]
# A name, the tables, and the model with its settings.
Case = tuple[str, Tables, str]


def cases(data: Path, name: str) -> Iterator[Case]:
    def split(folder: str, *more: str) -> Tables:
        return {each: pd.read_parquet(data / folder / f"{each}.parquet") for each in ("train", "test", *more)}

    def fifth(folder: str, columns: list[str]) -> Tables:
        tables = read_movielens(data / folder)
        rows = tables["ratings"][columns]
        held = np.random.default_rng(0).permutation(len(rows)) % 5 == 0
        return {"train": rows[~held], "test": rows[held], "users": tables["users"], "items": tables["items"]}

    if name == "100k":
        tables = read_movielens(data / "ml-100k")
        for fold in range(1, 6):
            rows = {part: tables[f"folds/u{fold}/{part}"][[*PAIR, "rating"]] for part in ("train", "test")}
            yield f"100k u{fold}", rows | {"users": tables["users"], "items": tables["items"]}, "spectral"
    elif name == "1m":
        yield name, fifth("ml-1m", [*PAIR, "rating"]), "spectral"
    elif name == "100k-events":
        yield from ((name, fifth("ml-100k", PAIR), model) for model in ("spectral", "lcrbm", "rbm"))
    elif name == "online-retail-earlier":
        rows = split("online-retail")["train"]
        fortnights = (rows["timestamp"].max() - rows["timestamp"]) // (14 * DAY)
        for back in range(6):
            tables = {"train": rows[fortnights > back], "test": rows[fortnights == back]}
            yield from ((f"{name} {back + 1}", tables, model) for model in ("lcrbm", "spectral"))
    elif name == "generated":
        shop = Shop(users=5000, items=2000, ratings_per_user=50)
        held = (events := shop.event_table(0))["timestamp"] > START + (DAYS - 14) * DAY
        tables = {"train": events[~held], "test": events[held & (events["event"] == "purchase")]}
        yield from ((f"{name} purchases", tables, model) for model in ("spectral", "spectral goal=purchase"))
    elif name == "groceries":
        tables = split(name, "items")
        promotions = pd.read_parquet(data / name / "promotions.parquet")
        yield from ((name, tables, f"{model} repeats=true") for model in ("lcrbm", "buy-again"))
        yield f"{name} with promotions", tables | {"features": promotions}, "lcrbm repeats=true"
    else:
        log = name.removesuffix("-published").removesuffix("-described")
        is_described = log in ("amazon-beauty", "brunch") or name.endswith("-described")
        tables = next_film(data) if log == "next-film" else split(log, *["items"] * is_described)
        if name.endswith("-published"):  # papers train without each user's last item but one
            train, late = without_last(tables["train"])
            tables |= {"train": train, "late": late}
        yield from ((name, tables, model) for model in MODELS[name])


# `spectral` stands for the lists without the RBM, and `rbm` for the RBM without its labels.
MODELS = {
    "next-film": [f"{model} holdout=last" for model in ("lcrbm", "spectral", "rbm")],
    "amazon-beauty": [f"{model} holdout=last" for model in ("lcrbm", "spectral", "rbm")],
    "online-retail": ["lcrbm", "spectral", "lcrbm repeats=true", "spectral repeats=true"],
    "online-retail-described": ["lcrbm", "spectral", "rbm"],
    "gowalla": ["spectral", "lcrbm"],
    "ml-1m-by-time": ["spectral"],
    "brunch": ["lcrbm"],
    "next-film-published": ["lcrbm holdout=last"],
    "amazon-beauty-published": ["lcrbm holdout=last"],
}


def without_last(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """And each user's last row."""
    is_last = rows["timestamp"] == rows.groupby("user_id")["timestamp"].transform("max")
    return rows[~is_last], rows[is_last]


def next_film(data: Path) -> Tables:
    rows = pd.concat([pd.read_parquet(data / "ml-1m-by-time" / f"{part}.parquet") for part in ("train", "test")])
    rows = rows.sort_values("timestamp", kind="stable", ignore_index=True)[PAIR]
    train, test = without_last(rows.assign(timestamp=rows.groupby("user_id").cumcount()))
    return {"train": train, "test": test, "items": read_movielens(data / "ml-1m")["items"][["item_id", "genres"]]}


def measure(name: str, tables: Tables, model: str, work: Path) -> pd.DataFrame:
    """Prints the figures, and returns the top 10."""
    flags = [part for setting in model.split()[1:] for part in ("--set", setting)]
    for role, table in tables.items():
        table.to_parquet(work / role, index=False)
        flag = ("ratings" if "rating" in table else "events") if role == "train" else role
        flags += [] if role in ("test", "late") else [f"--{flag}", str(work / role)]
    late = ["--events", str(work / "late")] * ("late" in tables)
    late += ["--features", str(work / "features")] * ("features" in tables)
    wanted = to_find(tables["train"], tables["test"], "repeats=true" in model)
    with redirect_stdout(io.StringIO()):
        sparkcf(["train", model.split()[0], *flags, "--output", str(work / "model")])
    for rank_by in ("relevance", "rating")[: 1 + (name == "100k-events" or "rbm" in model)]:
        with redirect_stdout(io.StringIO()):
            flags = ["--top-k", "20", "--rank-by", rank_by, *late, "--output", str(work / rank_by)]
            sparkcf(["recommend", "--model", str(work / "model"), *flags])
        found = figures(pd.read_parquet(work / rank_by), wanted, 20 if name == "gowalla" else 10)
        print(f"{name}, {model}, by {rank_by}:", {key: round(value, 4) for key, value in found.items()}, flush=True)
    ranker, seconds = (newest_manifest(work / "model")[key] for key in ("ranker", "seconds"))
    gains = ", ".join(f"{signal} {gain:.1%}" for signal, gain in ranker["gains"].items())
    print(f"  fitted in {seconds:.0f} s; serves {ranker['serves']}; the signals add: {gains}", flush=True)
    return pd.read_parquet(work / "relevance").query("rank <= 10")[PAIR]


if __name__ == "__main__":
    known = [*MODELS, "groceries", "online-retail-earlier", "100k", "1m", "100k-events", "generated"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of data sets: see docs/results.md")
    parser.add_argument("--only", nargs="+", choices=known, default=known)
    parser.add_argument("--model", help="in place of each one's own, with any settings: 'lcrbm shards=64'")
    parser.add_argument("--seeds", type=int, default=1, help="train with so many, and print how far their lists agree")
    given = parser.parse_args()
    session.start()
    chosen = {
        (title, given.model or model): tables for name in given.only for title, tables, model in cases(given.data, name)
    }
    for (title, model), tables in chosen.items():
        lists = []
        for seed in range(given.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                lists.append(measure(title, tables, f"{model} seed={seed}" if seed else model, Path(scratch)))
        if shared := [len(one.merge(other)) / len(one) for one, other in combinations(lists, 2)]:
            print(f"  two seeds share {np.mean(shared):.1%} of the top 10", flush=True)
