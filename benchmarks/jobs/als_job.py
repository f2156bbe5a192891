"""The peer: Spark's ALS, as its users would write it.

spark-submit als_job.py train RATINGS MODEL PARAMS_AS_JSON | recommend MODEL OUTPUT [USERS] | judge MODEL TEST
    | search RATINGS TEST GRID_AS_JSON
"""

import json
import sys
import time
from typing import Any

from pyspark.ml.recommendation import ALS, ALSModel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.classic.launch import launch


def fit(
    ratings: DataFrame, rank: int, reg: float, iterations: int, blocks: int, alpha: float | None = None
) -> ALSModel:
    """With `alpha` the rows are events, and each pair's count is its strength."""
    als = ALS(userCol="user_id", itemCol="item_id", rank=rank, regParam=reg, maxIter=iterations, seed=0)
    if alpha is not None:
        als.setImplicitPrefs(True).setAlpha(alpha)
        ratings = ratings.groupBy("user_id", "item_id").agg(F.count("*").alias("rating"))
    return als.setNumBlocks(blocks).fit(ratings)


def rmse(model: ALSModel, test: DataFrame) -> float:
    """ALS's predictions are clipped to the scale, and its NaNs replaced by the mean, which both help it."""
    low, mean, high = test.agg(F.min("rating"), F.mean("rating"), F.max("rating")).collect()[0]
    predicted = F.greatest(F.least(F.nanvl("prediction", F.lit(mean)), F.lit(high)), F.lit(low))
    return model.transform(test).agg(F.sqrt(F.mean((predicted - F.col("rating")) ** 2))).collect()[0][0]


def search(ratings: DataFrame, test: DataFrame, grid: list[dict[str, Any]]) -> None:
    for params in grid:
        began = time.monotonic()
        model = fit(ratings, **params)
        seconds = time.monotonic() - began
        print(json.dumps({"params": params, "rmse": rmse(model, test), "seconds": seconds}), flush=True)


def main(action: str, source: str, target: str, detail: str = "") -> None:
    spark = launch("ALS", verbose=False, catalog=False)  # with every setting of the JVM and Spark that sparkcf has
    if action == "train":
        fit(spark.read.parquet(source), **json.loads(detail)).write().overwrite().save(target)
    elif action == "recommend":
        model = ALSModel.load(source)
        lists = (
            model.recommendForUserSubset(spark.read.parquet(detail), 10) if detail else model.recommendForAllUsers(10)
        )
        lists.write.mode("overwrite").parquet(target)
    elif action == "judge":
        print("RMSE", rmse(ALSModel.load(source), spark.read.parquet(target)))
    else:
        search(spark.read.parquet(source), spark.read.parquet(target), json.loads(detail))
    spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
