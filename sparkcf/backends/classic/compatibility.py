"""Refusing versions that do not work together, before a job fails on them in words that name no remedy.

Executors import this module to examine themselves, so it must import none of the libraries that it checks.
"""

import os
import re
import shutil
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pyspark
from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.sql import SparkSession
from pyspark.sql.pandas import utils as spark_requirements

from sparkcf.backends.failures import root_cause, step
from sparkcf.errors import InputError

# Our own minimums, as in pyproject.toml, which an install with --no-deps or an executor never sees.
OLDEST = {"numpy": "1.23", "scipy": "1.10", "pandas": "1.5", "pyarrow": "14"}
_OTHER_PYTHON = "name another Python in spark.pyspark.python"


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def check(spark: SparkSession, local: bool) -> None:
    """In local mode with the driver's own Python, this runs no job."""
    python, numpy, faults = examine()
    if faults:
        raise InputError(f"on the driver ({python}), {'; '.join(faults)}. Install what is needed there with pip.")
    with step(spark, "check the executors' versions"):
        _check_java(spark, local)
        if not (local and _is_this_python(spark.sparkContext.pythonExec)):
            _check_executors(spark.sparkContext, numpy)


def examine() -> tuple[str, str, list[str]]:
    """This process's Python, its numpy's version, and what is wrong with its libraries."""
    faults = [fault for name in OLDEST if (fault := _fault(name))]
    if numbers(pyspark.__version__) < (4,) and not find_spec("distutils"):
        version = ".".join(map(str, sys.version_info[:2]))
        faults.append(f"setuptools is missing, and Spark {pyspark.__version__} needs its distutils on Python {version}")
    return sys.executable, getattr(sys.modules.get("numpy"), "__version__", ""), faults


def _fault(name: str) -> str | None:
    needer, least = "sparkcf", OLDEST[name]
    if (sparks := _unmet_minimum_of_spark(name)) and numbers(sparks) > numbers(least):
        needer, least = f"Spark {pyspark.__version__}", sparks
    try:
        version = import_module(name).__version__
    except Exception as error:  # a build for another numpy raises all kinds
        absent = isinstance(error, ModuleNotFoundError) and error.name == name
        state = "is missing" if absent else f"fails to import ({root_cause(error)})"
    else:
        if numbers(version) >= numbers(least):
            return None
        state = f"{version} is too old"
    return f"{name} {state}, and {needer} needs {name}>={least}"


def _unmet_minimum_of_spark(name: str) -> str | None:
    """Spark tells its minimums only in the error for missing one."""
    try:
        getattr(spark_requirements, f"require_minimum_{name}_version", lambda: None)()
    except Exception as error:
        if match := re.search(r">= ([\d.]+) must be installed", str(error)):
            return match[1]
    return None


def _check_java(spark: SparkSession, local: bool) -> None:
    """Java's Arrow fails on Java 21 until its version 13. Spark 3.5 comes with 12, unless a platform replaced it."""
    if numbers(spark.version) >= (4,):
        return
    jvm: Any = spark.sparkContext._jvm
    arrow, key = None, "java.specification.version"
    with suppress(Py4JError):  # a platform may keep its Arrow under another name
        arrow = jvm.Class.forName("org.apache.arrow.memory.ArrowBuf").getPackage().getImplementationVersion()
    if not arrow or numbers(arrow) >= (13,):
        return
    if local:
        java, place, setting = jvm.System.getProperty(key), "the driver", "JAVA_HOME"
    else:
        asked = spark.range(1, numPartitions=1).selectExpr(f"reflect('java.lang.System', 'getProperty', '{key}')")
        java, place, setting = asked.collect()[0][0], "the executors", "their JAVA_HOME"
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
    """A task for each core: the workers are reused, so the first real job finds these imports done."""
    try:
        reports = context.parallelize([], context.defaultParallelism).mapPartitions(lambda _: [examine()]).collect()
    except Exception as error:
        if match := re.search(r"different version:? \(?(\d+)[., ]+(\d+)", str(error)):
            raise InputError(
                f"on the executors ({context.pythonExec}), Python is {match[1]}.{match[2]}, and Spark needs the "
                f"driver's {context.pythonVer}. Install that there, or {_OTHER_PYTHON}."
            ) from None
        if f'Cannot run program "{context.pythonExec}"' in str(error):
            raise InputError(
                f"on the executors, there is no Python to run at {context.pythonExec}. "
                f"Install Python {context.pythonVer} there, or {_OTHER_PYTHON}."
            ) from None
        raise
    for python, numpy, faults in reports:
        if numpy and numbers(numpy)[0] != numbers(driver_numpy)[0]:
            faults.append(
                f"numpy {numpy} cannot exchange arrays with the driver's numpy {driver_numpy}, "
                f"which needs numpy=={numbers(driver_numpy)[0]}.*"
            )
        if faults:
            raise InputError(
                f"on the executors ({python}), {'; '.join(faults)}. "
                f"Install what is needed on every node, or {_OTHER_PYTHON}."
            )
