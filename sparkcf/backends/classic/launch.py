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
    # DataFrame tasks set this. With the same environment, RDD tasks share their Python workers.
    "spark.executorEnv.SPARK_SIMPLIFIED_TRACEBACK": "1",
}


_WORKER_PATH = "spark.executorEnv.PYTHONPATH"
_SHORT_PATH = "/tmp"  # a socket's path has room for about 100 characters


def launch(name: str | None, verbose: bool, catalog: bool) -> SparkSession:
    """Local, unless the job was submitted to a cluster."""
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
    if is_local(master := conf.get("spark.master", "local[*]")):
        threading.Thread(target=spare_the_compiler, args=[SparkContext._gateway], daemon=True).start()
        defaults |= loopback_defaults(conf)
        defaults["spark.log.level"] = "WARN" if verbose else "OFF"  # on a cluster, its operators choose
        defaults |= {"spark.broadcast.compress": "false", "spark.broadcast.checksum": "false"}  # nothing travels
        # A stage that passes through Python twice starts two workers for each core, and idle ones keep their memory.
        defaults["spark.python.factory.idleWorkerMaxPoolSize"] = str(local_threads(master, os.cpu_count() or 1))
        defaults["spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL"] = "system"  # so that numpy reuses what Arrow frees
        if not conf.contains(_WORKER_PATH):
            defaults |= {
                _WORKER_PATH: str(importable()),
                "spark.python.daemon.module": "sparkcf.backends.classic.daemon",
                **_unix_sockets(),
            }
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    if conf.get("spark.app.name", "").endswith(("pyspark-shell", ".py")):
        conf.setAppName(name or "sparkcf")
    return SparkSession.builder.config(conf=conf).getOrCreate()


def _unix_sockets() -> dict[str, str]:
    """From Spark 4.1. Linux can deadlock a TCP connection that is full both ways, as one to a Python worker may be."""
    if not os.access(_SHORT_PATH, os.W_OK):
        return {}
    folder = tempfile.mkdtemp(prefix="sparkcf-", dir=_SHORT_PATH)  # private, since these sockets ask for no secret
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return {"spark.python.unix.domain.socket.enabled": "true", "spark.python.unix.domain.socket.dir": folder}


def running_session() -> SparkSession | None:
    """Whichever thread started it: Spark's own "active" session is per thread."""
    if not SparkContext._active_spark_context:
        return None
    return SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()


def require_java() -> None:
    """Before Spark starts, which it would not with no Java or too old a one."""
    home = os.environ.get("JAVA_HOME")
    place = f"in JAVA_HOME ({home})" if home else "on the PATH"
    remedy = "Install Java 17 (`apt install openjdk-17-jre-headless`, `brew install openjdk@17`) or set JAVA_HOME."
    if not (java := shutil.which(os.path.join(home, "bin", "java") if home else "java")):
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
