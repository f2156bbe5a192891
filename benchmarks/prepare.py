"""Write a benchmark data set: FOLDER/{train,test,users,items}."""

import argparse
from pathlib import Path

import numpy as np
from pyspark.sql import functions as F

from sparkcf.data.generated import World
from sparkcf.data.generated_log import DAY, DAYS, SCHEMA, START, Shop
from sparkcf.data.movielens import read_movielens
from sparkcf.engine import session


def movielens(download: Path, folder: Path) -> None:
    tables = read_movielens(download)
    ratings = tables.pop("ratings").drop(columns="timestamp")
    held = np.random.default_rng(0).permutation(len(ratings)) % 5 == 0
    for name, table in {**tables, "train": ratings[~held], "test": ratings[held]}.items():
        (folder / name).mkdir(parents=True)
        table.to_parquet(folder / name / "part-0.parquet", index=False)


def generated(millions: float, items: int, folder: Path) -> None:
    """That many million training ratings, 100 per user, and 2% more to test on."""
    spark = session.start("generate ratings")
    tables = World(users=int(millions * 10_000), items=items, ratings_per_user=112).on_spark(spark)
    ratings = tables.pop("ratings")
    held = F.pmod(F.xxhash64("user_id", "item_id"), F.lit(50)) == 0
    for name, table in {**tables, "train": ratings.where(~held), "test": ratings.where(held)}.items():
        table.write.parquet(str(folder / name))
    print(f"{spark.read.parquet(str(folder / 'train')).count():,} training ratings in {folder}")


def generated_log(millions: float, items: int, folder: Path) -> None:
    """About that many million training events, 50 per user. The last week is the test."""
    spark, shop = session.start("generate events"), Shop(users=int(millions * 20_000), items=items, ratings_per_user=51)
    tables, events = shop.on_spark(spark), shop.generated(spark, "event_table", SCHEMA)
    held = F.col("timestamp") > START + (DAYS - 7) * DAY
    del tables["ratings"]
    for name, table in {**tables, "train": events.where(~held), "test": events.where(held)}.items():
        table.write.parquet(str(folder / name))
    print(f"{spark.read.parquet(str(folder / 'train')).count():,} training events in {folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--movielens", type=Path, help="an unpacked download, to be split 80:20")
    source.add_argument("--millions", type=float, help="generate this many million ratings")
    source.add_argument("--million-events", type=float, help="generate a log of this many million events")
    parser.add_argument("--items", type=int, default=20_000)
    given = parser.parse_args()
    if given.movielens:
        movielens(given.movielens, given.folder)
    elif given.million_events:
        generated_log(given.million_events, given.items, given.folder)
    else:
        generated(given.millions, given.items, given.folder)
