"""Writing what a scoring command makes, to a folder or to the catalog."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from sparkcf.cli.status import GATE_STATUS, Failure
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
    output: Output | TableOutput,
    job: Job,
    tables: Mapping[str, Counted],
    command: str,
    force: bool,
    summarise: Callable[[], Any] = dict,
) -> None:
    """`tables` are by subfolder, or under "" for the output itself."""
    spark, name, version = job.stored.sparkSession, job.manifest["model"], job.manifest["version"]

    def checked_summary() -> dict[str, Any]:
        rows = sum(table.count_rows() for table in tables.values())
        summary = {"model": name, "version": version, "command": command, "rows": rows} | summarise()
        if not force and (loss := _loss(output.summary(), summary)):
            raise Failure(
                GATE_STATUS,
                f"the new scores were held back, and {output.target} is as it was: {loss}. Check the rules and "
                "--for-users. To replace it anyway, add --force.",
            )
        return summary

    with step(spark, "score and write"), showing_tasks(spark, f"Scoring with {name} version {version}"):
        if isinstance(output, TableOutput):
            output.replace(tables[""].rows, checked_summary)
            return
        with output.staged() as place:
            for folder, (rows, count_rows) in tables.items():
                rows.write.parquet((place / folder).uri)
                require_arrived(place / folder, count_rows(), output.target)
            (place / SUMMARY).write(json.dumps(checked_summary(), indent=1).encode())


def _loss(before: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """What readers of the output would lose. Pairs and audiences differ from run to run, so only lists are counted."""
    if not now["rows"] and before.get("rows"):
        return f"they have no rows, and would replace {before['rows']:,}"
    if {now["command"], before.get("command", "recommend")} != {"recommend"} or "users_scored" not in before:
        return None
    if now["users_scored"] < before["users_scored"] / 2:
        return (
            f"they have lists for {now['users_scored']:,} users, and would replace those of {before['users_scored']:,}"
        )
    was, is_now = (each["users_scored"] * (1 - each["basis"]["fallback"]) for each in (before, now))
    if is_now < was / 2:
        return f"{now['basis']['fallback']:.0%} of their rows are fallbacks, against {before['basis']['fallback']:.0%}"
    return None
