"""What a twentieth more products, which copy the attributes of others and have no history, do to the lists."""

import argparse
import io
import shutil
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd

from benchmarks.protocol import figures, to_find
from sparkcf.backends import session
from sparkcf.cli import main as sparkcf
from sparkcf.samples.shop import DAY, DAYS, START, Shop

Tables = dict[str, pd.DataFrame]
SHOPS = [
    *(f"retail-{size}" for size in (100, 300, 3000)),
    *(f"generated-{size}" for size in (100, 300, 3000, 100_000)),
]


def retail(data: Path, size: int) -> Tables:
    """Online Retail, cut to the products that sold in the most weeks."""
    tables = {name: pd.read_parquet(data / "online-retail" / f"{name}.parquet") for name in ("train", "test", "items")}
    weeks = (tables["train"]["timestamp"] // (7 * DAY)).groupby(tables["train"]["item_id"]).nunique()
    steady = weeks.nlargest(size).index
    return {name: table[table["item_id"].isin(steady)] for name, table in tables.items()}


def generated(size: int) -> Tables:
    shop = Shop(users=max(5000, size // 5), items=size, ratings_per_user=40)
    events = pd.concat(map(shop.event_table, range(shop.blocks)))
    is_test = events["timestamp"] > START + (DAYS - 28) * DAY
    tables = {"train": events[~is_test], "test": events[is_test], "items": shop.item_table()}
    return {name: table.astype({"item_id": str}) for name, table in tables.items()}


def run(*words: object) -> None:
    with redirect_stdout(io.StringIO()):
        if status := sparkcf(list(map(str, words))):
            raise SystemExit(status)


def measure(tables: Tables, model: str, seed: int, work: Path) -> dict[str, dict[str, float]]:
    launches = tables["items"].sample(frac=0.05, random_state=seed)
    launches["item_id"] = [f"LAUNCH-{number}-A" for number in range(len(launches))]
    for name, table in (tables | {"launches": launches, "wider": pd.concat([tables["items"], launches])}).items():
        table.to_parquet(work / name, index=False)

    def train(folder: str, items: str, *flags: str) -> None:
        tables = "--events", work / "train", "--items", work / items
        run("train", model, *tables, "--set", f"seed={seed}", "--output", work / folder, *flags)

    def judged(folder: str, *flags: object) -> dict[str, float]:
        run("recommend", "--model", work / folder, *flags, "--output", work / "lists", "--overwrite")
        lists = pd.read_parquet(work / "lists")
        is_launch = lists["item_id"].isin(launches["item_id"])
        ndcg = figures(lists, to_find(tables["train"], tables["test"]))["nDCG@10"]
        return {
            "nDCG@10": ndcg,
            "first places": is_launch[lists["rank"] == 1].mean(),
            "rows": is_launch.mean(),
            "launches shown": launches["item_id"].isin(lists["item_id"]).mean(),
        }

    train("plain", "items")
    train("cold", "wider")
    shutil.copytree(work / "plain", work / "warm")
    train("warm", "wider", "--warm-start")
    return {
        "none": judged("plain"),
        "at scoring": judged("plain", "--items", work / "launches"),
        "cold": judged("cold"),
        "warm": judged("warm"),
        "two reserved": judged("plain", "--items", work / "launches", "--reserve", "2:item_id like 'LAUNCH-%'"),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of data sets: see docs/results.md")
    parser.add_argument("--only", nargs="+", choices=SHOPS, default=SHOPS)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    session.start()
    for name in given.only:
        source, size = name.split("-")
        shop = retail(given.data, int(size)) if source == "retail" else generated(int(size))
        for model in ("lcrbm", "spectral"):
            with tempfile.TemporaryDirectory() as scratch:
                found = pd.DataFrame(measure(shop, model, given.seed, Path(scratch)))
            print(f"{name}, {model}", found.round(4), sep="\n", flush=True)
