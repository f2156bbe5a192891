"""Finding or starting Spark, and shipping this package to its executors."""

import atexit
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
import weakref
import zipfile
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.sql import DataFrame, SparkSession

from sparkcf.backends.backend import Backend
from sparkcf.backends.classic import compatibility
from sparkcf.backends.classic.backend import ClassicBackend
from sparkcf.backends.classic.cluster import is_local
from sparkcf.backends.failures import step
from sparkcf.backends.files import Location
from sparkcf.errors import InputError

_CONNECT = (
    "this is a Spark Connect session, which has no RDDs, and sparkcf needs them. "
    "Use spark-submit or a classic session (unset SPARK_REMOTE; on Databricks, use dedicated access mode)."
)
_COMMAND_LINE_DEFAULTS = {
    "spark.sql.legacy.javaCharsets": "true",  # Spark 4 otherwise refuses windows-1252
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # DataFrame tasks set this. With the same environment, RDD tasks share their Python workers.
    "spark.executorEnv.SPARK_SIMPLIFIED_TRACEBACK": "1",
}
_WORKER_PATH = "spark.executorEnv.PYTHONPATH"
_shipped: "weakref.WeakSet[SparkContext]" = weakref.WeakSet()
_checked: "weakref.WeakSet[SparkContext]" = weakref.WeakSet()


def backend_of(spark: SparkSession) -> Backend[DataFrame]:
    return ClassicBackend(spark)


def location(spark: SparkSession, path: str) -> Location:
    return backend_of(spark).location(path)


def start(name: str | None = None, log_level: str = "OFF", catalog: bool = False) -> SparkSession:
    """The running session, untouched, or else a new one: local, unless the job was submitted to a cluster.

    A command names its new session, and leaves the check of versions to `start_workers`: a rollback must need neither.
    """
    if spark := running():
        return prepare(spark)
    if os.environ.get("SPARK_REMOTE"):
        raise InputError(_CONNECT)
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if not submitted:
        require_java()
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # Spark's ALS overflows the usual stack. Starting the JVM now also lets SparkConf see spark-submit's options.
    SparkContext._ensure_initialized(conf=SparkConf(False).set("spark.driver.defaultJavaOptions", "-Xss16m"))
    conf = SparkConf()
    if not submitted:  # pyspark takes itself for a shell, and turns Spark's own bar on
        conf.set("spark.ui.showConsoleProgress", "false")
    defaults = {**_COMMAND_LINE_DEFAULTS, "spark.log.level": log_level}
    if catalog:
        defaults["spark.sql.catalogImplementation"] = "hive"
    if is_local(conf.get("spark.master", "local")):
        defaults |= {"spark.broadcast.compress": "false", "spark.broadcast.checksum": "false"}  # nothing travels
        if not conf.contains(_WORKER_PATH):
            defaults |= {
                _WORKER_PATH: str(_importable()),
                "spark.python.daemon.module": "sparkcf.backends.classic.daemon",
            }
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    if conf.get("spark.app.name", "").endswith(("pyspark-shell", ".py")):
        conf.setAppName(name or "sparkcf")
    for noisy in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(noisy).disabled = True
    spark = SparkSession.builder.config(conf=conf).getOrCreate()
    return _ship(spark) if name else prepare(spark)


def running() -> SparkSession | None:
    """This process's session, whichever thread started it: Spark's own "active" session is per thread."""
    if active := SparkSession.getActiveSession():
        return active
    return SparkSession.builder.getOrCreate() if SparkContext._active_spark_context else None


def prepare(spark: SparkSession) -> SparkSession:
    """Send this package to the executors and check that they can run it, once per Spark context."""
    context = _ship(spark).sparkContext
    if context not in _checked:
        compatibility.check(spark, is_local(context.master))
        _checked.add(context)
    return spark


def _ship(spark: SparkSession) -> SparkSession:
    if ".connect." in type(spark).__module__:
        raise InputError(_CONNECT)
    if spark.sparkContext not in _shipped:
        spark.sparkContext.addPyFile(_archive().as_uri())
        _shipped.add(spark.sparkContext)
    return spark


def start_workers(spark: SparkSession) -> None:
    """Check the versions, while the side that the check leaves idle warms up in the background."""

    def warm_up() -> None:
        with suppress(Exception), step(spark, "start the Python workers"):  # a real job will report a failure
            if is_local(spark.sparkContext.master):
                spark.sparkContext.parallelize([], 1).count()
            else:  # the check starts the workers, and meanwhile this loads Spark SQL for the driver's tables
                spark.range(0)

    threading.Thread(target=warm_up, daemon=True).start()
    try:
        prepare(spark)
    finally:
        _checked.add(spark.sparkContext)  # a refused command still needs its session, to write its status file


def require_java() -> None:
    """Before Spark starts, which it would not with no Java or too old a one."""
    home = os.environ.get("JAVA_HOME")
    place = f"in JAVA_HOME ({home})" if home else "on the PATH"
    remedy = "Install Java 17 (`apt install openjdk-17-jre-headless`, `brew install openjdk@17`) or set JAVA_HOME."
    if not (java := shutil.which(os.path.join(home, "bin", "java") if home else "java")):
        raise InputError(f"Spark needs Java, and the driver has none {place}. {remedy}")
    version = _java_version(java)
    if version and compatibility.numbers(version) < (17,) and compatibility.numbers(pyspark.__version__) >= (4,):
        raise InputError(f"on the driver, Java {version} {place} is too old for Spark {pyspark.__version__}. {remedy}")


def _java_version(java: str) -> str | None:
    # Unlike -version, this starts no JVM.
    with suppress(OSError):
        said = subprocess.run([java, "-fullversion"], capture_output=True, text=True, errors="replace").stderr
        if match := re.search(r'version "([\d._]+)', said):
            return match[1]
    return None


def _importable() -> Path:
    """A folder or zip that holds this package alone. From its own files, Python and numba keep what they compile."""
    package = Path(__file__).resolve().parents[1]
    if not package.is_dir() or os.name == "nt":
        return _archive()
    (folder := _temporary_folder()).joinpath(package.name).symlink_to(package)
    return folder


def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="sparkcf-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _archive() -> Path:
    archive = _temporary_folder() / f"sparkcf-{uuid.uuid4().hex[:8]}.zip"
    with zipfile.ZipFile(archive, "w") as zipped:
        _add_sources(zipped, resources.files("sparkcf"), "sparkcf")
    return archive


def _add_sources(zipped: zipfile.ZipFile, folder: Any, name: str) -> None:
    # Through importlib.resources, because in cluster deploy mode the package is itself inside a zip.
    for entry in folder.iterdir():
        if entry.is_dir():
            _add_sources(zipped, entry, f"{name}/{entry.name}")
        elif entry.name.endswith(".py"):
            zipped.writestr(f"{name}/{entry.name}", entry.read_bytes())
