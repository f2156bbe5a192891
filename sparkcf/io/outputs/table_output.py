"""A catalog table as a destination. Delta and Iceberg take the staged rows in a commit, and others by two renames."""

import json
import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkcf import __version__
from sparkcf.backends.failures import JAVA_ERRORS, explained, is_unsupported
from sparkcf.backends.settings import spark_setting
from sparkcf.errors import InputError
from sparkcf.io.outputs.delivery import entries
from sparkcf.io.outputs.replacement import COMPARED, Destination, OutputSummary, require_arrived
from sparkcf.io.sources import CATALOG_PREFIX, described

log = logging.getLogger(__name__)

# The properties of our tables.
_MARK = "sparkcf.version"
_ROWS = "sparkcf.rows"
_MODEL = "sparkcf.model"
_SUMMARY = "sparkcf.summary"
# What follows the table's name in those of its copies.
_STAGING = "__sparkcf_staging_"
_PREVIOUS = "__sparkcf_previous"

_ATOMIC_FORMATS = ("iceberg", "delta")
_COLUMN_MAPPING = "delta.columnMapping.mode"
_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")  # Delta takes these in a column's name only if it maps the names
_REFUSED_NAME = re.compile(r"INVALID_\w*COLUMN_NAME")


class TableOutput(Destination):
    def __init__(self, spark: SparkSession, target: str, overwrite: bool) -> None:
        self.target = target
        self.overwrite = overwrite
        self._spark = spark
        parts = target.removeprefix(CATALOG_PREFIX).split(".")
        if len(parts) > 3 or not all(re.fullmatch(r"\w+", part, re.ASCII) for part in parts):
            raise InputError(f"--output {target} must be table:DB.NAME, in letters, digits and underscores.")
        self._name = parts[-1]
        self._staging = f"{self._name}{_STAGING}{uuid.uuid4().hex[:8]}"
        self._is_staged = False
        self._new_properties: dict[str, str] = {}
        with self._catalog_errors():
            self._within = parts[:-1] or [spark.catalog.currentDatabase()]
            if not spark.catalog.databaseExists(self._quoted()):
                database = ".".join(self._within)
                raise InputError(f'--output {target} is in database "{database}", which does not exist. Create it.')
            self._recover()
            self.require_replaceable()

    def exists(self) -> bool:
        return self._exists(self._name)

    def summary(self) -> OutputSummary:
        properties = self._properties(self._name)
        summary: OutputSummary = json.loads(properties.get(_SUMMARY, "{}"))
        summary.setdefault("rows", int(properties.get(_ROWS, 0)))
        return summary

    def require_ours(self) -> None:
        if not self.exists():
            return
        properties = self._properties(self._name)
        if _ROWS not in properties:
            raise InputError(f"{self.target} already exists, and sparkcf did not write it. Choose another --output.")
        rows = self._count(self._name)
        if rows > int(properties[_ROWS]):
            raise InputError(
                f"{self.target} has {rows:,} rows, and sparkcf wrote only {int(properties[_ROWS]):,} of them. "
                "Choose another --output, or drop the table."
            )

    def claim(self) -> None:
        with self._catalog_errors():
            for row in self._spark.sql(f"SHOW TABLES IN {self._quoted()} LIKE '{self._name}{_STAGING}*'").collect():
                if _MARK in self._properties(row["tableName"]):
                    self._drop(row["tableName"])

    def is_superseded(self) -> bool:
        return self._is_staged and not self._exists(self._staging)

    def stage(self, subfolder: str, rows: DataFrame, members: str | None) -> int:
        with self._catalog_errors():
            self._create_empty(self._staging, rows.schema)
        self._is_staged = True
        rows.write.insertInto(self._quoted(self._staging))
        arrived = self._count(self._staging, members)
        table_rows = self._count(self._staging) if members else arrived
        self._new_properties[_ROWS] = str(table_rows)
        return arrived

    def require_arrived(self, arrived: int, written: int) -> None:
        require_arrived(arrived, written, self.target, "Use a warehouse that the driver and every executor share.")

    def mark(self, summary: OutputSummary) -> None:
        self._new_properties |= {
            _MARK: __version__,
            _SUMMARY: json.dumps({name: value for name, value in summary.items() if name in COMPARED}),
            _MODEL: f"{summary['model']} {summary['version']}",
        }

    def swap(self) -> None:
        with self._catalog_errors():
            if self._format in _ATOMIC_FORMATS:
                self._commit(self._new_properties)
            else:
                self._rename_into_place(self._new_properties)

    def discard(self) -> None:
        self._drop(self._staging)

    def _create_empty(self, staging: str, schema: StructType) -> None:
        """Makes a table that is marked before it holds a file, so that the next run can clear a killed one's."""
        if self._format in (None, *_ATOMIC_FORMATS):
            self._writer(self._spark.createDataFrame([], schema), staging, {_MARK: __version__}).create()
            self._format = self._format or self._provider(staging)
        else:  # a writer would fill the folder first, and only then tell the catalog of it
            self._spark.catalog.createTable(self._quoted(staging), source=self._format, schema=schema)
            self._set_properties(staging, {_MARK: __version__})

    def _commit(self, properties: dict[str, str]) -> None:
        """Copies the staged rows in one transaction, which keeps the table's history and grants."""
        name = self._name
        rows = self._spark.table(self._quoted(self._staging))
        if not self.exists():
            self._writer(rows, name, properties).create()
            return
        if rows.dtypes != self._spark.table(self._quoted(name)).dtypes:
            self._writer(rows, name, properties).replace()
            return
        # After a kill, the table must hold no more rows than it says that we wrote.
        if int(properties[_ROWS]) > int(self._properties(name)[_ROWS]):
            self._set_properties(name, {_ROWS: properties[_ROWS]})
        rows.writeTo(self._quoted(name)).overwrite(F.lit(True))
        self._set_properties(name, properties)

    def _writer(self, rows: DataFrame, name: str, properties: dict[str, str]) -> Any:
        writer = rows.writeTo(self._quoted(name))
        if self._format:
            writer = writer.using(self._format)
        for key, value in (properties | self._column_mapping(rows, name)).items():
            writer = writer.tableProperty(key, value)
        return writer

    def _column_mapping(self, rows: DataFrame, name: str) -> dict[str, str]:
        """Returns the property that Delta needs for these columns. Old readers cannot open a table that has it."""
        if self._format not in (None, "delta"):
            return {}
        mode = self._properties(name).get(_COLUMN_MAPPING, "none")
        if mode != "none":  # a table cannot go back
            return {_COLUMN_MAPPING: mode}
        return {_COLUMN_MAPPING: "name"} if any(map(_NEEDS_MAPPING.search, rows.columns)) else {}

    @cached_property
    def _format(self) -> str | None:
        """Returns the table's format, or else the one that its catalog is for. None if the platform will not say."""
        if self.exists():
            return self._provider(self._name)
        catalog = self._within[0] if len(self._within) > 1 else self._spark.catalog.currentCatalog()
        plugin = (spark_setting(self._spark, f"spark.sql.catalog.{catalog}") or "").lower()
        if "iceberg" in plugin:
            return "iceberg"
        if "delta" in plugin or "unity" in plugin:
            return "delta"
        return spark_setting(self._spark, "spark.sql.sources.default", with_default=True)

    def _provider(self, name: str) -> str | None:
        return described(self._spark, self._quoted(name)).get("Provider", "").lower() or None

    def _rename_into_place(self, properties: dict[str, str]) -> None:
        self._set_properties(self._staging, properties)
        try:
            if self.exists():
                self._rename(self._name, self._name + _PREVIOUS)
            self._rename(self._staging, self._name)
        except JAVA_ERRORS as error:
            remedy = (
                " If this catalog cannot rename tables, as Glue cannot, use an Iceberg or Delta catalog, or a folder."
            )
            raise explained(error, f"cannot replace {self.target}", remedy) from None
        finally:
            self._recover()

    def _recover(self) -> None:
        """Ends a swap that was cut short."""
        previous = self._name + _PREVIOUS
        if _MARK not in self._properties(previous):
            return
        if not self.exists():
            self._rename(previous, self._name)
            log.warning(f"a run stopped while replacing {self.target}; its old contents are back in place.")
        elif _MARK in self._properties(self._name):
            self._drop(previous)

    def _quoted(self, *name: str) -> str:
        return ".".join(f"`{part}`" for part in (*self._within, *name))

    def _exists(self, name: str) -> bool:
        return self._spark.catalog.tableExists(self._quoted(name))

    def _count(self, name: str, members: str | None = None) -> int:
        try:
            self._spark.catalog.refreshTable(self._quoted(name))
        except JAVA_ERRORS as error:
            if not is_unsupported(error):  # a platform that refuses this keeps no stale list of a table's files
                raise
        return entries(self._spark.table(self._quoted(name)), members)

    def _properties(self, name: str) -> dict[str, str]:
        if not self._exists(name):
            return {}
        rows = self._spark.sql(f"SHOW TBLPROPERTIES {self._quoted(name)}").collect()
        return {row["key"]: row["value"] for row in rows}

    def _set_properties(self, name: str, properties: dict[str, str]) -> None:
        literals = {key: re.sub(r"['\\]", r"\\\g<0>", value) for key, value in properties.items()}
        pairs = ", ".join(f"'{key}' = '{value}'" for key, value in literals.items())
        self._spark.sql(f"ALTER TABLE {self._quoted(name)} SET TBLPROPERTIES ({pairs})")

    def _rename(self, name: str, new_name: str) -> None:
        self._spark.sql(f"ALTER TABLE {self._quoted(name)} RENAME TO `{self._within[-1]}`.`{new_name}`")

    def _drop(self, name: str) -> None:
        if self._exists(name):
            purge = " PURGE" if self._format == "iceberg" else ""  # Iceberg would otherwise leave the files
            self._spark.sql(f"DROP TABLE {self._quoted(name)}{purge}")

    @contextmanager
    def _catalog_errors(self) -> Iterator[None]:
        try:
            yield
        except JAVA_ERRORS as error:
            remedy = " Choose another --output."
            if _REFUSED_NAME.search(str(error)):
                remedy = " Write to a folder, or rename that column in the training data and train again."
            raise explained(error, f"cannot write to {self.target}", remedy) from None
