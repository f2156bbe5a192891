"""`als`: Spark's own, given our ids. The one model whose training needs Spark itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkcf.arrays import Ints
from sparkcf.data.dataset import Dataset
from sparkcf.data.users import UserShard
from sparkcf.engine.batches import row_numbers
from sparkcf.engine.progress import Progress
from sparkcf.engine.spark_shards import SparkShards
from sparkcf.errors import InputError
from sparkcf.models.baselines.factors import FactorPredictor
from sparkcf.models.baselines.plain import NEVER
from sparkcf.models.groundwork import Groundwork, holds_out_much
from sparkcf.models.predictor import Fit
from sparkcf.models.validation import validate
from sparkcf.settings import Settings, setting

_RIDGES = (0.22, 0.15, 0.1, 0.07, 0.05, 0.03)


@dataclass(frozen=True)
class AlsSettings(Settings):
    epochs: int = setting(15, "ALS's maxIter. More needs a checkpoint folder.", low=1, high=25)
    rank: int = setting(20, "Factors.", low=1, high=500)
    lambda_: float | None = setting(None, "ALS's regParam. Auto: searched on validation.", float, low=1e-9)


def fit_als(dataset: Dataset, ground: Groundwork, settings: AlsSettings, _: Any) -> Fit:
    ridges = [settings.lambda_] if settings.lambda_ else [each * ground.noise / 0.9 for each in _RIDGES]
    progress = Progress("ALS search", len(ridges))
    trials: list[tuple[Any, float, FactorPredictor]] = []
    for ridge in ridges if dataset.totals.held_out else ridges[len(ridges) // 2 :][:1]:
        predictor = _fit_once(dataset, settings, ridge, everything=False)
        trials.append((validate(dataset, predictor), ridge, predictor))
        progress.epoch(validation_rmse=trials[-1][0], ridge=ridge)
        if len(trials) > 1 and not (trials[-1][0] or 0) < (trials[-2][0] or 0):
            break
    error, ridge, checked = min(trials, key=lambda trial: trial[0] or 0)
    final = _fit_once(dataset, settings, ridge, everything=True) if holds_out_much(dataset) else checked
    progress.finish()
    return Fit(final, checked, error, findings={"lambda": ridge})


def _fit_once(dataset: Dataset, settings: AlsSettings, ridge: float, everything: bool) -> FactorPredictor:
    """ALS ends by solving for the users, so their factors follow from the items' and need no storing."""
    from pyspark.ml.recommendation import ALS  # slow to import

    shards = dataset.shards
    if not isinstance(shards, SparkShards):
        raise InputError("als cannot run inside a tuning task. It searches its own lambda: just train it.")
    sizes = shards.total(_size)
    firsts = np.cumsum([0] + [sizes[index] for index in range(shards.count)])
    ratings = shards.table(partial(_rows, firsts, everything), "user int, item int, rating float")
    blocks = {"numUserBlocks": shards.count, "numItemBlocks": shards.count}
    als = ALS(rank=settings.rank, regParam=ridge, maxIter=settings.epochs, seed=settings.seed, **blocks)  # type: ignore[arg-type]
    try:
        # ALS peeks at the first row, and a Python worker that is cut short prints a stack trace.
        ratings.cache().count()
        model = als.setFinalStorageLevel("NONE").fit(ratings)
    finally:
        ratings.unpersist()
    items = np.zeros((len(dataset.items) + 1, settings.rank + 1), np.float32)
    for index, factors in model.itemFactors.collect():
        items[index, :-1] = factors
    return FactorPredictor(0.0, 1.0, items, np.r_[np.full(settings.rank, 1e-9), NEVER], ridge)


def _size(shard: UserShard) -> dict[int, int]:
    return {shard.index: len(shard.users)}


def _rows(firsts: Ints, everything: bool, shard: UserShard) -> Iterator[pa.RecordBatch]:
    ratings = shard.visible(everything).ratings
    users = (row_numbers(ratings.indptr) + firsts[shard.index]).astype(np.int32)
    yield pa.record_batch([users, ratings.indices, ratings.data], ["user", "item", "rating"])
