"""The quality of the default lists on public logs, through the commands and from their parquet output."""

import argparse
import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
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
        yield from ((name, fifth("ml-100k", PAIR), model) for model in ("spectral", "lcrbm"))
    elif name == "generated":
        shop = Shop(users=5000, items=2000, ratings_per_user=50)
        held = (events := shop.event_table(0))["timestamp"] > START + (DAYS - 14) * DAY
        tables = {"train": events[~held], "test": events[held & (events["event"] == "purchase")]}
        yield from ((f"{name} purchases", tables, model) for model in ("spectral", "spectral goal=purchase"))
    else:
        yield from ((name, split(name, *["items"] * (name == "amazon-beauty")), model) for model in SPLIT_ALREADY[name])


SPLIT_ALREADY = {
    "gowalla": ["spectral"],
    "amazon-beauty": ["spectral holdout=last"],
    "online-retail": ["spectral", "lcrbm", "spectral repeats=true", "lcrbm repeats=true"],
    "ml-1m-by-time": ["spectral"],
}


def measure(name: str, tables: Tables, model: str, work: Path) -> None:
    flags = [part for setting in model.split()[1:] for part in ("--set", setting)]
    for role, table in tables.items():
        table.to_parquet(work / role, index=False)
        flag = ("ratings" if "rating" in table else "events") if role == "train" else role
        flags += [] if role == "test" else [f"--{flag}", str(work / role)]
    wanted = to_find(tables["train"], tables["test"], "repeats=true" in model)
    with redirect_stdout(io.StringIO()):
        sparkcf(["train", model.split()[0], *flags, "--output", str(work / "model")])
    for rank_by in ("relevance", "rating")[: 1 + (name == "100k-events")]:
        with redirect_stdout(io.StringIO()):
            flags = ["--top-k", "20", "--rank-by", rank_by, "--output", str(work / rank_by)]
            sparkcf(["recommend", "--model", str(work / "model"), *flags])
        found = figures(pd.read_parquet(work / rank_by), wanted, 20 if name == "gowalla" else 10)
        print(f"{name}, {model}, by {rank_by}:", {key: round(value, 4) for key, value in found.items()}, flush=True)
    ranker = newest_manifest(work / "model")["ranker"]
    print(f"  serves {ranker['serves']}; the model adds {ranker['gains']['model']:.1%}", flush=True)


if __name__ == "__main__":
    known = [*SPLIT_ALREADY, "100k", "1m", "100k-events", "generated"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of data sets: see docs/results.md")
    parser.add_argument("--only", nargs="+", choices=known, default=known)
    given = parser.parse_args()
    session.start()
    for case in (case for name in given.only for case in cases(given.data, name)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(*case, Path(scratch))
