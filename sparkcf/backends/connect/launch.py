"""Opening a session on a Spark Connect server."""

import os
from typing import Any, cast

from pyspark.sql import SparkSession

from sparkcf.backends.failures import root_cause
from sparkcf.errors import InputError

CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"  # pyspark's functions look for it


def connect(url: str) -> SparkSession:
    if not url.startswith("sc://"):
        raise InputError("--remote takes the address of a Spark Connect server, such as sc://HOST:15002.")
    try:
        from pyspark.sql.connect.session import SparkSession as RemoteSession
    except ImportError as error:
        raise InputError(f"Spark Connect needs `pip install 'pyspark[connect]'`: {root_cause(error)}.") from None
    os.environ[CONNECT_MODE] = "1"
    spark = RemoteSession.builder.remote(url).create()
    _require_answer(spark)
    return cast(SparkSession, spark)


def _require_answer(spark: Any) -> None:
    """pyspark would keep trying for over ten minutes, in silence."""
    import grpc

    try:
        grpc.channel_ready_future(spark.client._channel).result(timeout=30)
    except grpc.FutureTimeoutError:
        spark.client.set_retry_policies([])
        raise OSError(f"no Spark Connect server answers at {spark.client.host}") from None
