"""Spark's Python daemon, with this package imported before it forks, so that its workers do not each import it."""

import gc
import os
import zipimport
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from pyspark import daemon


def _until_dropped(worker: Callable[..., int], *arguments: Any) -> int:
    """Spark would print a trace for each worker, idle or cancelled, whose Unix socket the JVM has closed."""
    try:
        return worker(*arguments)
    except ConnectionError:
        os._exit(1)


if __name__ == "__main__":
    with suppress(Exception):  # a task will meet the same failure, and report it
        import_module("pyspark.worker")
        import_module("sparkcf.scoring.job")
    # Every task would read the index of each zip and jar on the path again, though Spark never changes one.
    zipimport.zipimporter.invalidate_caches = lambda self: None  # type: ignore[method-assign]
    gc.freeze()
    daemon.worker = partial(_until_dropped, daemon.worker)
    daemon.manager()
