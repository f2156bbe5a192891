"""One call of a command: its flags, settings and tables, and its Spark session."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pyspark.sql import SparkSession

from sparkcf.cli.config import merged
from sparkcf.cli.flags import FLAGS, spelt
from sparkcf.core.task import EVENTS, RATINGS, Task
from sparkcf.data.columns import USUAL_NAMES, ColumnNames
from sparkcf.data.inputs import Inputs, beside
from sparkcf.data.interaction_tables import as_events, as_ratings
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
        """A flag beats the config file, which beats the default. But a rule is never dropped: the two add up."""
        if name in ("allow", "deny"):
            return list(dict.fromkeys([*self.configured.get(name, ()), *self.given.get(name, ())]))
        return self.given.get(name, self.configured.get(name, FLAGS[name].default if name in FLAGS else None))

    def require(self, *names: str) -> None:
        if missing := [spelt(name) for name in names if not self.get(name)]:
            raise InputError(f"{self.command} needs {' and '.join(missing)}. See `sparkcf {self.command} --help`.")

    @property
    def settings(self) -> dict[str, Any]:
        configured, given = (
            {name: flags[name] for name in _SETTING_FLAGS if name in flags} for flags in (self.configured, self.given)
        )
        return merged({**self.file_settings, **configured}, {**self.assigned, **given})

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
        catalog = any(path.startswith(CATALOG_PREFIX) for role in (*ROLES, "output") for path in self._paths(role))
        spark = session.start(f"sparkcf {self.command}", "WARN" if self.get("verbose") else "OFF", catalog)
        if not was_running:
            self._started.append(spark)
            end_on_out_of_memory()
            if self.command not in _WITHOUT_WORKERS:
                session.start_workers(spark)
        return spark

    def table(self, role: str, names: ColumnNames | None = None) -> Any:
        """A Table, or None if the flag is absent."""
        return next(iter(self.all_tables(role, names)), None)

    def all_tables(self, role: str, names: ColumnNames | None = None) -> list[Table]:
        options = self.tables.get(role, TableOptions())
        return [read_table(self.spark, path, role, options, names or self.names) for path in self._paths(role)]

    def _paths(self, name: str) -> list[str]:
        return paths if isinstance(paths := self.get(name), list) else [] if paths is None else [paths]

    def inputs(self) -> Inputs:
        main = (as_ratings if self.task is RATINGS else as_events)(self.table(self.task.name), self.names)
        tables = {role: self.table(role, main.names) for role in ("users", "items", "user_kernel", "item_kernel")}
        if self.task is RATINGS:
            tables["events"] = self.table("events", beside(main, self.names))
        return Inputs.of({**tables, self.task.name: main}, self.names)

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
        return [
            Source(path, place, is_table=name in ROLES)
            for name in (*ROLES, "model", "folder", "data")
            for path in filter(None, self._paths(name))
            for place in places_read(self.spark, path, name, self.tables.get(name, TableOptions()))
        ]

    def close(self) -> None:
        for spark in self._started:
            if is_alive():
                spark.stop()
