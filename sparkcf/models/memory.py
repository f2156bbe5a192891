"""How much memory a training needs."""

import math
from typing import Any, NamedTuple

from sparkcf.backends.heap import Heaps, Load, heaps_needed, require_room
from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import Settings
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.registry import entry

_BYTES_PER_RATING = 200  # a worker's peak, while it sorts a shard
_CACHED_BYTES_PER_RATING = 25
_LARGEST_SHARD = 1.5e9  # by the estimate, which is of the mean shard
_BYTES_PER_ITEM, _SENT_BYTES_PER_ITEM = 500, 120  # its id, its counts and its attributes
_RERANKER_BYTES, _SVD_RANK, _MOST_SVD_BYTES = 0.1e9, 272, 64e6
_LINK_BYTES, _TAIL_LINK_BYTES = 800, 80  # per item and table


class Memory(NamedTuple):
    """Rough peaks, in GB."""

    driver: float  # its Python process
    worker: float  # one per executor core
    cache: float  # on all the executors together
    load: Load


def memory_needed(name: str, dataset: Dataset, settings: Settings[Any]) -> Memory:
    model, rows, items, shards = entry(name), dataset.all_rows, len(dataset.items), dataset.shards.count
    spectrum, tables = 4.0 * dataset.head * settings.ranker.exposure_rank, model.tables(dataset, settings.model)
    fit, stored = (
        model.driver_bytes(dataset, settings.model),
        2 * spectrum + _SENT_BYTES_PER_ITEM * items + tables.stored,
    )
    task_result, links = max(spectrum, tables.returned), 0.0
    if settings.ranker.ranker == "learnt" and model.rank_by is RankBy.RELEVANCE:  # it is learnt once the fit is over
        svd, table = min(4.0 * _SVD_RANK * dataset.head, _MOST_SVD_BYTES), _LINK_BYTES * dataset.head
        links = (1 + dataset.clock.ordered) * table + _TAIL_LINK_BYTES * (items - dataset.head)
        stored, task_result = stored + links + table + svd / 2, max(task_result, svd, table)
        fit = max(fit, _RERANKER_BYTES + 3 * stored)
    tasks = dataset.shards.backend.task_count(shards)
    load = Load(
        max(stored, tables.sent),
        max(task_result, links / tasks),
        max(task_result * (tasks if tasks <= 2 else 1), links),
        (_CACHED_BYTES_PER_RATING * rows + tables.in_shards) / shards,
    )
    driver, shard = (
        fit + 10 * spectrum + _BYTES_PER_ITEM * items,
        (_BYTES_PER_RATING * rows + 3 * tables.in_shards) / shards,
    )
    cache = _CACHED_BYTES_PER_RATING * rows + 3 * tables.in_shards
    return Memory(0.2 + driver / 1e9, 0.2 + (driver / 3 + shard) / 1e9, cache / 1e9, load)


def jvm_heaps(needed: Memory, dataset: Dataset) -> Heaps | None:
    capacity = dataset.shards.backend.capacity()
    return heaps_needed(needed.load, capacity) if capacity else None


def require_memory(name: str, dataset: Dataset, settings: Settings[Any]) -> None:
    needed, most = memory_needed(name, dataset, settings), settings.model.max_driver_gb
    size = f"{dataset.totals.users:,} users and {len(dataset.items):,} items"
    if needed.driver > most:
        raise InputError(
            f"{name} would need about {needed.driver:.1f} GB on the driver for {size}, past max_driver_gb ({most:g}). "
            f"{entry(name).memory_remedy(settings.model)}, raise min_evidence or set ranker=exposure; "
            "or raise that setting, if the driver has the memory."
        )
    if needed.load.shard > _LARGEST_SHARD:
        shards = 2 ** math.ceil(math.log2(dataset.shards.count * needed.load.shard / _LARGEST_SHARD))
        raise InputError(
            f"a shard of {size} would pass the 2 GB that Spark can hold as one value. Use --shards {shards}."
        )
    require_room(f"training {name} on {size}", needed.load, dataset.shards.backend.capacity())
