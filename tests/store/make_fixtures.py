"""Store a small model of each family in the current format, with its scores. Run once per format version."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from pyspark.ml import Pipeline

from sparkcf.backends import session
from sparkcf.cli import main
from sparkcf.ml import LCRBM
from sparkcf.store.stored_version import FORMAT_VERSION
from tests.support import log_flags, rating_table, read, sittings, table_flags, write_log, write_shop

FAMILIES = {
    "lcrbm": ["lcrbm", "--set", "hidden=4"],
    "lcrbm-item": ["lcrbm", "--side", "item", "--set", "hidden=4"],
    "spectral": ["spectral", "--set", "rank=3", "--set", "solver=factored", "--set", "lambda=2"],
    "spectral-exact": ["spectral", "--set", "attribute_kernel=gaussian", "--set", "landmarks=5", "--set", "loss=huber"],
    "blend": ["blend", "--set", "hidden=4", "--set", "rank=3", "--set", "solver=factored"],
    "lcmf": ["lcmf", "--set", "rank=3", "--set", "lambda=1"],
    "knn": ["knn"],
    "bias": ["bias"],
    "kernel": ["spectral", "--set", "lambda=2"],
    "logistic": [
        "spectral",
        "--set",
        "loss=logistic",
        "--set",
        "rank=3",
        "--set",
        "solver=factored",
        "--set",
        "lambda=0.5",
    ],
    "sparse-lcrbm": ["sparse-lcrbm", "--set", "hidden=4"],
    "knn-item": ["knn", "--side", "item"],
    "popularity": ["popularity"],
    "als": ["als", "--set", "rank=3", "--set", "lambda=0.1"],
}
# From format 2 on: models of a log, alone or beside ratings.
LOG_FAMILIES = {
    "events-lcrbm": ["lcrbm", "--set", "hidden=4", "--set", "row_width=4", "--set", "repeats=true"],
    "events-spectral": ["spectral", "--set", "rank=3", "--set", "goal=purchase", "--set", "validation=0"],
    "events-trending": ["trending"],
    "events-implicit-als": ["implicit-als", "--set", "rank=3", "--set", "lambda=0.1", "--set", "alpha=5"],
    "both-bias": ["bias"],
    "events-long-tail": ["spectral", "--set", "rank=3", "--set", "min_evidence=15", "--set", "validation=0"],
    "both-long-tail": ["lcrbm", "--set", "hidden=4", "--set", "min_evidence=25"],
    "events-buy-again": ["buy-again", "--set", "repeats=true"],
    "events-text": ["spectral", "--set", "rank=3", "--set", "items.attributes.title=text"],
}
FROM_FORMAT_3 = {
    "events-dislikes": ["spectral", "--set", "rank=3", "--set", "repeats=true", "--set", "kinds.purchase=-1"],
    "both-drift": ["spectral", "--set", "rank=2", "--set", "lambda=50", "--set", "validation=0.2"],
}

# Models that serve a reranker, learnt from all of LARGER_SHOP but its last rows. Format 2 has only the first.
LARGER_SHOP = Path(__file__).parent / "larger-shop"
RERANKED_FAMILIES = {
    "reranked-ratings": ["spectral", "--set", "rank=3", "--set", "solver=factored"],
    "reranked-events-lcrbm": ["lcrbm", "--set", "hidden=8", "--set", "row_width=16"],
    "reranked-events-spectral": ["spectral", "--set", "rank=3"],
}


def late_rows(fixtures):
    """With these, scoring reads every part of a model."""
    return [part for name in ("ratings", "users", "items") for part in (f"--{name}", fixtures / f"new-{name}.csv")]


def scores(run, fixtures, family, output):
    run("recommend", "--model", fixtures / family, *late_rows(fixtures), "--top-k", 3, "--output", output)
    return read(output)


def predictions(run, fixtures, family, output):
    run(
        "predict",
        "--model",
        fixtures / family,
        *late_rows(fixtures),
        "--pairs",
        fixtures / "pairs.csv",
        "--output",
        output,
    )
    return read(output).astype({"user_id": int, "item_id": int}).sort_values(["user_id", "item_id"], ignore_index=True)


def train(run, fixtures, family, model, *flags):
    tables = [] if "--ratings" in flags else ["--ratings", fixtures / "shop/ratings"]
    tables += table_flags(fixtures / "shop")[2:]
    run("train", *FAMILIES[family], *tables, "--set", "exposure_rank=4", "--output", model, *flags)


def run(*arguments):
    main(list(map(str, arguments)))


def write_log_models(target, work, families=LOG_FAMILIES | FROM_FORMAT_3):
    log = write_log(work, users=160, items=131, per_user=25)
    for name in ("events", "items"):  # item 100 arrives after training
        pd.read_parquet(log / name).query("item_id != 100").to_parquet(log / name, index=False)
    sittings()[0].query("user_id < 40").to_parquet(log / "sittings", index=False)
    items = pd.read_parquet(log / "items")
    genres = items["genres"].str.split("|")
    items.assign(genres=genres.str.join(", "), title="a tale of " + genres.str.join(" and ")).to_parquet(log / "titled")
    late = pd.read_csv(target / "new-ratings.csv").iloc[:, :2].assign(event="purchase")
    late.to_csv(target / "new-events.csv", index=False)
    for family, flags in families.items():
        ratings = log / "sittings" if family == "both-drift" else target / "shop/ratings"
        beside = ["--ratings", ratings] if family.startswith("both") else []
        tables = [*log_flags(log)[:-1], log / ("titled" if family == "events-text" else "items")]
        run("train", *flags, *tables, *beside, "--set", "exposure_rank=4", "--output", target / family)
        late_flags = ["--events", target / "new-events.csv", *late_rows(target)[2:]]
        run("recommend", "--model", target / family, *late_flags, "--top-k", 2, "--output", work / family)
        read(work / family).to_csv(target / f"{family}.csv", index=False, float_format="%.6g")


def reranked_rows(family):
    """The role of its table of interactions, and all of that table's rows."""
    role = family.split("-")[1]
    return role, pd.read_parquet(LARGER_SHOP / role)


