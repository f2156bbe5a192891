"""Saying so when the JVM runs out of memory or dies."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TextIO

import pyspark

from sparkcf.backends.failures import JVM_LOSS

_OUT_OF_HEAP = re.compile(r"OutOfMemoryError|[Ee]xit\w*( with)?( exit)? (code|status):? 52\b")
_KILLED = re.compile(
    r"[Ee]xit\w*( with)?( exit)? (code|status):? 137\b|OOMKilled|physical memory limit|worker exited unexpectedly"
)
_MORE_OVERHEAD = (
    "raise spark.executor.memoryOverhead and spark.driver.memoryOverhead, by what --dry-run gives for Python."
)
_MORE_MEMORY = "Give spark-submit twice the --driver-memory, or on a cluster twice the --executor-memory."


def is_alive() -> bool:
    """Returns False if this process has a JVM that no longer answers."""
    try:
        if _jvm() is not None:
            getattr(_jvm(), "java.lang.System").nanoTime()
    except JVM_LOSS:
        return False
    return True


def end_on_out_of_memory() -> None:
    """Makes the JVM end if a thread runs out of memory, as an executor does. The job would otherwise wait for ever."""
    jvm = _jvm()
    if jvm is None:
        return
    with suppress(*JVM_LOSS, TypeError):  # the class is Spark's own, and may move
        threads = getattr(jvm, "java.lang.Thread")
        if threads.getDefaultUncaughtExceptionHandler() is None:
            handler = getattr(jvm, "org.apache.spark.util.SparkUncaughtExceptionHandler")
            threads.setDefaultUncaughtExceptionHandler(handler(False))  # any other error is only logged


class JvmWatch:
    """Under spark-submit this process prints through the JVM, so its last words need another way out."""

    def __init__(self, direct: TextIO | None) -> None:
        self._direct = direct

    def cause(self, error: BaseException) -> str | None:
        """Returns what happened and what to do, if the error came from the JVM's end."""
        text = "\n".join(map(_text, _chain(error)))
        if _OUT_OF_HEAP.search(text):
            return f"a JVM of Spark's ran out of memory. {_MORE_MEMORY} On YARN or Kubernetes, also {_MORE_OVERHEAD}"
        if _KILLED.search(text) and is_alive():
            return f"a process was killed, most likely for its memory outside the heap. On a cluster, {_MORE_OVERHEAD}"
        if "TaskResultLost" in text:
            return f"a task's result was lost, most likely because a JVM of Spark's had no room for it. {_MORE_MEMORY}"
        if "spark.driver.maxResultSize" in text:
            return "a round's results were too large for the driver. Raise spark.driver.maxResultSize; 0 is no limit."
        if not is_alive() or "SparkContext was shut down" in text:
            return f"Spark's JVM ended before the job did. Unless it was killed, it ran out of memory. {_MORE_MEMORY}"
        return None

    def say(self, line: str) -> None:
        print(line, file=self._direct or sys.stderr, flush=True)


@contextmanager
def watching_the_jvm() -> Iterator[JvmWatch]:
    def is_ours(record: logging.LogRecord) -> bool:  # py4j logs a trace for each call to a dead JVM
        return "py4j" not in record.pathname

    with ExitStack() as stack:
        logging.getLogger().addFilter(is_ours)
        stack.callback(logging.getLogger().removeFilter, is_ours)
        direct = None
        if "PYSPARK_GATEWAY_PORT" in os.environ and sys.stderr is sys.__stderr__:
            with suppress(OSError):  # only Linux offers it
                direct = stack.enter_context(open(f"/proc/{os.getppid()}/fd/2", "a"))
        yield JvmWatch(direct)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except JVM_LOSS:  # a Java error asks the JVM for its text
        return ""


def _jvm() -> Any:
    """Returns the JVM, or None for a client of Spark Connect."""
    return getattr(getattr(pyspark, "SparkContext", None), "_jvm", None)
