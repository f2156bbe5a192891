"""Iceberg and Delta tables as input and output. They lag behind Spark, so this runs on Spark 3.5."""

import json

import pandas as pd
import pytest

from tests.platforms.servers import HERE, jars, python_with
from tests.processes import Process

pytestmark = pytest.mark.platforms

CATALOGS = {
    "iceberg": (
        "lake.shop",
        {
            "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.lake.type": "hadoop",  # it cannot rename a table
            "spark.sql.catalog.lake.warehouse": "WAREHOUSE",
        },
    ),
    "delta": (
        "shop",
        {
            "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.sql.warehouse.dir": "WAREHOUSE",
            "spark.databricks.delta.snapshotPartitions": "1",
        },
    ),
}


@pytest.mark.parametrize("kind", CATALOGS)
def test_three_nights_never_show_a_reader_part_of_a_table_and_leave_no_copy(kind, log, tmp_path):
    tools, (database, conf) = (
        python_with("spark-3.5", "pyspark==3.5.5", "scipy", "pandas", "pyarrow", "setuptools"),
        CATALOGS[kind],
    )
    conf = conf | {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "2", "spark.log.level": "OFF"}
    home = next(tools.parent.glob("lib/python*/site-packages/pyspark"))
    command = [home / "bin/spark-submit", "--master", "local[2]", "--driver-class-path"]
    command += [":".join(str(jar) for jar in jars("lakehouse") if kind in jar.name)]
    for name, value in conf.items():
        command += ["--conf", f"{name}={value.replace('WAREHOUSE', str(tmp_path / 'warehouse'))}"]
    command += [HERE / "lakehouse_nights.py", database, kind, log / "events", tmp_path / "model"]
    printed = Process(command, tmp_path / "log", SPARK_HOME=home, PYSPARK_PYTHON=tools / "python").finish()
    found = json.loads(next(line for line in printed.splitlines() if line.startswith('{"statuses')))
    users = pd.read_parquet(log / "events")["user_id"].nunique()
    assert found["statuses"] == [0] * 6 + [2, 2] + [0] * 4, printed
    assert found["columns"] == ["Customer ID", "Customer ID", "user_id"]
    assert {2 * users, 3 * users} <= set(found["counts"]) <= {users, 2 * users, 3 * users} and found["last"] == users
    assert found["snapshots"] >= 3 and {each.name for each in tmp_path.glob("warehouse/shop*/*")} == {
        "events",
        "scores",
    }
