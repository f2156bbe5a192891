"""Refusing libraries that do not work together, before a job fails on them in words that name no remedy.

Executors import this module to examine themselves, so it must import none of the libraries that it checks.
"""

import re
import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec

import pyspark
from pyspark.sql.pandas import utils as spark_requirements

from sparkcf.backends.failures import root_cause
from sparkcf.errors import InputError

# Our own minimums, as in pyproject.toml, which an install with --no-deps or an executor never sees.
OLDEST = {"numpy": "1.23", "scipy": "1.10", "pandas": "1.5", "pyarrow": "14"}


OTHER_PYTHON = "name another Python in spark.pyspark.python"


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def examine() -> tuple[str, str, list[str]]:
    """Returns this process's Python, its numpy's version, and what is wrong with its libraries."""
    faults = list(filter(None, map(_fault, OLDEST)))
    if numbers(pyspark.__version__) < (4,) and not find_spec("distutils"):
        version = ".".join(map(str, sys.version_info[:2]))
        faults.append(f"setuptools is missing, and Spark {pyspark.__version__} needs its distutils on Python {version}")
    return sys.executable, getattr(sys.modules.get("numpy"), "__version__", ""), faults


def _fault(name: str) -> str | None:
    needer, least = "sparkcf", OLDEST[name]
    sparks = _unmet_minimum_of_spark(name)
    if sparks and numbers(sparks) > numbers(least):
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
    """Returns the version that Spark needs, if this one is older. Spark tells that only in its error."""
    try:
        getattr(spark_requirements, f"require_minimum_{name}_version", lambda: None)()
    except Exception as error:
        if match := re.search(r">= ([\d.]+) must be installed", str(error)):
            return match[1]
    return None


def require_on_driver() -> str:
    """Refuses the driver's libraries if they cannot work, and returns its numpy's version."""
    python, numpy, faults = examine()
    if faults:
        raise InputError(f"on the driver ({python}), {'; '.join(faults)}. Install what is needed there with pip.")
    return numpy


def require_on_executors(reports: Iterable[tuple[str, str, list[str]]], driver_numpy: str) -> None:
    for python, numpy, faults in reports:
        if numpy and numbers(numpy)[0] != numbers(driver_numpy)[0]:
            faults.append(
                f"numpy {numpy} cannot exchange arrays with the driver's numpy {driver_numpy}, "
                f"which needs numpy=={numbers(driver_numpy)[0]}.*"
            )
        if faults:
            raise InputError(
                f"on the executors ({python}), {'; '.join(faults)}. "
                f"Install what is needed on every node, or {OTHER_PYTHON}."
            )
