"""`commands.py`, in a session that refuses what serverless platforms do: caching, and nearly all settings."""

import sys

from commands import run_all
from pyspark.errors import AnalysisException
from pyspark.sql.connect.conf import RuntimeConf
from pyspark.sql.connect.dataframe import DataFrame


def refuse(*_, **__):
    raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] This is not supported on serverless compute.")


for name in ("cache", "persist", "unpersist", "checkpoint", "localCheckpoint"):
    setattr(DataFrame, name, refuse)
for name in ("set", "unset"):
    setattr(RuntimeConf, name, refuse)
get = RuntimeConf.get  # pyspark itself reads a few settings, which those platforms allow
RuntimeConf.get = lambda *given: (refuse if "sparkcf" in sys._getframe(1).f_globals["__name__"] else get)(*given)
run_all()
