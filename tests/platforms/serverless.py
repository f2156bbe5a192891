"""`commands.py`, in a session that refuses what Databricks serverless does.

That is caching, REFRESH TABLE, nearly all settings, and writes by the generic JDBC source.
"""

import sys

from commands import run_all
from pyspark.errors import AnalysisException
from pyspark.sql.connect.catalog import Catalog
from pyspark.sql.connect.conf import RuntimeConf
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.readwriter import DataFrameWriter
from pyspark.sql.connect.session import SparkSession

POSTGRESQL_OPTIONS = {"host", "port", "database", "user", "password", "dbtable", "connectTimeout", "queryTimeout"}
POSTGRESQL_OPTIONS |= {"batchsize", "numPartitions", "isolationLevel", "truncate", "cascadeTruncate"}
spark_save, spark_sql = DataFrameWriter.save, SparkSession.sql


def refuse(*_, **__):
    raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS] This is not supported on serverless compute.")


def save(writer, *given, **options):
    """Spark's JDBC source stands in for the platform's `postgresql`."""
    write = writer._write
    if write.source == "jdbc":
        raise AnalysisException("[UNSUPPORTED_DATA_SOURCE_WRITE] The input query contains unsupported data source(s).")
    if write.source == "postgresql":
        assert write.options.keys() <= POSTGRESQL_OPTIONS
        host, port, database = map(write.options.pop, ("host", "port", "database"))
        writer.format("jdbc").options(url=f"jdbc:postgresql://{host}:{port}/{database}", driver="org.postgresql.Driver")
    return spark_save(writer, *given, **options)


def sql(spark, statement, *given, **options):
    if statement.lstrip().upper().startswith(("REFRESH", "CACHE", "UNCACHE", "CLEAR CACHE")):
        refuse()
    return spark_sql(spark, statement, *given, **options)


DataFrameWriter.save, SparkSession.sql = save, sql
for name in ("refreshTable", "refreshByPath", "cacheTable", "uncacheTable", "clearCache"):
    setattr(Catalog, name, refuse)
for name in ("cache", "persist", "unpersist", "checkpoint", "localCheckpoint"):
    setattr(DataFrame, name, refuse)
for name in ("set", "unset"):
    setattr(RuntimeConf, name, refuse)
get = RuntimeConf.get  # pyspark itself reads a few settings, which those platforms allow
RuntimeConf.get = lambda *given: (refuse if "sparkcf" in sys._getframe(1).f_globals["__name__"] else get)(*given)
run_all()
