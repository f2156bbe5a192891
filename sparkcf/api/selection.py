"""`sparkcf.compare` and `sparkcf.tune`, which return pandas tables for a notebook to show."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from sparkcf.api.training import checked_settings, reader_for
from sparkcf.backends.failures import step
from sparkcf.core.metrics import NDCG
from sparkcf.dataset.inputs import Inputs
from sparkcf.dataset.reading import read_dataset
from sparkcf.errors import InputError
from sparkcf.evaluation import compare as comparing
from sparkcf.evaluation import tune as tuning
from sparkcf.evaluation.reports.verdict import best_lists_first, verdict
from sparkcf.io.column_names import USUAL_NAMES, ColumnNames
from sparkcf.io.reader import TableLike
from sparkcf.models.registry import MAIN_MODELS

log = logging.getLogger(__name__)

_OF_LISTS = ("precision_at_10", "recall_at_10", "map_at_10", "coverage")
_OF_RATINGS = ("rmse", "mae")


def compare(
    models: str | Iterable[str] = MAIN_MODELS,
    ratings: TableLike | None = None,
    users: TableLike | None = None,
    items: TableLike | None = None,
    *,
    events: TableLike | None = None,
    split: str | None = None,
    test_share: float = 0.2,
    folds: int = 5,
    no_baselines: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Returns a row per model, the best lists first. `attrs` has the `verdict` in words, and the `split`.

    It takes the other keywords of `sparkcf.train`. `als={"rank": 40}` gives a setting to one model.
    """
    if hasattr(models, "sparkSession"):
        raise InputError(
            'compare takes the models\' names first: compare(["spectral"], ratings), or compare(events=log).'
        )
    _, inputs = _read_tables(settings, ratings=ratings, users=users, items=items, events=events)
    settings = {name.rstrip("_"): value for name, value in settings.items()}
    task = inputs.task
    shared = comparing.shared_settings(settings)
    candidates = comparing.candidates_for(inputs, comparing.labels_of(models, task), settings, not no_baselines)
    with step(inputs.spark, f"compare models on the {task.name}"):
        found = comparing.compare(inputs, candidates, shared, split, test_share, folds)
    results = found.results
    parts = found.split
    rows = [_row(each) for each in best_lists_first(results)]
    table = pd.DataFrame([*rows, *found.failures])
    table.attrs = {"verdict": verdict(task.metric, results), "split": parts.record()}
    log.log(logging.WARNING if parts.flatters else logging.INFO, table.attrs["verdict"])
    return table


def tune(
    name: str,
    ratings: TableLike | None = None,
    users: TableLike | None = None,
    items: TableLike | None = None,
    *,
    events: TableLike | None = None,
    trials: int = 20,
    **settings: Any,
) -> pd.DataFrame:
    """Returns a row per trial, the chosen one first. `attrs["best"]` has its settings, as keywords for `train`.

    It takes the other keywords of `sparkcf.train`. Settings that are given are not searched.
    """
    sources, inputs = _read_tables(settings, ratings=ratings, users=users, items=items, events=events)
    settings = {name.rstrip("_"): value for name, value in settings.items()}
    fixed = tuning.VALIDATION | settings
    key = inputs.task.metric.validation_key
    tuning.require_trials(trials)
    with read_dataset(inputs, checked_settings(name, sources, fixed).data) as dataset:
        best, tried, baseline = tuning.tune(name, dataset, fixed, trials)
    rows = [
        {"trial": number, "best": trial is best, **trial.settings, key: trial.validation, "failed": trial.failure}
        for number, trial in enumerate(tried, 1)
    ]
    table = pd.DataFrame(sorted(rows, key=lambda row: not row["best"])).dropna(axis=1, how="all")
    table.attrs = {"best": settings | best.settings, "baseline": baseline}
    return table


def _read_tables(keywords: dict[str, Any], **tables: TableLike | None) -> tuple[dict[str, TableLike | None], Inputs]:
    """Returns all the tables, as given and as read. It takes out of `keywords` all that are no settings."""
    sources = tables | {role: keywords.pop(role, None) for role in ("user_kernel", "item_kernel", "features")}
    names = ColumnNames(*(keywords.pop(f"{meaning}_col", None) for meaning in USUAL_NAMES))
    reader = reader_for(sources, names, keywords.pop("tables", None))
    return sources, Inputs.read(reader, sources)


def _row(result: Mapping[str, Any]) -> dict[str, str | float | None]:
    """Returns a model's figures, in the order of the table's columns."""
    row = {"model": result["model"], NDCG.figure: result[NDCG.figure]}
    gap = result["ndcg_over_simple"]
    if gap:
        row |= {"over_simple": gap["difference"], "low": gap["low"], "high": gap["high"]}
    row |= {name: result[name] for name in _OF_LISTS}
    if result["rmse"] is not None:
        row |= {name: result[name] for name in _OF_RATINGS}
    row["seconds"] = result["seconds"]
    return row
