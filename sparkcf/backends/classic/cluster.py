"""What a cluster has: cores, executors and memory."""

import math
from typing import Any

from pyspark import SparkContext

from sparkcf.backends.heap import Capacity

# More would save little, and make a retry long.
_MOST_SHARDS_PER_TASK = 16


def is_local(master: str | None) -> bool:
    return str(master).partition("[")[0] == "local"


def executor_count(context: SparkContext) -> int:
    java: Any = context._jsc
    return 0 if is_local(context.master) else java.sc().getExecutorMemoryStatus().size() - 1


def task_count(context: SparkContext, shards: int) -> int:
    """A task costs time and sends a result of its own, so each core takes a run of shards."""
    conf, cores = context.getConf(), context.defaultParallelism
    if not is_local(context.master):  # executors may still be on their way
        asked = int(conf.get("spark.executor.instances", "0"))
        if conf.get("spark.dynamicAllocation.enabled", "false").lower() == "true":
            asked = int(conf.get("spark.dynamicAllocation.maxExecutors", str(shards)))
        cores = max(cores, asked * int(conf.get("spark.executor.cores", "1")), int(conf.get("spark.cores.max", "0")))
    return min(shards, cores * math.ceil(shards / cores / _MOST_SHARDS_PER_TASK))


def capacity(context: SparkContext) -> Capacity:
    jvm: Any = context._jvm
    java: Any = context._jsc
    most_results = java.sc().conf().getSizeAsBytes("spark.driver.maxResultSize", "1g") or math.inf
    if is_local(context.master):
        return Capacity(jvm.Runtime.getRuntime().maxMemory(), None, context.defaultParallelism, most_results)
    cores = max(context.defaultParallelism // max(executor_count(context), 1), 1)
    return Capacity(jvm.Runtime.getRuntime().maxMemory(), java.sc().executorMemory() * 2**20, cores, most_results)
