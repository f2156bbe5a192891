"""Three nights of training from a table and scoring into one, while a reader counts its rows.

On later nights the id column has a space in its name, and then its old name again. Prints JSON last.
"""

import json
import sys
import threading

from commands import run
from pyspark.sql import SparkSession

database, kind, log, model = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
spark.sql(f"CREATE NAMESPACE {database}")
spark.read.parquet(log).writeTo(f"{database}.events").using(kind).create()
events, scores, counts, ended = f"table:{database}.events", f"{database}.scores", set(), threading.Event()


def read():
    reader = spark.newSession()
    while not ended.wait(0.5):
        try:
            reader.catalog.refreshTable(scores)
            counts.add(reader.table(scores).count())
        except Exception as error:
            counts.add(str(error))


statuses, watcher = [], threading.Thread(target=read)
for night, flags in enumerate([["--top-k", "2"], ["--top-k", "3"], ["--top-k", "1", "--explain"]]):
    statuses.append(run(["train", "trending", "--events", events, "--output", model]))
    statuses.append(run(["recommend", "--model", model, "--output", f"table:{scores}", "--overwrite", *flags]))
    if not night:
        watcher.start()
ended.set()
watcher.join()
folder = spark.sql(f"DESCRIBE TABLE EXTENDED {database}.events").where("col_name = 'Location'").first()[1]
statuses.append(run(["train", "trending", "--events", events, "--output", f"{folder}/model"]))
statuses.append(run(["recommend", "--model", model, "--output", events, "--overwrite"]))
spaced = spark.read.parquet(log).withColumnRenamed("user_id", "Customer ID")
spaced.write.parquet(f"{model}-events")
renamed = ["--events", f"{model}-events", "--user-col", "Customer ID", "--output", f"{model}-renamed"]
statuses.append(run(["train", "trending", *renamed]))
columns = []
for each in (f"{model}-renamed", f"{model}-renamed", model):
    statuses.append(run(["recommend", "--model", each, "--output", f"table:{scores}", "--overwrite", "--top-k", "1"]))
    columns.append(spark.table(scores).columns[0])
history = spark.table(f"{scores}.snapshots") if kind == "iceberg" else spark.sql(f"DESCRIBE HISTORY {scores}")
found = {"statuses": statuses, "counts": list(counts), "last": spark.table(scores).count(), "columns": columns}
print(json.dumps(found | {"snapshots": history.count()}))
