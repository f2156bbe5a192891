"""Whether the JVMs have room for a job, and what to say if they have not."""

import logging
import math
from typing import NamedTuple

from sparkcf.errors import InputError

log = logging.getLogger(__name__)

_SPARK_ITSELF = 0.3e9
# Copies that stand on a heap at once.
_OF_A_RESULT_SENT = 2.0
_OF_A_RESULT_RECEIVED = 3.0
_OF_A_BROADCAST = 1.5
_OF_A_SHARD = 3.0
# The estimate is rough, so a job is refused only if it is well past the heap, and the remedy leaves room.
_REFUSED_FROM = 1.25
_ROOM = 1.5


class Capacity(NamedTuple):
    """What the JVMs have. Memory is in bytes."""

    driver_heap: float
    executor_heap: float | None  # None in local mode, where the driver's JVM runs the tasks
    executor_cores: int
    most_results: float


class Load(NamedTuple):
    """The largest things that pass through the JVMs, in bytes."""

    broadcast: float
    task_result: float = 0.0
    results: float = 0.0  # of one round, at the driver
    shard: float = 0.0


class Heaps(NamedTuple):
    driver: float
    executor: float | None  # None in local mode


def heaps_needed(load: Load, capacity: Capacity) -> Heaps:
    per_task = _OF_A_SHARD * load.shard + _OF_A_RESULT_SENT * load.task_result
    tasks = capacity.executor_cores * per_task
    broadcast = _OF_A_BROADCAST * load.broadcast
    driver = max(broadcast, _OF_A_RESULT_RECEIVED * load.results)
    if capacity.executor_heap is None:
        return Heaps(_SPARK_ITSELF + max(driver, tasks), None)
    return Heaps(_SPARK_ITSELF + driver, _SPARK_ITSELF + max(broadcast, tasks))


def require_room(job: str, load: Load, capacity: Capacity | None) -> None:
    if capacity is None:
        return
    needed = heaps_needed(load, capacity)
    shortfalls = []
    remedies = []
    refused = False
    for what, flag, need, has, margin in (
        ("the driver's heap", "--driver-memory ", needed.driver, capacity.driver_heap, _REFUSED_FROM),
        ("each executor's heap", "--executor-memory ", needed.executor, capacity.executor_heap, _REFUSED_FROM),
        ("results at the driver", "--conf spark.driver.maxResultSize=", load.results, capacity.most_results, 1.0),
    ):
        if need and has and need > has:
            shortfalls.append(f"about {need / 2**30:.1f} GB for {what}, and has {has / 2**30:.1f}")
            remedies.append(f"{flag}{math.ceil(_ROOM * need / 2**30)}g")
            refused |= need > margin * has
    if not shortfalls:
        return
    message = (
        f"{job} needs {'; and '.join(shortfalls)}. Give spark-submit {' '.join(remedies)} "
        "(without spark-submit, set spark.driver.memory and the like before Spark starts, or in SPARK_CONF_DIR)."
    )
    if refused:
        raise InputError(message)
    log.warning(message)
