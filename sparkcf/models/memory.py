"""How much memory a training needs."""

from typing import Any, NamedTuple

from sparkcf.core.setting_groups import Settings
from sparkcf.data.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.registry import entry

_BYTES_PER_RATING = 200  # a worker's peak, while it sorts a shard
_CACHED_BYTES_PER_RATING = 25
_MIX_BYTES, _MOST_NICHE_BYTES = 0.1e9, 0.5e9
_LINK_BYTES, _NICHE_BYTES = 3000, 8000  # per item


class Memory(NamedTuple):
    """Rough peaks, in GB."""

    driver: float  # its Python process
    worker: float  # one per executor core
    cache: float  # on all the executors together


def memory_needed(name: str, dataset: Dataset, settings: Settings[Any]) -> Memory:
    spectrum = 4.0 * 10 * len(dataset.items) * settings.ranker.exposure_rank
    fit, ratings = entry(name).driver_bytes(dataset, settings.model), dataset.summary["ratings"]
    if settings.ranker.ranker == "learnt" and entry(name).rank_by == "relevance":  # it is learnt once the fit is over
        fit = max(
            fit,
            _MIX_BYTES + _LINK_BYTES * len(dataset.items) + min(_NICHE_BYTES * len(dataset.items), _MOST_NICHE_BYTES),
        )
    model = fit + spectrum
    shard = _BYTES_PER_RATING * ratings / dataset.shards.count
    return Memory(0.2 + model / 1e9, 0.2 + (model / 3 + shard) / 1e9, _CACHED_BYTES_PER_RATING * ratings / 1e9)


def require_memory(name: str, dataset: Dataset, settings: Settings[Any]) -> None:
    needed, most = memory_needed(name, dataset, settings).driver, settings.model.max_driver_gb
    if needed > most:
        raise InputError(
            f"{name} would need about {needed:.1f} GB on the driver for {dataset.totals.users:,} users and "
            f"{len(dataset.items):,} items, past max_driver_gb ({most:g}). "
            f"{entry(name).memory_remedy(settings.model)}, or set ranker=exposure; "
            "or raise that setting, if the driver has the memory."
        )
