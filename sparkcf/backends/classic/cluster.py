"""What a cluster has: cores, executors and memory. `spark.default.parallelism` says nothing of cores."""

import math
import re
from fractions import Fraction
from typing import Any, cast

from pyspark import SparkContext

from sparkcf.backends.heap import Capacity

_MOST_ASKED_FOR = 16384  # executors, where dynamic allocation has no limit
_FEWEST_CORES_EXPECTED = 2


def is_local(master: str | None) -> bool:
    return str(master).partition("[")[0] == "local"


def local_threads(master: str | None, processors: int) -> int:
    threads = re.sub(r"local\[?|(,.*)?\]", "", str(master)).strip() or "1"
    return processors if threads == "*" else int(threads)


def executor_count(context: SparkContext) -> int:
    java: Any = context._jsc
    return 0 if is_local(context.master) else java.sc().getExecutorMemoryStatus().size() - 1


def cores_per_executor(context: SparkContext) -> int:
    """Returns how many tasks one JVM runs at once."""
    conf = context.getConf()
    jvm: Any = context._jvm
    if is_local(context.master):
        cores = local_threads(context.master, jvm.Runtime.getRuntime().availableProcessors())
    elif conf.contains("spark.executor.cores") or not str(context.master).startswith(("spark:", "local-cluster")):
        cores = int(conf.get("spark.executor.cores", "1"))
    else:  # a standalone executor takes all its worker's
        executors = cast(Any, context._jsc).sc().statusStore().executorList(True)
        cores = max((executors.apply(number).totalCores() for number in range(executors.size())), default=1)
    return max(_tasks_on(cores, context), 1)


def _tasks_on(cores: int, context: SparkContext) -> int:
    """Returns how many tasks these cores run. Spark divides exactly, so one core runs ten tasks of 0.1 cores."""
    return cores // Fraction(context.getConf().get("spark.task.cpus", "1"))


def total_cores(context: SparkContext) -> int:
    """Returns how many tasks run at once, counting the executors that are still on their way."""
    if is_local(context.master):
        return cores_per_executor(context)
    conf = context.getConf()
    asked = int(conf.get("spark.executor.instances", "0"))
    if conf.get("spark.dynamicAllocation.enabled", "false").lower() == "true":
        asked = int(conf.get("spark.dynamicAllocation.maxExecutors", str(_MOST_ASKED_FOR)))
    cores = max(asked, executor_count(context)) * cores_per_executor(context)
    allowed = _tasks_on(int(conf.get("spark.cores.max", "0")), context)
    if not cores:  # no executor has come yet
        cores = _FEWEST_CORES_EXPECTED
    return max(cores, allowed)


def capacity(context: SparkContext) -> Capacity:
    jvm: Any = context._jvm
    spark = cast(Any, context._jsc).sc()
    most_results = spark.conf().getSizeAsBytes("spark.driver.maxResultSize", "1g") or math.inf
    executor_heap = None if is_local(context.master) else spark.executorMemory() * 2**20
    return Capacity(jvm.Runtime.getRuntime().maxMemory(), executor_heap, cores_per_executor(context), most_results)
