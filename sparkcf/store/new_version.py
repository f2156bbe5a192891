"""A version that has just been trained, and is not yet in a folder."""

import time
from dataclasses import asdict
from datetime import datetime, timezone
from typing import Any, cast

from pyspark.sql import SparkSession

from sparkcf.backends.failures import step
from sparkcf.core.goal import Goal
from sparkcf.core.metrics import NDCG, RMSE
from sparkcf.core.setting_groups import Settings
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.fingerprint import digest
from sparkcf.dataset.summary import DataSummary
from sparkcf.models.lineage import WarmStart
from sparkcf.models.statistics.fitting import Statistics
from sparkcf.ranking.training.choice import served_figures
from sparkcf.store.formats import user_rows
from sparkcf.store.manifest import ColumnType, Manifest
from sparkcf.store.version import ModelVersion
from sparkcf.training.steps import fit_pipeline


def fit_version(
    name: str,
    spark: SparkSession,
    dataset: Dataset,
    settings: Settings[Any],
    warm: WarmStart | None = None,
    statistics: Statistics | None = None,
) -> ModelVersion:
    began = time.monotonic()
    with step(spark, f"train {name}"):
        result = fit_pipeline(name, dataset, settings, warm, statistics)
    fit, metric = result.fit, dataset.task.metric
    manifest = Manifest(
        model=name,
        task=dataset.task.name,
        trained=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        seed=settings.data.seed,
        settings=settings.plain(),
        columns={meaning: ColumnType(name=column, type=kind) for meaning, (column, kind) in dataset.columns.items()},
        data=_with_weights(dataset.summary, result.pipeline.scorer.goal),
        data_digest=_digest_of(dataset),
        options=dataset.options,
        seconds=round(time.monotonic() - began, 2),
        warm_start=fit.resumed,
        history=fit.history,
        ranker=result.ranker,
        baskets=result.baskets,
        budgets=asdict(dataset.budgets),
    )
    figures: dict[str, float | None] = dict.fromkeys([RMSE.validation_key, RMSE.baseline_key])
    figures |= dict(zip((NDCG.validation_key, NDCG.baseline_key), served_figures(result.ranker)))
    figures |= {metric.validation_key: result.validation, metric.baseline_key: result.baseline}
    shared = dataset.shards.backend.share(result.pipeline.scorer)
    shards, compiles = dataset.with_states(fit.states).shards, dataset.compiles
    users = shards.to_table(lambda shard: user_rows.rows_of_shard(shard, shared.value, compiles), user_rows.SCHEMA)
    whole, item_rows = cast(Manifest, {**figures, **fit.findings, **manifest}), dataset.item_rows
    days = dataset.days
    return ModelVersion(
        whole, result.pipeline, users, lambda: days, fit.warm, lambda: item_rows if item_rows.size else None
    )


def _digest_of(dataset: Dataset) -> str:
    """From what the driver already holds, so that it costs no pass over the rows."""
    return digest(repr(dataset.summary), dataset.totals.sketch, dataset.items.ids, dataset.items.labels)[:32]


def _with_weights(summary: DataSummary, goal: Goal) -> DataSummary:
    events = summary["events"]
    return {**summary, "events": {**events, "weights": dict(zip(goal.kinds, goal.weights))}} if events else summary
