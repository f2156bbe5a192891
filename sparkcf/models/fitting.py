"""From a dataset to a scorer, for any model."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkcf.data.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.groundwork import Groundwork, lay_groundwork
from sparkcf.models.lineage import drift, lineage_of, reason_to_start_cold
from sparkcf.models.predictor import Fit
from sparkcf.models.registry import entry
from sparkcf.models.scorer import MEAN_PRIOR, Scorer, is_described
from sparkcf.settings import Settings

log = logging.getLogger(__name__)

_BYTES_PER_RATING = 200  # a worker's peak, while it sorts a shard
_CACHED_BYTES_PER_RATING = 25


@dataclass(frozen=True)
class Fitted:
    scorer: Scorer
    fit: Fit
    baseline_rmse: float | None


def memory_needed(name: str, dataset: Dataset, settings: Settings) -> dict[str, float]:
    """Rough peaks in GB of the Python driver, of one Python worker (one per core), and of all executors' caches."""
    model = entry(name).driver_bytes(dataset, settings) + 4.0 * 10 * len(dataset.items) * settings.exposure_rank
    shard = _BYTES_PER_RATING * dataset.summary["ratings"] / dataset.shards.count
    cache = _CACHED_BYTES_PER_RATING * dataset.summary["ratings"]
    return {"driver": 0.2 + model / 1e9, "worker": 0.2 + (model / 3 + shard) / 1e9, "cache": cache / 1e9}


def require_memory(name: str, dataset: Dataset, settings: Settings) -> None:
    needed = memory_needed(name, dataset, settings)["driver"]
    if needed > settings.max_driver_gb:
        by_item = name.endswith("rbm") and getattr(settings, "side", None) == "item"
        remedy = (
            "Use --side user or spectral, whose drivers hold nothing per user" if by_item else "Lower rank or hidden"
        )
        raise InputError(
            f"{name} would need about {needed:.1f} GB on the driver for {dataset.totals.users:,} users and "
            f"{len(dataset.items):,} items, past max_driver_gb ({settings.max_driver_gb:g}). {remedy}; "
            "or raise that setting, if the driver has the memory."
        )


def fit_model(
    name: str,
    dataset: Dataset,
    settings: Settings,
    warm: dict[str, Any] | None = None,
    ground: Groundwork | None = None,
) -> Fitted:
    require_memory(name, dataset, settings)
    ground = ground or lay_groundwork(dataset, settings)
    fit = _warm_or_cold(name, dataset, ground, settings, warm or {})
    counts, sums = np.append(dataset.totals.counts, 0), np.append(dataset.totals.sums, 0)
    scorer = Scorer(
        fit.predictor,
        ground.exposure,
        dataset.scale,
        max(fit.validation_rmse or ground.noise, 0.1 * dataset.scale.deviation),
        dataset.items.ids,
        counts,
        (sums + MEAN_PRIOR * dataset.scale.mean) / (counts + MEAN_PRIOR),
        np.append(is_described(dataset.items), False),
        dataset.user_encoding,
        dataset.item_encoding,
        dataset.user_kernel_width,
        dataset.items.kernel.shape[1],
    )
    return Fitted(scorer, fit, ground.baseline_rmse)


def _warm_or_cold(name: str, dataset: Dataset, ground: Groundwork, settings: Settings, warm: dict[str, Any]) -> Fit:
    old = warm.get("lineage")
    new = lineage_of(dataset, settings) if old else None
    if old and new and (reason := reason_to_start_cold(old, new)):
        log.warning(f"{reason}, so this run starts cold.")
        warm = {}
    fit = entry(name).fit(dataset, ground, settings, warm or None)
    resumed = fit.findings.get("warm_start")
    if warm and not resumed:
        reason = fit.findings.get("cold_because", "the served version's weights do not fit these settings")
        log.warning(f"{reason}, so this run started cold.")
    if not fit.warm:
        return fit
    new = new or lineage_of(dataset, settings)
    if old and resumed:
        new["drift"] = drift(old, new)
    return replace(fit, warm={**fit.warm, "lineage": new})
