"""Checking the Java and the Python of a classic Spark cluster, before any data is read."""

import os
import re
import shutil
import sys
from contextlib import suppress
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.sql import SparkSession

from sparkcf.backends.classic.cluster import cores_per_executor, executor_count
from sparkcf.backends.failures import step
from sparkcf.backends.libraries import OTHER_PYTHON, examine, numbers, require_on_driver, require_on_executors
from sparkcf.errors import InputError


def check(spark: SparkSession, local: bool) -> None:
    """Refuses versions that do not work together. In local mode with the driver's own Python, this runs no job."""
    numpy = require_on_driver()
    with step(spark, "check the executors' versions"):
        _check_java(spark, local)
        if not (local and _is_this_python(spark.sparkContext.pythonExec)):
            _check_executors(spark.sparkContext, numpy)


def _check_java(spark: SparkSession, local: bool) -> None:
    """Refuses Java 21 with a Java Arrow older than 13. Spark 3.5 comes with 12, unless a platform replaced it."""
    if numbers(spark.version) >= (4,):
        return
    jvm: Any = spark.sparkContext._jvm
    key = "java.specification.version"
    arrow = None
    with suppress(Py4JError):  # a platform may keep its Arrow under another name
        arrow = jvm.Class.forName("org.apache.arrow.memory.ArrowBuf").getPackage().getImplementationVersion()
    if not arrow or numbers(arrow) >= (13,):
        return
    if local:
        java = jvm.System.getProperty(key)
        place, setting = "the driver", "JAVA_HOME"
    else:
        asked = spark.range(1, numPartitions=1).selectExpr(f"reflect('java.lang.System', 'getProperty', '{key}')")
        java = asked.collect()[0][0]
        place, setting = "the executors", "their JAVA_HOME"
    if numbers(java) >= (21,):
        raise InputError(
            f"on {place}, Java {java} is too new for the Arrow {arrow} in Spark {spark.version}. "
            f"Point {setting} at Java 17, or use Spark 4."
        )


def _is_this_python(command: str) -> bool:
    # By folder, since an environment's Python is a link to one with other libraries.
    path = shutil.which(command)
    if not path or os.path.dirname(os.path.abspath(path)) != os.path.dirname(sys.executable):
        return False
    return os.path.samefile(path, sys.executable)


def _check_executors(context: SparkContext, driver_numpy: str) -> None:
    """Examines the libraries in a task for each core. Workers are reused, so the first job finds them imported."""
    try:
        reports = (
            context.parallelize([], max(executor_count(context), 1) * cores_per_executor(context))
            .mapPartitions(lambda _: [examine()])
            .collect()
        )
    except Exception as error:
        if match := re.search(r"different version:? \(?(\d+)[., ]+(\d+)", str(error)):
            raise InputError(
                f"on the executors ({context.pythonExec}), Python is {match[1]}.{match[2]}, and Spark needs the "
                f"driver's {context.pythonVer}. Install that there, or {OTHER_PYTHON}."
            ) from None
        if f'Cannot run program "{context.pythonExec}"' in str(error):
            raise InputError(
                f"on the executors, there is no Python to run at {context.pythonExec}. "
                f"Install Python {context.pythonVer} there, or {OTHER_PYTHON}."
            ) from None
        raise
    require_on_executors(reports, driver_numpy)
