"""Training a model from tables, and publishing it to a model folder."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any, cast

from pyspark.sql import DataFrame

from sparkcf.core.goal import Goal
from sparkcf.core.metrics import NDCG, RMSE
from sparkcf.core.setting_groups import DataSettings, Settings
from sparkcf.data.columns import ColumnNames
from sparkcf.data.dataset import Dataset
from sparkcf.data.description import describe, in_brief
from sparkcf.data.inputs import Inputs
from sparkcf.data.options import Table, TableOptions
from sparkcf.data.summary import DataSummary
from sparkcf.engine import session
from sparkcf.engine.failures import step
from sparkcf.model import Model
from sparkcf.models.lineage import WarmStart
from sparkcf.models.registry import entry, fit_function
from sparkcf.models.statistics import AnyStatistics
from sparkcf.ranking.choice import served_figures
from sparkcf.ranking.fitting import fit_recommender
from sparkcf.store import user_rows
from sparkcf.store import warm_start as warm_starts
from sparkcf.store.folder import ModelFolder
from sparkcf.store.manifest import ColumnType, Manifest
from sparkcf.store.version import ModelVersion

log = logging.getLogger(__name__)


def train(
    name: str,
    ratings: DataFrame | None = None,
    users: DataFrame | None = None,
    items: DataFrame | None = None,
    *,
    events: DataFrame | None = None,
    user_kernel: DataFrame | None = None,
    item_kernel: DataFrame | None = None,
    user_col: str | None = None,
    item_col: str | None = None,
    rating_col: str | None = None,
    time_col: str | None = None,
    event_col: str | None = None,
    amount_col: str | None = None,
    label_col: str | None = None,
    tables: Mapping[str, Mapping[str, Any]] | None = None,
    warm_start: str | None = None,
    **settings: Any,
) -> Model:
    """Train the model called `name` on ratings, events or both, in their own Spark session.

    `tables` holds what a config file's `[tables.ROLE]` would, such as `{"users": {"attributes": {"zip": "skip"}}}`.
    `warm_start` is a model folder whose served version to start from. Raises `InputError` for bad data or settings.
    """
    grouped = Settings.of(entry(name).settings, settings)
    frames = {"ratings": ratings, "events": events, "users": users, "items": items}
    names = ColumnNames(user_col, item_col, rating_col, time_col, event_col, amount_col, label_col)
    inputs = inputs_of(frames | {"user_kernel": user_kernel, "item_kernel": item_kernel}, names, tables)
    fit_function(name, inputs.task)
    folder = ModelFolder(inputs.spark, str(warm_start)) if warm_start else None
    with trained(name, inputs, grouped, folder) as version:
        return Model(version)


def inputs_of(
    frames: Mapping[str, DataFrame | None], names: ColumnNames, tables: Mapping[str, Mapping[str, Any]] | None
) -> Inputs:
    options = {role: TableOptions.build(role, values) for role, values in (tables or {}).items()}
    given = {
        role: replace(Table.of(frame, role), options=options.get(role, TableOptions()))
        for role, frame in frames.items()
        if frame is not None
    }
    for table in given.values():
        session.prepare(table.frame.sparkSession)
    return Inputs.of(given, names)


@contextmanager
def opened(inputs: Inputs, settings: DataSettings, in_full: bool = False) -> Iterator[Dataset]:
    with step(inputs.spark, "read and check the data"), inputs.dataset(settings) as dataset:
        log.info((describe if in_full or log.isEnabledFor(logging.DEBUG) else in_brief)(inputs, dataset.summary))
        yield dataset


@contextmanager
def trained(
    name: str, inputs: Inputs, settings: Settings[Any], warm_from: ModelFolder | None = None
) -> Iterator[ModelVersion]:
    """Inside the block the data is still cached, so the users' rows are quick to write."""
    warm = None
    if warm_from:
        settings, warm = warm_starts.warm_start(name, settings, warm_from)
    with opened(inputs, settings.data) as dataset:
        yield fit_version(name, inputs, dataset, settings, warm)


def fit_version(
    name: str,
    inputs: Inputs,
    dataset: Dataset,
    settings: Settings[Any],
    warm: WarmStart | None = None,
    statistics: AnyStatistics | None = None,
) -> ModelVersion:
    began = time.monotonic()
    with step(inputs.spark, f"train {name}"):
        result = fit_recommender(name, dataset, settings, warm, statistics)
    fit, metric = result.fit, dataset.task.metric
    manifest = Manifest(
        model=name,
        task=dataset.task.name,
        trained=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        seed=settings.data.seed,
        settings=settings.plain(),
        columns={meaning: ColumnType(name=column, type=kind) for meaning, (column, kind) in inputs.columns().items()},
        data=_with_weights(dataset.summary, result.recommender.scorer.goal),
        options=inputs.remembered_options(),
        seconds=round(time.monotonic() - began, 2),
        warm_start=fit.resumed,
        history=fit.history,
        ranker=result.ranker,
    )
    figures: dict[str, float | None] = dict.fromkeys([RMSE.validation_key, RMSE.baseline_key])
    figures |= dict(zip((NDCG.validation_key, NDCG.baseline_key), served_figures(result.ranker)))
    figures |= {metric.validation_key: result.validation, metric.baseline_key: result.baseline}
    shared = dataset.shards.runner.share(result.recommender.scorer)
    shards = dataset.with_states(fit.states).shards
    users = shards.to_table(lambda shard: user_rows.rows_of_shard(shard, shared.value), user_rows.SCHEMA)
    whole, item_rows = cast(Manifest, {**figures, **fit.findings, **manifest}), dataset.item_rows
    days = dataset.days
    return ModelVersion(
        whole, result.recommender, users, lambda: days, result.warm, lambda: item_rows if item_rows.size else None
    )


def _with_weights(summary: DataSummary, goal: Goal) -> DataSummary:
    events = summary["events"]
    return {**summary, "events": {**events, "weights": dict(zip(goal.kinds, goal.weights))}} if events else summary
