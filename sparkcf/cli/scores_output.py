"""Writing what a scoring command makes, to a folder, the catalog or a database."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pyspark.sql import DataFrame

from sparkcf.api.model import Model
from sparkcf.backends.failures import step
from sparkcf.backends.session import backend_of
from sparkcf.cli.call import Call
from sparkcf.cli.status import GATE_STATUS, Failure
from sparkcf.io.outputs.database_output import DatabaseOutput
from sparkcf.io.outputs.delivery import nested, write_rows
from sparkcf.io.outputs.folder_output import Output
from sparkcf.io.outputs.ownership import SUMMARY
from sparkcf.io.outputs.table_output import TableOutput
from sparkcf.scoring.losses import loss_in_words
from sparkcf.scoring.summary import ScoreCounter, describe
from sparkcf.store.version import ModelVersion, require_arrived


class ScoresWriter:
    """For the rows of one call of its `model`, which counts them as they are written."""

    def __init__(self, output: Output | TableOutput | DatabaseOutput, version: ModelVersion, call: Call) -> None:
        reader, self._format, self._nested = call.reader, call.get("format"), call.get("nested")
        self.output, self.counter = output, ScoreCounter(backend_of(reader.spark))
        self.model = Model(version, reader, self.counter)
        self._version, self._spark, self._force = version, reader.spark, call.get("force")
        self._top_k = call.get("top_k")

    def write_summarised(self, rows: DataFrame, command: str) -> None:
        manifest = self._version.manifest
        summarise = partial(self.counter.summary, manifest["data"]["example_user"], self._version.scorer.item_ids[0])
        self.write({"": rows}, command, summarise)
        print(describe(summarise(), manifest["model"], manifest["version"]), f"Wrote {self.output.target}", sep="\n")

    def write_counted(self, rows: DataFrame, command: str) -> None:
        self.write({"": rows}, command, lambda: {"lists_asked": self.counter.lists_asked})
        print(f"Wrote {self.counter.rows():,} rows to {self.output.target}")

    def write(self, tables: Mapping[str, DataFrame], command: str, summarise: Callable[[], Any] = dict) -> None:
        """`tables` are by subfolder, or under "" for the output itself."""
        output, name, version = self.output, self._version.manifest["model"], self._version.manifest["version"]
        members = ("users" if command == "audience" else "items") if self._nested else None
        tables = {folder: nested(rows, members) if members else rows for folder, rows in tables.items()}

        def checked_summary() -> dict[str, Any]:
            rows = sum(map(self.counter.rows, tables))
            summary = {"model": name, "version": version, "command": command, "rows": rows} | summarise()
            if not self._force and (loss := loss_in_words(output.summary(), summary, self._top_k)):
                raise Failure(
                    GATE_STATUS,
                    f"the new scores were held back, and {output.target} is as it was: {loss}. Check the rules and "
                    "--for-users. To replace it anyway, add --force.",
                )
            return summary

        with (
            step(self._spark, "score and write"),
            backend_of(self._spark).showing_tasks(f"Scoring with {name} version {version}"),
        ):
            if not isinstance(output, Output):
                output.replace(tables[""], checked_summary, members)
                return
            with output.staged() as place:
                arrived = {
                    folder: write_rows(rows, place / folder, self._format, members) for folder, rows in tables.items()
                }
                for folder, count in arrived.items():
                    require_arrived(count, self.counter.rows(folder), output.target)
                (place / SUMMARY).write(json.dumps(checked_summary(), indent=1).encode())