def train_reranked(run, family, rows, model, *flags):
    tables = [f"--{reranked_rows(family)[0]}", rows, "--items", LARGER_SHOP / "items"]
    run("train", *RERANKED_FAMILIES[family], *tables, "--set", "exposure_rank=8", "--output", model, *flags)


def write_reranked_models(target, work):
    for family in RERANKED_FAMILIES:
        reranked_rows(family)[1][:-100].to_parquet(work / f"{family}-rows", index=False)
        train_reranked(run, family, work / f"{family}-rows", target / family)
        run("recommend", "--model", target / family, "--top-k", 1, "--output", work / family)
        read(work / family).to_csv(target / f"{family}.csv", index=False, float_format="%.6g")


def write(target, work):
    def record(name, table):
        table.to_csv(target / f"{name}.csv", index=False, float_format="%.6g")

    spark, shop = session.start(), write_shop(target / "shop", users=24, items=16, per_user=12)
    for name in ("new-ratings", "new-users", "new-items", "pairs"):
        shutil.copy(target.parent / "format-1" / f"{name}.csv", target)
    ratings, roots = pd.read_parquet(shop / "ratings"), np.random.default_rng(0).random((24, 3))
    ratings.assign(rating=np.where(ratings["rating"] > 3, 5.0, 1.0), time=range(len(ratings))).to_parquet(work / "two")
    rating_table(roots @ roots.T).to_parquet(work / "kernel")
    own_tables = {
        "logistic": ["--ratings", work / "two"],
        "kernel": ["--user-kernel", work / "kernel", "--item-kernel", work / "kernel"],
    }
    predicted = []
    for family in FAMILIES:
        train(run, target, family, target / family, *own_tables.get(family, []))
        record(family, scores(run, target, family, work / f"{family}-lists"))
        predicted.append(predictions(run, target, family, work / f"{family}-pairs").assign(family=family))
    record("predictions", pd.concat(predicted))

    rbm = LCRBM(userCol="user_id", itemCol="item_id", predictionCol="stars", hidden=4, settings={"exposure_rank": 4})
    pipeline = Pipeline(stages=[rbm]).fit(spark.createDataFrame(ratings))
    pipeline.save(str(target / "pipeline"))
    pairs = spark.createDataFrame(pd.read_csv(target / "pairs.csv"))
    record("pipeline", pipeline.transform(pairs).toPandas().sort_values(["user_id", "item_id"]))


if __name__ == "__main__":
    folder = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    (folder / "shop").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        write(folder, Path(scratch))
        write_log_models(folder, Path(scratch))
        write_reranked_models(folder, Path(scratch))
    for marker in [*folder.rglob(".*.crc"), *folder.rglob("_SUCCESS")]:
        marker.unlink()
