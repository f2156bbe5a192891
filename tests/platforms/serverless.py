"""`commands.py`, in a session that refuses what serverless platforms do: caching, and nearly all settings."""

from commands import run_all
from pyspark.errors import AnalysisException
from pyspark.sql.connect.conf import RuntimeConf
from pyspark.sql.connect.dataframe import DataFrame


def refuse(*_, **__):
    raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] This is not supported on serverless compute.")


for name in ("cache", "persist", "unpersist", "checkpoint", "localCheckpoint"):
    setattr(DataFrame, name, refuse)
for name in ("get", "set", "unset"):
    setattr(RuntimeConf, name, refuse)
run_all()
