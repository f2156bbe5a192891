"""Keeping Java's optimising compiler off the code that loads classes and plans jobs.

In local mode it would take a tenth of two cores from the Python workers, and a run is too short to earn that back.
"""

import json
import tempfile
from contextlib import suppress
from typing import Any

from py4j.protocol import Py4JError

_RARELY_HOT = (
    "java/io/Object",
    "java/lang/Class",
    "java/lang/invoke/",
    "java/lang/reflect/",
    "java/net/UR",
    "java/util/jar/",
    "java/util/zip/ZipFile",
    "jdk/internal/jimage/",
    "jdk/internal/loader/",
    "jdk/internal/org/",
    "org/antlr/",
    "org/apache/hadoop/conf/",
    "org/apache/hadoop/shaded/",
    "org/apache/spark/sql/catalyst/trees/",
    "org/apache/xbean/",
    "org/codehaus/",
    "py4j/",
    "scala/reflect/",
    "sun/invoke/",
)


def spare_the_compiler(gateway: Any) -> str | None:
    """Sends HotSpot a directive, since spark-submit has started the JVM already. Returns its reply, if any."""
    java = gateway.jvm.java
    text = java.lang.String

    def array(*values: Any, kind: Any = java.lang.Object) -> Any:
        made = gateway.new_array(kind, len(values))
        made[:] = values
        return made

    with suppress(Py4JError, OSError), tempfile.NamedTemporaryFile("w") as file:
        json.dump([{"match": [f"{prefix}*.*" for prefix in _RARELY_HOT], "c2": {"Exclude": True}}], file)
        file.flush()
        # Through the interface, since the server's own class is closed to py4j.
        methods = java.lang.Class.forName("javax.management.MBeanServerConnection").getMethods()
        invoke = next(method for method in methods if method.getName() == "invoke")
        commands = gateway.jvm.javax.management.ObjectName("com.sun.management:type=DiagnosticCommand")
        arguments = array(array(file.name, kind=text))
        types = array("[Ljava.lang.String;", kind=text)
        server = java.lang.management.ManagementFactory.getPlatformMBeanServer()
        return invoke.invoke(server, array(commands, "compilerDirectivesAdd", arguments, types))
    return None
