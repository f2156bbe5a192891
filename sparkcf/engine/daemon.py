"""Spark's Python daemon, with this package imported before it forks, so that its workers do not each import it."""

import gc
from contextlib import suppress
from importlib import import_module

from pyspark.daemon import manager

if __name__ == "__main__":
    with suppress(Exception):  # a task will meet the same failure, and report it
        import_module("pyspark.worker")
        import_module("sparkcf.scoring.job")
    gc.freeze()
    manager()
