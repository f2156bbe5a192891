"""Spark's Python daemon, with this package imported before it forks, so that its workers do not each import it."""

import gc
import zipimport
from contextlib import suppress
from importlib import import_module

from pyspark import daemon

if __name__ == "__main__":
    with suppress(Exception):  # a task will meet the same failure, and report it
        import_module("pyspark.worker")
        import_module("sparkcf.scoring.job")
    # Every task would read the index of each zip and jar on the path again, though Spark never changes one.
    zipimport.zipimporter.invalidate_caches = lambda self: None  # type: ignore[method-assign]
    gc.freeze()
    # All that it prints is a trace for each idle worker whose Unix socket the JVM has closed.
    vars(daemon)["print"] = lambda *_, **__: None
    daemon.manager()
