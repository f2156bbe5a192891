"""One call of a command: its flags, settings and tables, and its Spark session."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pyspark.sql import SparkSession

from sparkcf.cli.flags import FLAGS, spelt
from sparkcf.core.task import EVENTS, RATINGS, Task
from sparkcf.data.columns import USUAL_NAMES, ColumnNames
from sparkcf.data.inputs import Inputs
from sparkcf.data.options import ROLES, Table, TableOptions
from sparkcf.data.sources import CATALOG_PREFIX, places_read, read_table
from sparkcf.engine import session
from sparkcf.engine.files import Location
from sparkcf.engine.jvm_loss import end_on_out_of_memory, is_alive
from sparkcf.errors import InputError
from sparkcf.store.folder import ModelFolder, require_outside_versions
from sparkcf.store.output import Output
from sparkcf.store.overlap import Source, require_not_inside, require_not_replaced
from sparkcf.store.table_output import TableOutput

_SETTING_FLAGS = ("side", "shards", "seed")
_WITHOUT_WORKERS = ("inspect", "rollback")


@dataclass
class Call:
    command: str
    given: dict[str, Any]  # on the command line
    configured: dict[str, Any]  # in the config file
    assigned: dict[str, Any]  # settings from --set
    file_settings: dict[str, Any]
    tables: dict[str, TableOptions]
    version: str | None = None  # of the model that was trained or used, for --status-file
    _started: list[SparkSession] = field(default_factory=list)

    def get(self, name: str) -> Any:
        """A flag beats the config file, which beats the default."""
        return self.given.get(name, self.configured.get(name, FLAGS[name].default if name in FLAGS else None))

    def require(self, *names: str) -> None:
        if missing := [spelt(name) for name in names if not self.get(name)]:
            raise InputError(f"{self.command} needs {' and '.join(missing)}. See `sparkcf {self.command} --help`.")

    @property
    def settings(self) -> dict[str, Any]:
        configured, given = (
            {name: flags[name] for name in _SETTING_FLAGS if name in flags} for flags in (self.configured, self.given)
        )
        return {**self.file_settings, **configured, **self.assigned, **given}

    @property
    def names(self) -> ColumnNames:
        return ColumnNames(*(self.get(f"{meaning}_col") for meaning in USUAL_NAMES))

    @property
    def task(self) -> Task:
        if not (self.get("ratings") or self.get("events")):
            raise InputError(f"{self.command} needs --ratings or --events. See `sparkcf {self.command} --help`.")
        return RATINGS if self.get("ratings") else EVENTS

    @cached_property
    def spark(self) -> SparkSession:
        was_running = session.running() is not None
        catalog = any(str(self.get(role)).startswith(CATALOG_PREFIX) for role in (*ROLES, "output"))
        spark = session.start(f"sparkcf {self.command}", "WARN" if self.get("verbose") else "OFF", catalog)
        if not was_running:
            self._started.append(spark)
            end_on_out_of_memory()
            if self.command not in _WITHOUT_WORKERS:
                session.start_workers(spark)
        return spark

    def table(self, role: str, names: ColumnNames | None = None) -> Any:
        """A Table, or None if the flag is absent."""
        if (source := self.get(role)) is None:
            return None
        table: Table = read_table(self.spark, source, role, self.tables.get(role, TableOptions()), names or self.names)
        return table

    def inputs(self) -> Inputs:
        main = {self.task.name: self.table(self.task.name)}
        resolved = Inputs(**main, names=self.names).resolved_names
        if self.task is RATINGS:
            main["events"] = self.table("events", replace(resolved, binding=False))
        others = {role: self.table(role, resolved) for role in ("users", "items", "user_kernel", "item_kernel")}
        return Inputs(**main, **others, names=self.names).with_unrated_as_events()

    def output(self, default: str = "") -> Output:
        """A folder that is replaced as a whole."""
        target = Location(self.spark, self._folder_path() or default)
        for source in self.sources:
            require_not_replaced("--output", target, source)
            require_not_inside("--output", target, source)
        require_outside_versions("--output", target)
        return Output(target, self.get("overwrite"))

    def scores_output(self) -> Output | TableOutput:
        if not (target := self.get("output")).startswith(CATALOG_PREFIX):
            return self.output()
        output = TableOutput(self.spark, target, self.get("overwrite"))
        for place in places_read(self.spark, target, "output", TableOptions()) if output.exists() else []:
            for source in self.sources:
                require_not_replaced("--output", place, source)
        return output

    def _folder_path(self) -> str:
        if str(path := self.get("output")).startswith(CATALOG_PREFIX):
            raise InputError(f"{self.command} writes a folder, so --output cannot be {path}. Give a path.")
        return path

    def model_folder(self) -> ModelFolder:
        """The --output of a training, which gains a version and loses old ones."""
        folder = ModelFolder(self.spark, self._folder_path())
        for source in self.sources:
            require_not_inside("--output", folder.root, source)
            for pruned in (folder.versions, folder.serving):
                require_not_replaced("--output", pruned, source)
        status_file = self.get("status_file")
        folder.require_trainable([Location(self.spark, status_file).name] if status_file else [])
        return folder

    @cached_property
    def sources(self) -> list[Source]:
        """Every place that this call reads."""
        given = {name: path for name in (*ROLES, "model", "folder", "data") if (path := self.get(name))}
        return [
            Source(path, place, is_table=name in ROLES)
            for name, path in given.items()
            for place in places_read(self.spark, path, name, self.tables.get(name, TableOptions()))
        ]

    def close(self) -> None:
        for spark in self._started:
            if is_alive():
                spark.stop()
