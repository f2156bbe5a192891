"""Writing what a scoring command makes, to a folder or to the catalog."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from sparkcf.engine.failures import step
from sparkcf.engine.job_progress import showing_tasks
from sparkcf.scoring.job import Job
from sparkcf.store.output import Output
from sparkcf.store.ownership import SUMMARY
from sparkcf.store.table_output import TableOutput
from sparkcf.store.version import require_arrived


class Counted(NamedTuple):
    rows: DataFrame
    count_rows: Callable[[], int]  # once they have been computed


def write_scores(
    output: Output | TableOutput, job: Job, tables: Mapping[str, Counted], summarise: Callable[[], Any] = dict
) -> None:
    """`tables` are by subfolder, or under "" for the output itself."""
    spark, about = job.stored.sparkSession, {"model": job.manifest["model"], "version": job.manifest["version"]}
    with step(spark, "score and write"), showing_tasks(spark, f"Scoring with {' version '.join(about.values())}"):
        if isinstance(output, TableOutput):
            output.replace(*tables[""], " ".join(about.values()))
            return
        with output.staged() as place:
            for name, (rows, count_rows) in tables.items():
                rows.write.parquet((place / name).uri)
                require_arrived(place / name, count_rows(), output.target)
            (place / SUMMARY).write(json.dumps(about | summarise(), indent=1).encode())
