"""Training a model from tables, and publishing it to a model folder."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from pyspark.sql import DataFrame

from sparkcf.data.columns import ColumnNames
from sparkcf.data.dataset import Dataset
from sparkcf.data.description import describe
from sparkcf.data.inputs import Inputs
from sparkcf.data.options import Table, TableOptions
from sparkcf.engine import session
from sparkcf.engine.failures import step
from sparkcf.engine.sharing import Shared
from sparkcf.engine.spark_shards import SparkShards
from sparkcf.model import Model
from sparkcf.models.fitting import fit_model
from sparkcf.models.groundwork import Groundwork
from sparkcf.models.registry import entry
from sparkcf.settings import Settings, as_plain, build
from sparkcf.store import user_rows
from sparkcf.store import warm_start as warm_starts
from sparkcf.store.folder import ModelFolder
from sparkcf.store.version import Contents

log = logging.getLogger(__name__)


def train(
    name: str,
    ratings: DataFrame,
    users: DataFrame | None = None,
    items: DataFrame | None = None,
    *,
    user_kernel: DataFrame | None = None,
    item_kernel: DataFrame | None = None,
    user_col: str | None = None,
    item_col: str | None = None,
    rating_col: str | None = None,
    time_col: str | None = None,
    tables: Mapping[str, Mapping[str, Any]] | None = None,
    warm_start: str | None = None,
    **settings: Any,
) -> Model:
    """Train the model called `name` in the ratings' own Spark session.

    `tables` holds what a config file's `[tables.ROLE]` would, such as `{"users": {"attributes": {"zip": "skip"}}}`.
    `warm_start` is a model folder whose served version to start from. Raises `InputError` for bad data or settings.
    """
    checked = build(entry(name).settings, settings)
    options = {role: TableOptions.build(role, values) for role, values in (tables or {}).items()}
    frames = {"users": users, "items": items, "user_kernel": user_kernel, "item_kernel": item_kernel}
    given = {
        role: replace(Table.of(frame, role), options=options.get(role, TableOptions()))
        for role, frame in {"ratings": ratings, **{role: f for role, f in frames.items() if f is not None}}.items()
    }
    inputs = Inputs(**given, names=ColumnNames(user_col, item_col, rating_col, time_col))
    session.prepare(inputs.spark)
    folder = ModelFolder(inputs.spark, str(warm_start)) if warm_start else None
    with trained(name, inputs, checked, folder) as contents:
        return Model(contents)


@contextmanager
def opened(inputs: Inputs, settings: Settings) -> Iterator[Dataset]:
    with step(inputs.spark, "read and check the data"), inputs.dataset(settings) as dataset:
        log.info(describe(inputs, dataset.summary))
        yield dataset


@contextmanager
def trained(name: str, inputs: Inputs, settings: Settings, warm_from: ModelFolder | None = None) -> Iterator[Contents]:
    """Inside the block the data is still cached, so the users' rows are quick to write."""
    warm = None
    if warm_from:
        settings, warm = warm_starts.warm_start(name, settings, warm_from)
    with opened(inputs, settings) as dataset:
        yield fit_contents(name, inputs, dataset, settings, warm)


def fit_contents(
    name: str,
    inputs: Inputs,
    dataset: Dataset,
    settings: Settings,
    warm: dict[str, Any] | None = None,
    ground: Groundwork | None = None,
) -> Contents:
    began = time.monotonic()
    with step(inputs.spark, f"train {name}"):
        fitted = fit_model(name, dataset, settings, warm, ground)
    fit, schema = fitted.fit, inputs.ratings.frame.schema
    manifest = {
        "model": name,
        "trained": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "seed": settings.seed,
        "settings": as_plain(settings),
        "columns": {
            meaning: {"name": column, "type": schema[column].dataType.simpleString()}
            for meaning, column in inputs.found_names.named().items()
        },
        "data": dataset.summary,
        "validation_rmse": fit.validation_rmse,
        "baseline_rmse": fitted.baseline_rmse,
        "seconds": round(time.monotonic() - began, 2),
        **fit.findings,
        "history": fit.history,
    }
    assert isinstance(dataset.shards, SparkShards)
    shared = Shared(inputs.spark, fitted.scorer)
    users = dataset.shards.table(lambda shard: user_rows.rows_of_shard(shard, shared.value), user_rows.SCHEMA)
    return Contents(manifest, fitted.scorer, users, fit.warm)
