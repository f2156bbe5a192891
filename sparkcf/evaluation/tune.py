"""Searching the settings that matter, one at a time, on validation ratings."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession

from sparkcf.data.dataset import Dataset
from sparkcf.engine.failures import root_cause
from sparkcf.engine.shards import LocalShards
from sparkcf.errors import InputError
from sparkcf.models.fitting import fit_model
from sparkcf.models.groundwork import Groundwork, lay_groundwork
from sparkcf.models.registry import entry
from sparkcf.models.spectral.problem import usual_history, usual_weight
from sparkcf.settings import as_plain, build

log = logging.getLogger(__name__)

MOST_RATINGS_IN_A_TASK = 2_000_000
# A change must lower the validation RMSE by this share, or it is more likely luck than gain.
_LEAST_GAIN = 3e-4
_WEIGHTS = (0.0, 0.05, 0.15, 0.4, 0.7, 0.9)
_LADDERS: dict[str, tuple[Any, ...]] = {
    "eta": _WEIGHTS,
    "zeta": _WEIGHTS,
    "strength": (0.1, 0.15, 0.22, 0.3, 0.37, 0.45, 0.55, 0.67, 0.8, 1.0, 1.4),
    "history": (0.0, 0.15, 0.3, 0.45, 0.6, 0.8),
    "weight_decay": (2.5, 5.0, 10.0, 20.0, 40.0, 80.0),
    "merge_rate": (0.004, 0.007, 0.012, 0.02, 0.035),
    "label_decay": (0.4, 2.0, 8.0, 40.0, 200.0),
    "delta": (0.0, 1.0, 4.0, 16.0),
    "rank": (5, 10, 20, 40, 80),
    "hidden": (25, 50, 100, 200),
    "bias_penalty": (1.5, 3.0, 6.0, 12.0, 25.0),
    "neighbours": (25, 50, 100, 200, 400, 800),
    "damping": (0.02, 0.05, 0.15, 0.4, 1.0),
}

Trial = dict[str, Any]  # "settings", and "validation_rmse" with "history", or "failed"


def tune(
    spark: SparkSession, name: str, dataset: Dataset, fixed: Mapping[str, Any], budget: int
) -> tuple[Trial, list[Trial]]:
    """The best trial and all of them, the first being the defaults. Settings in `fixed` are not searched."""
    start = _starting_point(name, dataset, fixed)
    if not dataset.totals.held_out:
        raise InputError("tune needs validation ratings, and none were held out. Raise the validation setting.")
    ground = lay_groundwork(dataset, build(entry(name).settings, fixed))
    if dataset.summary["ratings"] > MOST_RATINGS_IN_A_TASK or name == "als":
        return search(start, budget, lambda wave: [_trial(name, dataset, ground, fixed, values) for values in wave])
    shared = spark.sparkContext.broadcast((replace(dataset, shards=LocalShards(dataset.shards.collect())), ground))

    def one_per_task(wave: list[dict[str, Any]]) -> list[Trial]:
        tasks = spark.sparkContext.parallelize(wave, len(wave))
        return tasks.map(lambda values: _trial(name, shared.value[0], shared.value[1], fixed, values)).collect()

    try:
        return search(start, budget, one_per_task)
    finally:
        shared.destroy()


def search(
    start: dict[str, Any], budget: int, run: Callable[[list[dict[str, Any]]], list[Trial]]
) -> tuple[Trial, list[Trial]]:
    """Try each setting's neighbours on its ladder, keep what is clearly better, and go round until nothing is."""
    trials: list[Trial] = []

    def attempt(wave: list[dict[str, Any]]) -> list[Trial]:
        fresh = [values for values in wave if all(values != trial["settings"] for trial in trials)][
            : budget - len(trials)
        ]
        for trial in (results := run(fresh) if fresh else []):
            trials.append(trial)
            outcome = f"failed: {trial['failed']}" if "failed" in trial else f"validation RMSE {_error(trial):.4f}"
            log.info(f"trial {len(trials)}/{budget}: {trial['settings']}: {outcome}")
        return results

    best, tried = attempt([start])[0], 0
    while tried < len(trials) < budget:
        tried = len(trials)
        for name in start:
            now = best["settings"][name]
            below, above = [v for v in _LADDERS[name] if v < now], [v for v in _LADDERS[name] if v > now]
            # A kernel is also tried at 0, and dropped unless it clearly helps.
            is_kernel = name in ("eta", "zeta")
            values = dict.fromkeys([*below[:1] * is_kernel, *below[-1:], *above[:1]])
            for trial in attempt([{**best["settings"], name: value} for value in values]):
                dropped = is_kernel and not trial["settings"][name]
                if _error(trial) < _error(best) * (1 + _LEAST_GAIN / 3 if dropped else 1 - _LEAST_GAIN):
                    best = trial
    return best, trials


def _error(trial: Trial) -> float:
    return trial.get("validation_rmse") or math.inf


def _starting_point(name: str, dataset: Dataset, fixed: Mapping[str, Any]) -> dict[str, Any]:
    values = as_plain(build(entry(name).settings, fixed))
    if "eta" in values:
        values["eta"] = usual_weight(dataset.item_encoding, dataset.items.kernel.shape[1] > 0) or None
        values["zeta"] = usual_weight(dataset.user_encoding, dataset.user_kernel_width > 0) or None
        values["history"] = usual_history(dataset)
    pinned = {*fixed, *(["strength"] if values.get("lambda") else [])}
    start = {each: values[each] for each in _LADDERS if values.get(each) is not None and each not in pinned}
    if not start:
        raise InputError(f"{name} has no setting left to tune. Train it as it is.")
    return start


def _trial(name: str, dataset: Dataset, ground: Groundwork, fixed: Mapping[str, Any], values: dict[str, Any]) -> Trial:
    try:
        fit = fit_model(name, dataset, build(entry(name).settings, {**fixed, **values}), ground=ground).fit
    except Exception as error:
        return {"settings": values, "failed": root_cause(error)}
    if fit.validation_rmse is None:
        return {"settings": values, "failed": "no validation rating has a user and an item with training ratings"}
    return {"settings": values, "validation_rmse": fit.validation_rmse, "history": fit.history}
