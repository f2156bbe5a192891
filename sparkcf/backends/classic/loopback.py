"""Keeping local mode off the network, since neither Spark's pages nor its own ports ask for a password."""

from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext

_LOOPBACK = "127.0.0.1"
_VARIABLE = "SPARK_LOCAL_IP"


def loopback_defaults(conf: SparkConf) -> dict[str, str]:
    """Returns settings that keep the driver, its block manager and its pages on loopback, or where `conf` says."""
    jvm: Any = SparkContext._jvm
    if jvm.System.getenv(_VARIABLE):  # the JVM's own, which spark-env.sh may have set
        return {}
    address = conf.get("spark.driver.bindAddress", conf.get("spark.driver.host", _LOOPBACK))
    defaults = {"spark.driver.host": address}
    try:
        _set_variable(jvm, _VARIABLE, address)
    except Py4JError:  # this Java does not let us, so the pages would listen on every address
        defaults["spark.ui.enabled"] = "false"
    return defaults


def _set_variable(jvm: Any, name: str, value: str) -> None:
    """Sets a variable of the running JVM, whose pages take their address from the environment alone.

    The JVM starts before we can know its master.
    Java shows its environment as a read-only view of a map, which Spark's launcher opens to reflection.
    """
    view = jvm.System.getenv()
    viewed = view.getClass().getDeclaredField("m")
    viewed.setAccessible(True)
    viewed.get(view).put(name, value)
