"""Finding or starting Spark, and choosing the backend for a session.

The classic backend is imported only when it is needed, since pyspark-client lacks what it uses.
"""

import logging
import os
import sys
import threading
import weakref
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from pyspark.sql import SparkSession

from sparkcf.backends.backend import SparkBackend
from sparkcf.backends.failures import is_connect, step
from sparkcf.backends.files import Location
from sparkcf.backends.package import archive
from sparkcf.errors import InputError

_backends: "weakref.WeakKeyDictionary[SparkSession, Any]" = weakref.WeakKeyDictionary()
_shipped: "weakref.WeakSet[Any]" = weakref.WeakSet()
_checked: "weakref.WeakSet[Any]" = weakref.WeakSet()


def backend_of(spark: SparkSession) -> SparkBackend:
    if spark not in _backends:
        if is_connect(spark):
            from sparkcf.backends.connect.backend import ConnectBackend as SessionBackend
        else:
            from sparkcf.backends.classic.backend import ClassicBackend as SessionBackend  # type: ignore[assignment]
        _backends[spark] = SessionBackend(spark)
    return _backends[spark]


def location(spark: SparkSession, path: str) -> Location:
    return backend_of(spark).location(path)


def start(
    name: str | None = None, verbose: bool = False, catalog: bool = False, remote: str | None = None
) -> SparkSession:
    """Returns the running session, untouched, or else a new one.

    A command names its new session, and leaves the check of versions to `start_workers`: a rollback must need neither.
    """
    spark = None if remote else running()
    if spark:
        return prepare(spark)
    for noisy in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(noisy).disabled = True
    remote = remote or os.environ.get("SPARK_REMOTE")
    if remote:
        from sparkcf.backends.connect.launch import connect

        spark = connect(remote)
    elif not find_spec("py4j"):
        raise InputError("this pyspark is only a client. Name a Spark Connect server with --remote or SPARK_REMOTE.")
    else:
        from sparkcf.backends.classic.launch import launch

        spark = launch(name, verbose, catalog)
    return _ship(spark) if name else prepare(spark)


def running() -> SparkSession | None:
    """Returns the session that this process already has, of Spark Connect or classic Spark."""
    if client := sys.modules.get("pyspark.sql.connect.session"):
        spark = client.SparkSession.getActiveSession() or client.SparkSession._default_session
        if spark and not spark.is_stopped:
            return spark
    if not find_spec("py4j") or os.environ.get("SPARK_REMOTE"):
        return None
    from sparkcf.backends.classic.launch import running_session

    return running_session()


def prepare(spark: SparkSession) -> SparkSession:
    """Sends this package to the executors and checks that they can run it, once."""
    _ship(spark)
    if _owner(spark) not in _checked:
        backend_of(spark).check()
        _checked.add(_owner(spark))
    return spark


def start_workers(spark: SparkSession) -> None:
    """Checks the versions, while the side that the check leaves idle warms up in the background."""

    def warm_up() -> None:
        with suppress(Exception), step(spark, "start the Python workers"):  # a real job will report a failure
            backend_of(spark).warm_up()

    if not is_connect(spark):
        threading.Thread(target=warm_up, daemon=True).start()
    try:
        prepare(spark)
    finally:
        _checked.add(_owner(spark))  # a refused command still needs its session, to write its status file


def _ship(spark: SparkSession) -> SparkSession:
    if _owner(spark) not in _shipped:
        backend_of(spark).ship(archive())
        _shipped.add(_owner(spark))
    return spark


def _owner(spark: SparkSession) -> object:
    """Returns the object that the executors' Python lives as long as."""
    return spark if is_connect(spark) else spark.sparkContext
