"""Write a benchmark data set: FOLDER/{train,test,users,items}."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import functions as F

from sparkcf.backends import session
from sparkcf.samples.movielens import read_movielens
from sparkcf.samples.ratings import World
from sparkcf.samples.shop import DAY, DAYS, SCHEMA, START, Shop


def movielens(download: Path, folder: Path) -> None:
    tables = read_movielens(download)
    ratings = tables.pop("ratings").drop(columns="timestamp")
    held = np.random.default_rng(0).permutation(len(ratings)) % 5 == 0
    for name, table in {**tables, "train": ratings[~held], "test": ratings[held]}.items():
        (folder / name).mkdir(parents=True)
        table.to_parquet(folder / name / "part-0.parquet", index=False)


def generated(millions: float, folder: Path, users: int | None, **world: Any) -> None:
    """About that many million training ratings, by default 100 per user, and 2% more to test on."""
    spark = session.start("generate ratings")
    users = users or int(millions * 10_000)
    tables = World(users, ratings_per_user=1.12e6 * millions / users, **world).on_spark(spark)
    ratings = tables.pop("ratings").cache()
    held = F.pmod(F.xxhash64("user_id", "item_id"), F.lit(50)) == 0
    for name, table in {**tables, "train": ratings.where(~held), "test": ratings.where(held)}.items():
        table.write.parquet(str(folder / name))
    print(f"{spark.read.parquet(str(folder / 'train')).count():,} training ratings in {folder}")


def generated_log(millions: float, folder: Path, users: int | None, **world: Any) -> None:
    """About that many million training events, by default 50 per user. The last week is the test."""
    users = users or int(millions * 20_000)
    spark, shop = session.start("generate events"), Shop(users, ratings_per_user=1.02e6 * millions / users, **world)
    tables, events = shop.on_spark(spark), shop.generated(spark, "event_table", SCHEMA).cache()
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
    parser.add_argument("--users", type=int)
    parser.add_argument("--long-tailed", action="store_true", help="most items have a row or two")
    given = parser.parse_args()
    world = {"users": given.users, "items": given.items, "long_tailed": given.long_tailed}
    if given.movielens:
        movielens(given.movielens, given.folder)
    elif given.million_events:
        generated_log(given.million_events, given.folder, **world)
    else:
        generated(given.millions, given.folder, **world)
