"""`sparkcf.compare` and `sparkcf.tune`, which return pandas tables for a notebook to show."""

import logging
from collections.abc import Iterable
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame

from sparkcf.core.metrics import NDCG
from sparkcf.core.setting_groups import Settings
from sparkcf.data.columns import USUAL_NAMES, ColumnNames
from sparkcf.data.inputs import Inputs
from sparkcf.engine.failures import step
from sparkcf.errors import InputError
from sparkcf.evaluation import splits
from sparkcf.models.registry import MAIN_MODELS, entry, fit_function
from sparkcf.training import inputs_of, opened
from sparkcf.workflows import compare as comparing
from sparkcf.workflows import tune as tuning
from sparkcf.workflows.verdict import best_lists_first, verdict

log = logging.getLogger(__name__)

_OF_LISTS, _OF_RATINGS = ("precision_at_10", "recall_at_10", "map_at_10", "coverage"), ("rmse", "mae")


def compare(
    models: str | Iterable[str] = MAIN_MODELS,
    ratings: DataFrame | None = None,
    users: DataFrame | None = None,
    items: DataFrame | None = None,
    *,
    events: DataFrame | None = None,
    split: str | None = None,
    test_share: float = 0.2,
    folds: int = 5,
    no_baselines: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """A row per model, the best lists first. `attrs` has the `verdict` in words, and the `split`.

    It takes the other keywords of `sparkcf.train`. `als={"rank": 40}` gives a setting to one model.
    """
    if hasattr(models, "sparkSession"):
        raise InputError(
            'compare takes the models\' names first: compare(["spectral"], ratings), or compare(events=log).'
        )
    inputs, settings = _inputs(settings, ratings=ratings, users=users, items=items, events=events)
    task, shared = inputs.task, comparing.shared_settings(settings)
    labels = comparing.labels_of(models, task) + ([] if no_baselines else comparing.baselines(inputs, shared))
    candidates = comparing.candidates_for(labels, settings)
    with step(inputs.spark, f"compare models on the {task.name}"):
        parts = splits.split(inputs, split, test_share, folds, shared.data.seed)
        results = comparing.compare(task, candidates, parts, shared).results
    rows = [_row(each) for each in best_lists_first([each for each in results if "failed" not in each])]
    table = pd.DataFrame(rows + [each for each in results if "failed" in each])
    table.attrs = {"verdict": verdict(task.metric, results), "split": parts.record()}
    (log.warning if parts.flatters else log.info)(table.attrs["verdict"])
    return table


def tune(
    name: str,
    ratings: DataFrame | None = None,
    users: DataFrame | None = None,
    items: DataFrame | None = None,
    *,
    events: DataFrame | None = None,
    trials: int = 20,
    **settings: Any,
) -> pd.DataFrame:
    """A row per trial, the chosen one first. `attrs["best"]` has its settings, as keywords for `sparkcf.train`.

    It takes the other keywords of `sparkcf.train`. Settings that are given are not searched.
    """
    inputs, settings = _inputs(settings, ratings=ratings, users=users, items=items, events=events)
    fixed, key = tuning.VALIDATION | settings, inputs.task.metric.validation_key
    fit_function(name, inputs.task)
    tuning.require_trials(trials)
    with opened(inputs, Settings.of(entry(name).settings, fixed).data) as dataset:
        best, tried, baseline = tuning.tune(name, dataset, fixed, trials)
    rows = [
        {"trial": number, "best": trial is best, **trial.settings, key: trial.validation, "failed": trial.failure}
        for number, trial in enumerate(tried, 1)
    ]
    table = pd.DataFrame(sorted(rows, key=lambda row: not row["best"])).dropna(axis=1, how="all")
    table.attrs = {"best": settings | best.settings, "baseline": baseline}
    return table


def _inputs(keywords: dict[str, Any], **frames: DataFrame | None) -> tuple[Inputs, dict[str, Any]]:
    """And the keywords that are settings."""
    frames |= {role: keywords.pop(role, None) for role in ("user_kernel", "item_kernel")}
    names = ColumnNames(*(keywords.pop(f"{meaning}_col", None) for meaning in USUAL_NAMES))
    inputs = inputs_of(frames, names, keywords.pop("tables", None))
    return inputs, {name.rstrip("_"): value for name, value in keywords.items()}


def _row(result: dict[str, Any]) -> dict[str, Any]:
    gap = result["ndcg_over_simple"] or {}
    return {
        **{name: result[name] for name in ("model", NDCG.figure)},
        **{
            column: gap[key] for column, key in (("over_simple", "difference"), ("low", "low"), ("high", "high")) if gap
        },
        **{name: result[name] for name in (*_OF_LISTS, *_OF_RATINGS * (result["rmse"] is not None), "seconds")},
    }
