"""`als`: Spark's own, given our ids. The one model whose training needs Spark itself."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.core.progress import Progress
from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.settings import setting
from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.baselines.factors import FactorPredictor
from sparkcf.models.baselines.plain import NEVER
from sparkcf.models.ladders import RANKS
from sparkcf.models.predictor import Fit
from sparkcf.models.statistics.fitting import RatingStatistics
from sparkcf.models.stopping import EarlyStopping
from sparkcf.models.validation import validate

_RIDGES = (0.22, 0.15, 0.1, 0.07, 0.05, 0.03)


@dataclass(frozen=True)
class AlsSettings(ModelSettings):
    epochs: int = setting(15, "ALS's maxIter. More needs a checkpoint folder.", low=1, high=25)
    rank: int = setting(20, "Factors.", low=1, high=500, search=RANKS)
    lambda_: float | None = setting(None, "ALS's regParam. Auto: searched on validation.", float, low=1e-9)


AlsFindings = TypedDict("AlsFindings", {"lambda": float})


def fit_als(dataset: Dataset, statistics: RatingStatistics, settings: AlsSettings, _: None) -> Fit[None]:
    ridges = [settings.lambda_] if settings.lambda_ else [each * statistics.biases.noise / 0.9 for each in _RIDGES]
    progress = Progress("ALS search", len(ridges), dataset.task.metric)
    stopping = EarlyStopping[FactorPredictor](dataset.task.metric, patience=1)
    for trial, ridge in enumerate(ridges if dataset.totals.held_out else ridges[len(ridges) // 2 :][:1]):
        predictor = _fit_once(dataset, settings, ridge, everything=False)
        error = validate(dataset, predictor)
        progress.epoch(error, ridge=ridge)
        stopping.offer(predictor, error, trial)
        if stopping.should_stop or error is None:
            break
    validated = stopping.kept.state
    ridge = stopping.kept.state.ridge_per_rating
    final = _fit_once(dataset, settings, ridge, everything=True) if dataset.holds_out_much else validated
    progress.finish()
    return Fit(final, validated, stopping.kept.validation, findings=AlsFindings({"lambda": ridge}))


def _fit_once(dataset: Dataset, settings: AlsSettings, ridge: float, everything: bool) -> FactorPredictor:
    items = np.pad(item_factors(dataset, settings, everything, regParam=ridge), ((0, 0), (0, 1)))
    return FactorPredictor(0.0, 1.0, items, np.r_[np.full(settings.rank, 1e-9), NEVER], ridge)


def item_factors(dataset: Dataset, settings: AlsSettings, everything: bool, **params: Any) -> Floats:
    """Returns the items' factors. ALS ends by solving for the users, so theirs follow and need no storing."""
    from pyspark.errors import PySparkException
    from pyspark.ml.recommendation import ALS  # slow to import

    shards = dataset.shards
    sizes = shards.aggregate(_size)
    firsts = np.cumsum([0] + [sizes[index] for index in range(shards.count)])
    ratings = shards.to_table(partial(_rows, firsts, everything), "user int, item int, rating float")
    params |= {"numUserBlocks": shards.count, "numItemBlocks": shards.count}
    als = ALS(rank=settings.rank, maxIter=settings.epochs, seed=settings.seed, **params)
    try:
        # ALS peeks at the first row, and a Python worker that is cut short prints a stack trace.
        with suppress(PySparkException):  # serverless refuses to cache
            ratings.cache().count()
        model = als.setFinalStorageLevel("NONE").fit(ratings)
    except Exception as error:
        if "StackOverflowError" not in str(error):
            raise
        raise InputError(
            f"{settings.epochs} epochs of Spark's ALS overflowed the JVM's stack. Lower epochs, or give spark-submit "
            "--driver-java-options -Xss16m and --conf spark.executor.extraJavaOptions=-Xss16m."
        ) from None
    finally:
        with suppress(PySparkException):
            ratings.unpersist()
    items = np.zeros((len(dataset.items), settings.rank), np.float32)
    for index, factors in model.itemFactors.collect():
        items[index] = factors
    return items


def _size(shard: UserShard) -> dict[int, int]:
    return {shard.index: len(shard.users)}


def _rows(firsts: Ints, everything: bool, shard: UserShard) -> Iterator[pa.RecordBatch]:
    ratings = shard.visible(everything).ratings
    users = (row_numbers(ratings.indptr) + firsts[shard.index]).astype(np.int32)
    yield pa.record_batch([users, ratings.indices, np.nan_to_num(ratings.data, nan=1)], ["user", "item", "rating"])
