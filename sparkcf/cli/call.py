"""One call of a command: its flags, settings and tables, and its Spark session."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pyspark.sql import SparkSession

from sparkcf.backends import session
from sparkcf.backends.backend import SparkBackend
from sparkcf.backends.connect.launch import CONNECT_MODE
from sparkcf.backends.jvm_loss import end_on_out_of_memory, is_alive
from sparkcf.backends.scratch import Scratch
from sparkcf.backends.session import backend_of, location
from sparkcf.cli.config import TomlValue, merged
from sparkcf.cli.flags import FLAGS, spelt
from sparkcf.dataset.inputs import TRAINING_ROLES, Inputs
from sparkcf.errors import InputError
from sparkcf.io.column_names import USUAL_NAMES, ColumnNames
from sparkcf.io.outputs.database_output import JDBC_PREFIX, DatabaseOutput
from sparkcf.io.outputs.folder_output import FolderOutput
from sparkcf.io.outputs.overlap import Source, require_not_inside, require_not_replaced
from sparkcf.io.outputs.replacement import Destination
from sparkcf.io.outputs.table_output import TableOutput
from sparkcf.io.reader import TableReader
from sparkcf.io.roles import ROLES
from sparkcf.io.sources import CATALOG_PREFIX, places_read
from sparkcf.io.table import TableOptions
from sparkcf.io.typed.typed_files import restoring_settings
from sparkcf.scoring.rules import RULES
from sparkcf.scoring.rules.tables import as_paths
from sparkcf.store.folder import SCRATCH, ModelFolder, require_outside_versions

_SETTING_FLAGS = ("side", "shards", "seed")
_NO_FOLDERS = (CATALOG_PREFIX, JDBC_PREFIX)
_WITHOUT_WORKERS = ("inspect", "rollback")


@dataclass
class Call:
    command: str
    given: dict[str, Any]  # flags on the command line
    configured: dict[str, Any]  # flags in the config file
    assigned: dict[str, TomlValue]  # settings from --set
    file_settings: dict[str, TomlValue]
    tables: dict[str, TableOptions]
    version: str | None = None  # of the model that was trained or used, for --status-file
    _on_close: ExitStack = field(default_factory=ExitStack)

    def get(self, name: str) -> Any:
        """Returns a flag's value from the command line, or else the config file or the default. Rules add up."""
        if name == "lists":
            return as_paths([self.given.get(name) or self.configured.get(name, [])])
        if name == "features":
            return as_paths([self.given.get(name) or self.configured.get(name, [])]) or None
        if name in RULES:
            texts = [flags[name] for flags in (self.configured, self.given) if flags.get(name)]
            return RULES[name].parse(texts) if texts else None
        default = FLAGS[name].default if name in FLAGS else None
        return self.given.get(name, self.configured.get(name, default))

    def require(self, *names: str) -> None:
        if missing := [spelt(name) for name in names if not self.get(name)]:
            raise InputError(f"{self.command} needs {' and '.join(missing)}. See `sparkcf {self.command} --help`.")

    @property
    def settings(self) -> dict[str, TomlValue]:
        """Returns the config file's settings, overridden by the command line's. A few flags are settings too."""
        configured = {name: self.configured[name] for name in _SETTING_FLAGS if name in self.configured}
        given = {name: self.given[name] for name in _SETTING_FLAGS if name in self.given}
        return merged(self.file_settings | configured, self.assigned | given)

    @property
    def names(self) -> ColumnNames:
        return ColumnNames(*(self.get(f"{meaning}_col") for meaning in USUAL_NAMES))

    @property
    def output_folder(self) -> str | None:
        """Returns --output, unless it is a table."""
        output = self.get("output")
        return None if str(output).startswith(_NO_FOLDERS) else output

    @cached_property
    def spark(self) -> SparkSession:
        """Returns the session, which is started on first use and stopped by `close` unless it was running."""
        if CONNECT_MODE not in os.environ:  # the caller may go on with a classic session
            self._on_close.callback(os.environ.pop, CONNECT_MODE, None)
        was_running = not self.get("remote") and session.running() is not None
        catalog = any(path.startswith(CATALOG_PREFIX) for role in (*ROLES, "output") for path in self._paths(role))
        spark = session.start(f"sparkcf {self.command}", self.get("verbose"), catalog, self.get("remote"))
        if was_running:
            self._on_close.enter_context(restoring_settings(spark))
        else:
            self._on_close.callback(_stop, spark)
            end_on_out_of_memory()
            if self.command not in _WITHOUT_WORKERS:
                session.start_workers(spark)
        if self.output_folder:
            self._on_close.enter_context(self._scratch_beside(backend_of(spark), self.output_folder))
        return spark

    @contextmanager
    def _scratch_beside(self, backend: SparkBackend, output: str) -> Iterator[None]:
        """Puts the scratch folder on the output's file system, which the driver and executors must share anyway."""

        def root() -> str:
            folder = backend.location(output)
            if self.command == "train":
                return (folder / SCRATCH).uri
            return (folder.parent / f".{folder.name}.sparkcf-scratch").uri

        before = backend.scratch
        backend.scratch = Scratch(backend.location, root)
        try:
            yield
        finally:
            backend.scratch.close()
            backend.scratch = before

    def _paths(self, name: str) -> list[str]:
        given = self.get(name) or []
        return list(map(os.fspath, given if isinstance(given, list) else [given]))

    def flags(self, *names: str) -> dict[str, Any]:
        return {name: self.get(name) for name in names}

    @property
    def reader(self) -> TableReader:
        return TableReader(self.spark, self.names, self.tables)

    def inputs(self) -> Inputs:
        return Inputs.read(self.reader, self.flags(*TRAINING_ROLES))

    def output(self, default: str = "") -> FolderOutput:
        """Returns --output as a folder that is replaced as a whole, once it is known to be apart from the inputs."""
        target = location(self.spark, self._folder_path() or default)
        for source in self.sources:
            require_not_replaced("--output", target, source)
            require_not_inside("--output", target, source)
        require_outside_versions("--output", target)
        return FolderOutput(target, self.get("overwrite"), self.get("format"))

    def scores_output(self) -> Destination:
        """Returns --output as a folder, a catalog table or a database table."""
        target = self.get("output")
        if target.startswith(_NO_FOLDERS) and self.get("format") != "parquet":
            raise InputError("--format is for an --output that is a folder. Leave it out.")
        if target.startswith(JDBC_PREFIX):
            return DatabaseOutput(self.spark, target, self.get("table"), self.get("overwrite"))
        if "table" in self.given:
            raise InputError("--table needs --output jdbc:URL. For Spark's catalog, write --output table:DB.NAME.")
        if not target.startswith(CATALOG_PREFIX):
            return self.output()
        output = TableOutput(self.spark, target, self.get("overwrite"))
        if output.exists():
            for place in places_read(self.spark, target, TableOptions()):
                for source in self.sources:
                    require_not_replaced("--output", place, source)
        return output

    def _folder_path(self) -> str:
        path = self.get("output")
        if str(path).startswith(_NO_FOLDERS):
            raise InputError(f"{self.command} writes a folder, so --output cannot be {path}. Give a path.")
        return path

    def model_folder(self) -> ModelFolder:
        """Returns the --output of a training, which gains a version and loses old ones."""
        folder = ModelFolder(location(self.spark, self._folder_path()))
        for source in self.sources:
            require_not_inside("--output", folder.root, source)
            for pruned in (folder.versions, folder.serving):
                require_not_replaced("--output", pruned, source)
        status_file = self.get("status_file")
        folder.require_trainable([location(self.spark, status_file).name] if status_file else [])
        return folder

    @cached_property
    def sources(self) -> list[Source]:
        """Returns every place that this call reads."""
        return [
            Source(path, place, is_table=name in ROLES)
            for name in (*ROLES, "model", "folder", "data")
            for path in filter(None, self._paths(name))
            for place in places_read(self.spark, path, self.tables.get(name, TableOptions()))
        ]

    def close(self) -> None:
        self._on_close.close()


def _stop(spark: SparkSession) -> None:
    with suppress(Exception):  # the JVM or the server may have gone, which the job has reported
        if is_alive():
            spark.stop()
