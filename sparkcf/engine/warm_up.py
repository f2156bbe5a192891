"""Starting Spark's Python workers while the driver is still opening its tables, which saves a few seconds."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from pyspark.sql import SparkSession


def warm_up(spark: SparkSession, module: str, workers: int) -> None:
    """One task starts them all, and leaves the other cores to the real jobs."""
    context = spark.sparkContext

    def run() -> None:
        with suppress(Exception):  # a real job will meet the same failure, and report it
            context.setJobDescription("sparkcf: start the Python workers")
            rdd: Any = context.parallelize([], 1)
            for _ in range(workers):  # coalescing keeps the steps from sharing a worker
                rdd = rdd.mapPartitions(partial(_importing, module)).coalesce(1)
            rdd.collect()

    if context.defaultParallelism > 1:
        threading.Thread(target=run, daemon=True).start()


def _importing(module: str, rows: Iterable[Any]) -> list[Any]:
    import_module(module)
    return list(rows)
