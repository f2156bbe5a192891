"""How far Spark's jobs have come, now and then."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from py4j.protocol import Py4JError
from pyspark.sql import SparkSession

from sparkcf.core.progress import pauses

log = logging.getLogger(__name__)


@contextmanager
def showing_tasks(spark: SparkSession, what: str) -> Iterator[None]:
    tracker = spark.sparkContext.statusTracker()
    ended = threading.Event()
    began = time.monotonic()

    def show() -> None:
        with suppress(Py4JError, OSError):  # the job itself reports a lost JVM
            for pause in pauses(first=10):
                if ended.wait(pause):
                    return
                stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
                done = sum(each.numCompletedTasks for each in stages)
                tasks = sum(each.numTasks for each in stages)
                if tasks:
                    log.info(f"  {done:,} of {tasks:,} tasks done, after {time.monotonic() - began:.0f} s")

    log.info(what)
    watcher = threading.Thread(target=show, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
