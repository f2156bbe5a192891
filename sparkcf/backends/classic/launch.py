"""Starting classic Spark."""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from sparkcf.backends.classic.cluster import is_local, local_threads
from sparkcf.backends.classic.jit import spare_the_compiler
from sparkcf.backends.classic.loopback import loopback_defaults
from sparkcf.backends.libraries import numbers
from sparkcf.backends.package import importable
from sparkcf.errors import InputError

_COMMAND_LINE_DEFAULTS = {
    "spark.sql.legacy.javaCharsets": "true",  # Spark 4 otherwise refuses windows-1252
    "spark.rdd.compress": "false",  # cached shards are read in every round
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(4 << 20),  # larger ones swell the heap, and are no quicker
    # DataFrame tasks set this. With the same environment, RDD tasks share their Python workers.
    "spark.executorEnv.SPARK_SIMPLIFIED_TRACEBACK": "1",
}


_WORKER_PATH = "spark.executorEnv.PYTHONPATH"
_SHORT_PATH = "/tmp"  # a socket's path has room for about 100 characters


def launch(name: str | None, verbose: bool, catalog: bool) -> SparkSession:
    """Returns a new session, which is local unless the job was submitted to a cluster."""
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if not submitted:
        require_java()
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # Spark's ALS overflows the usual stack. Starting the JVM now also lets SparkConf see spark-submit's options.
    SparkContext._ensure_initialized(conf=SparkConf(False).set("spark.driver.defaultJavaOptions", "-Xss16m"))
    conf = SparkConf()
    if not submitted:  # pyspark takes itself for a shell, and turns Spark's own bar on
        conf.set("spark.ui.showConsoleProgress", "false")
    defaults = dict(_COMMAND_LINE_DEFAULTS)
    if catalog:
        defaults["spark.sql.catalogImplementation"] = "hive"
    master = conf.get("spark.master", "local[*]")
    if is_local(master):
        threading.Thread(target=spare_the_compiler, args=[SparkContext._gateway], daemon=True).start()
        defaults |= _local_defaults(conf, master, verbose)
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    if conf.get("spark.app.name", "").endswith(("pyspark-shell", ".py")):
        conf.setAppName(name or "sparkcf")
    return SparkSession.builder.config(conf=conf).getOrCreate()


def _local_defaults(conf: SparkConf, master: str, verbose: bool) -> dict[str, str]:
    """Returns the settings that suit local mode. On a cluster, its operators choose."""
    defaults = loopback_defaults(conf) | {
        "spark.log.level": "WARN" if verbose else "OFF",
        # Nothing travels.
        "spark.broadcast.compress": "false",
        "spark.broadcast.checksum": "false",
        # A stage that passes through Python twice starts two workers for each core, and idle ones keep their memory.
        "spark.python.factory.idleWorkerMaxPoolSize": str(local_threads(master, os.cpu_count() or 1)),
        "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",  # so that numpy reuses what Arrow frees
    }
    if not conf.contains(_WORKER_PATH):
        defaults[_WORKER_PATH] = str(importable())
        defaults["spark.python.daemon.module"] = "sparkcf.backends.classic.daemon"
        defaults |= _unix_sockets()
    return defaults


def _unix_sockets() -> dict[str, str]:
    """Returns the settings under which Spark 4.1 and later reach Python workers through Unix sockets.

    Linux can deadlock a TCP connection that is full both ways, as one to a Python worker may be.
    """
    if not os.access(_SHORT_PATH, os.W_OK):
        return {}
    folder = tempfile.mkdtemp(prefix="sparkcf-", dir=_SHORT_PATH)  # private, since these sockets ask for no secret
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return {"spark.python.unix.domain.socket.enabled": "true", "spark.python.unix.domain.socket.dir": folder}


def running_session() -> SparkSession | None:
    """Returns the running session, whichever thread started it. Spark's own "active" session is per thread."""
    if not SparkContext._active_spark_context:
        return None
    return SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()


def require_java() -> None:
    """Refuses a missing or old Java, on which Spark would fail to start."""
    home = os.environ.get("JAVA_HOME")
    place = f"in JAVA_HOME ({home})" if home else "on the PATH"
    remedy = "Install Java 17 (`apt install openjdk-17-jre-headless`, `brew install openjdk@17`) or set JAVA_HOME."
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    if not java:
        raise InputError(f"Spark needs Java, and the driver has none {place}. {remedy}")
    version = _java_version(java)
    if version and numbers(version) < (17,) and numbers(pyspark.__version__) >= (4,):
        raise InputError(f"on the driver, Java {version} {place} is too old for Spark {pyspark.__version__}. {remedy}")


def _java_version(java: str) -> str | None:
    # Unlike -version, this starts no JVM.
    with suppress(OSError):
        said = subprocess.run([java, "-fullversion"], capture_output=True, text=True, errors="replace").stderr
        if match := re.search(r'version "([\d._]+)', said):
            return match[1]
    return None
