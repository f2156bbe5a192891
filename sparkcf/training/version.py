"""A version that has just been trained, and is not yet in a folder."""

import time
from dataclasses import asdict
from typing import Any, cast

from pyspark.sql import DataFrame, SparkSession

from sparkcf.backends.failures import step
from sparkcf.core.goal import Goal
from sparkcf.core.metrics import NDCG, RMSE, Metric
from sparkcf.core.setting_groups import Settings
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.fingerprint import digest
from sparkcf.dataset.summary import DataSummary
from sparkcf.models.lineage import WarmStart
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.fitting import Statistics
from sparkcf.ranking.training.choice import RankerFindings, served_figures
from sparkcf.store.formats.user_rows import SCHEMA, rows_of_shard
from sparkcf.store.manifest import ColumnType, Manifest, time_trained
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
    """Trains the named model, and returns it with its manifest and its users' rows."""
    began = time.monotonic()
    with step(spark, f"train {name}"):
        result = fit_pipeline(name, dataset, settings, warm, statistics)
    fit = result.fit
    manifest = Manifest(
        model=name,
        task=dataset.task.name,
        trained=time_trained(),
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
    if by_value := result.pipeline.by_value:
        manifest["value"] = by_value.trade_off._asdict()
    figures = _validation_figures(dataset.task.metric, result.validation, result.baseline, result.ranker)
    days = dataset.days
    item_rows = dataset.item_rows
    return ModelVersion(
        manifest=cast(Manifest, {**figures, **fit.findings, **manifest}),
        pipeline=result.pipeline,
        users=_user_table(dataset.with_states(fit.states), result.pipeline.scorer),
        days=lambda: days,
        warm=fit.warm,
        read_item_rows=(lambda: item_rows) if item_rows.size else None,
    )


def _validation_figures(
    metric: Metric, validation: float | None, baseline: float | None, ranker: RankerFindings | None
) -> dict[str, float | None]:
    """Returns the manifest's entries for both metrics. Those of the task's own metric are the ones given."""
    figures: dict[str, float | None] = {RMSE.validation_key: None, RMSE.baseline_key: None}
    figures[NDCG.validation_key], figures[NDCG.baseline_key] = served_figures(ranker)
    figures[metric.validation_key] = validation
    figures[metric.baseline_key] = baseline
    return figures


def _user_table(dataset: Dataset, scorer: Scorer) -> DataFrame:
    """Returns the row to store for each user, as a lazy table."""
    shared = dataset.shards.backend.share(scorer)
    compiles = dataset.compiles  # the tasks cannot take the dataset itself along
    return dataset.shards.to_table(lambda shard: rows_of_shard(shard, shared.value, compiles), SCHEMA)


def _digest_of(dataset: Dataset) -> str:
    """Returns a digest of what the driver already holds, so that it costs no pass over the rows."""
    return digest(repr(dataset.summary), dataset.totals.sketch, dataset.items.ids, dataset.items.labels)[:32]


def _with_weights(summary: DataSummary, goal: Goal) -> DataSummary:
    """Returns the summary with the weight that training gave each kind of event."""
    events = summary["events"]
    if not events:
        return summary
    weights = dict(zip(goal.kinds, goal.weights))
    return {**summary, "events": {**events, "weights": weights}}
