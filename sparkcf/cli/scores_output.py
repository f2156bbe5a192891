"""Writing what a scoring command makes, to a folder, the catalog or a database."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

from pyspark.sql import DataFrame

from sparkcf.api.model import Model
from sparkcf.backends.failures import step
from sparkcf.backends.session import backend_of
from sparkcf.cli.call import Call
from sparkcf.cli.status import GATE_STATUS, Failure
from sparkcf.io.outputs.delivery import nested
from sparkcf.io.outputs.replacement import Destination, OutputSummary, replace_scores
from sparkcf.scoring.output_gate import why_held_back
from sparkcf.scoring.summary import ScoreCounter, ScoringSummary, describe, warn_of_unmet_reserves
from sparkcf.store.version import ModelVersion

_Details = Callable[[], OutputSummary | ScoringSummary]  # gives the rest of the summary, once the rows are counted


class ScoresWriter:
    """A writer for the rows of one call of its `model`, which counts them as they are written."""

    def __init__(self, output: Destination, version: ModelVersion, call: Call) -> None:
        self.output = output
        self.counter = ScoreCounter(backend_of(call.spark))
        self.model = Model(version, call.reader, self.counter)
        self._version = version
        self._call = call

    def write_summarised(self, rows: DataFrame, command: str) -> None:
        """Writes users' scores, and prints their summary."""
        self.write({"": rows}, command, self._summary_of_users)
        manifest = self._version.manifest
        print(describe(self._summary_of_users(), manifest["model"], manifest["version"]))
        print(f"Wrote {self.output.target}")

    def write_counted(self, rows: DataFrame, command: str) -> None:
        """Writes the lists of items, baskets or a visitor, and prints how many rows they have."""
        self.write({"": rows}, command, lambda: OutputSummary(lists_asked=self.counter.lists_asked))
        print(f"Wrote {self.counter.rows():,} rows to {self.output.target}")

    def write(self, tables: Mapping[str, DataFrame], command: str, details: _Details = OutputSummary) -> None:
        """Replaces the output by the tables, which are keyed by subfolder, or by "" for the output itself."""
        members = None
        if self._call.get("nested"):
            members = "users" if command == "audience" else "items"
            tables = {subfolder: nested(rows, members) for subfolder, rows in tables.items()}
        spark = self._call.spark
        manifest = self._version.manifest
        summarise = partial(self._checked_summary, list(tables), command, details)
        with (
            step(spark, "score and write"),
            backend_of(spark).showing_tasks(f"Scoring with {manifest['model']} version {manifest['version']}"),
        ):
            replace_scores(self.output, tables, self.counter.rows, summarise, members)
        warn_of_unmet_reserves(self.counter)

    def _checked_summary(self, subfolders: list[str], command: str, details: _Details) -> OutputSummary:
        """Returns the summary of the staged scores, or holds them back if they are much smaller than the old ones."""
        manifest = self._version.manifest
        rows = sum(self.counter.rows(subfolder) for subfolder in subfolders)
        summary = OutputSummary(model=manifest["model"], version=manifest["version"], command=command, rows=rows)
        summary.update(cast(OutputSummary, details()))
        if self._call.get("force"):
            return summary
        if loss := why_held_back(self.output.summary(), summary, self._call.get("top_k")):
            raise Failure(
                GATE_STATUS,
                f"the new scores were held back, and {self.output.target} is as it was: {loss}. Check the rules and "
                "--for-users. To replace it anyway, add --force.",
            )
        return summary

    def _summary_of_users(self) -> ScoringSummary:
        return self.counter.summary(self._version.manifest["data"]["example_user"], self._version.scorer.item_ids[0])
