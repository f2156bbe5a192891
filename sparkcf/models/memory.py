"""How much memory a training needs."""

from typing import Any, NamedTuple

from sparkcf.core.setting_groups import Settings
from sparkcf.data.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.registry import entry

_BYTES_PER_RATING = 200  # a worker's peak, while it sorts a shard
_CACHED_BYTES_PER_RATING = 25


class Memory(NamedTuple):
    """Rough peaks, in GB."""

    driver: float  # its Python process
    worker: float  # one per executor core
    cache: float  # on all the executors together


def memory_needed(name: str, dataset: Dataset, settings: Settings[Any]) -> Memory:
    spectrum = 4.0 * 10 * len(dataset.items) * settings.ranker.exposure_rank
    model, ratings = entry(name).driver_bytes(dataset, settings.model) + spectrum, dataset.summary["ratings"]
    shard = _BYTES_PER_RATING * ratings / dataset.shards.count
    return Memory(0.2 + model / 1e9, 0.2 + (model / 3 + shard) / 1e9, _CACHED_BYTES_PER_RATING * ratings / 1e9)


def require_memory(name: str, dataset: Dataset, settings: Settings[Any]) -> None:
    needed, most = memory_needed(name, dataset, settings).driver, settings.model.max_driver_gb
    if needed > most:
        raise InputError(
            f"{name} would need about {needed:.1f} GB on the driver for {dataset.totals.users:,} users and "
            f"{len(dataset.items):,} items, past max_driver_gb ({most:g}). "
            f"{entry(name).memory_remedy(settings.model)}; or raise that setting, if the driver has the memory."
        )
