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
_BYTES_PER_ITEM = 500  # its id, its counts and its attributes
_SENT_BYTES_PER_ITEM = 120
_RERANKER_BYTES = 0.1e9
_LINK_BYTES = 800  # for each item of the head, in each table of links
_TAIL_LINK_BYTES = 80


class Memory(NamedTuple):
    """Rough peaks, in GB."""

    driver: float  # its Python process
    worker: float  # one per executor core
    cache: float  # on all the executors together
    load: Load


def memory_needed(name: str, dataset: Dataset, settings: Settings[Any]) -> Memory:
    """Returns an estimate of what training the named model needs, with its ranker."""
    model = entry(name)
    rows = dataset.all_rows
    items = len(dataset.items)
    shards = dataset.shards.count
    tables = model.tables(dataset, settings.model)

    # These are all in bytes.
    spectrum = 4.0 * dataset.head * settings.ranker.exposure_rank
    fit = model.driver_bytes(dataset, settings.model)
    stored = 2 * spectrum + _SENT_BYTES_PER_ITEM * items + tables.stored
    task_result = max(spectrum, tables.returned)
    links = 0.0
    if settings.ranker.ranker == "learnt" and model.rank_by is RankBy.RELEVANCE:
        svd = 4.0 * dataset.budgets.svd_rank * dataset.head
        link_table = _LINK_BYTES * dataset.head
        link_tables = 2 if dataset.clock.ordered else 1
        links = link_tables * link_table + _TAIL_LINK_BYTES * (items - dataset.head)
        stored += links + link_table + svd / 2
        task_result = max(task_result, svd, link_table)
        fit = max(fit, _RERANKER_BYTES + 3 * stored)  # the ranker is learnt once the fit is over

    tasks = dataset.shards.backend.task_count(shards)
    results_at_driver = tasks if tasks <= 2 else 1
    load = Load(
        max(stored, tables.sent),
        max(task_result, links / tasks),
        max(task_result * results_at_driver, links),
        (_CACHED_BYTES_PER_RATING * rows + tables.in_shards) / shards,
    )
    driver = fit + 10 * spectrum + _BYTES_PER_ITEM * items
    shard = (_BYTES_PER_RATING * rows + 3 * tables.in_shards) / shards
    cache = _CACHED_BYTES_PER_RATING * rows + 3 * tables.in_shards
    return Memory(driver=0.2 + driver / 1e9, worker=0.2 + (driver / 3 + shard) / 1e9, cache=cache / 1e9, load=load)


def jvm_heaps(needed: Memory, dataset: Dataset) -> Heaps | None:
    capacity = dataset.shards.backend.capacity()
    return heaps_needed(needed.load, capacity) if capacity else None


def require_memory(name: str, dataset: Dataset, settings: Settings[Any]) -> None:
    """Refuses a training that would not fit the driver, a shard or the JVMs, and says what to change."""
    needed = memory_needed(name, dataset, settings)
    most = settings.model.max_driver_gb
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
