"""A catalog table that is replaced only if it is ours, and only once its successor is complete."""

import json
import logging
import re
import uuid
from collections.abc import Callable, Iterator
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
from sparkcf.io.outputs.ownership import COMPARED, gave_way
from sparkcf.io.sources import CATALOG_PREFIX, described

log = logging.getLogger(__name__)

_MARK, _ROWS, _MODEL, _SUMMARY = "sparkcf.version", "sparkcf.rows", "sparkcf.model", "sparkcf.summary"
_ATOMIC_FORMATS = ("iceberg", "delta")
_STAGING, _PREVIOUS = "__sparkcf_staging_", "__sparkcf_previous"
_COLUMN_MAPPING = "delta.columnMapping.mode"
_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")  # Delta takes these in a column's name only if it maps the names
_REFUSED_NAME = re.compile(r"INVALID_\w*COLUMN_NAME")


class TableOutput:
    """Checks the name at once, so that a bad one is found before any work."""

    def __init__(self, spark: SparkSession, target: str, overwrite: bool) -> None:
        self.target, self._spark, self._overwrite = target, spark, overwrite
        *within, self._name = parts = target.removeprefix(CATALOG_PREFIX).split(".")
        if len(parts) > 3 or not all(re.fullmatch(r"\w+", part, re.ASCII) for part in parts):
            raise InputError(f"--output {target} must be table:DB.NAME, in letters, digits and underscores.")
        with self._catalog_errors():
            self._within = within or [spark.catalog.currentDatabase()]
            if not spark.catalog.databaseExists(self._quoted()):
                database = ".".join(self._within)
                raise InputError(f'--output {target} is in database "{database}", which does not exist. Create it.')
            self._recover()
            self._require_replaceable()

    def exists(self) -> bool:
        return self._exists(self._name)

    def summary(self) -> dict[str, Any]:
        """Of the rows that it holds now."""
        properties = self._properties(self._name)
        return {"rows": int(properties.get(_ROWS, 0))} | json.loads(properties.get(_SUMMARY, "{}"))

    def replace(self, rows: DataFrame, summarise: Callable[[], dict[str, Any]], members: str | None = None) -> None:
        """`summarise` is called once they are written, and may still stop the swap."""
        staging = f"{self._name}{_STAGING}{uuid.uuid4().hex[:8]}"
        with self._catalog_errors():
            self._drop_staging()
            self._create_empty(staging, rows.schema)
        try:
            with self._giving_way(staging):
                rows.write.insertInto(self._quoted(staging))
                summary = summarise()
                arrived = self._count(staging, members)
                self._require_arrived(arrived, summary["rows"])
            counts = {name: summary[name] for name in COMPARED if name in summary}
            properties = {
                _MARK: __version__,
                _ROWS: str(self._count(staging) if members else arrived),
                _SUMMARY: json.dumps(counts),
            }
            properties[_MODEL] = f"{summary['model']} {summary['version']}"
            self._require_replaceable()
            with self._catalog_errors():
                (self._commit if self._format in _ATOMIC_FORMATS else self._swap_in)(staging, properties)
        finally:
            self._drop(staging)

    def _create_empty(self, staging: str, schema: StructType) -> None:
        """Marked before it holds a file, so that the next run can clear what a killed one leaves."""
        if self._format in (None, *_ATOMIC_FORMATS):
            self._writer(self._spark.createDataFrame([], schema), staging, {_MARK: __version__}).create()
            self._format = self._format or self._provider(staging)
        else:  # a writer would fill the folder first, and only then tell the catalog of it
            self._spark.catalog.createTable(self._quoted(staging), source=self._format, schema=schema)
            self._set_properties(staging, {_MARK: __version__})

    def _commit(self, staging: str, properties: dict[str, str]) -> None:
        """In one transaction, which keeps the table's history and grants."""
        rows, name = self._spark.table(self._quoted(staging)), self._name
        if not self.exists():
            return self._writer(rows, name, properties).create()
        if rows.dtypes != self._spark.table(self._quoted(name)).dtypes:
            return self._writer(rows, name, properties).replace()
        # After a kill, the table must hold no more rows than it says that we wrote.
        if int(properties[_ROWS]) > int(self._properties(name)[_ROWS]):
            self._set_properties(name, {_ROWS: properties[_ROWS]})
        rows.writeTo(self._quoted(name)).overwrite(F.lit(True))
        self._set_properties(name, properties)

    def _writer(self, rows: DataFrame, name: str, properties: dict[str, str]) -> Any:
        writer = rows.writeTo(self._quoted(name))
        writer = writer.using(self._format) if self._format else writer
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
        """The table's own, or else the one that its catalog is for. None if the platform will not say."""
        if self.exists():
            return self._provider(self._name)
        catalog = self._within[0] if len(self._within) > 1 else self._spark.catalog.currentCatalog()
        plugin = (spark_setting(self._spark, f"spark.sql.catalog.{catalog}") or "").lower()
        usual = spark_setting(self._spark, "spark.sql.sources.default", with_default=True)
        return "iceberg" if "iceberg" in plugin else "delta" if "delta" in plugin or "unity" in plugin else usual

    def _provider(self, name: str) -> str | None:
        return described(self._spark, self._quoted(name)).get("Provider", "").lower() or None

    def _require_arrived(self, arrived: int, count: int) -> None:
        if arrived < count:
            raise InputError(
                f"only {arrived:,} of the {count:,} rows that the executors wrote arrived in {self.target}, "
                "so nothing was replaced. Use a warehouse that the driver and every executor share."
            )

    def _swap_in(self, staging: str, properties: dict[str, str]) -> None:
        self._set_properties(staging, properties)
        try:
            if self.exists():
                self._rename(self._name, self._name + _PREVIOUS)
            self._rename(staging, self._name)
        except JAVA_ERRORS as error:
            remedy = (
                " If this catalog cannot rename tables, as Glue cannot, use an Iceberg or Delta catalog, or a folder."
            )
            raise explained(error, f"cannot replace {self.target}", remedy) from None
        finally:
            self._recover()

    def _recover(self) -> None:
        """End a swap that was cut short."""
        if _MARK not in self._properties(previous := self._name + _PREVIOUS):
            return
        if not self.exists():
            self._rename(previous, self._name)
            log.warning(f"a run stopped while replacing {self.target}; its old contents are back in place.")
        elif _MARK in self._properties(self._name):
            self._drop(previous)

    def _require_replaceable(self) -> None:
        if not self.exists():
            return
        if _ROWS not in (properties := self._properties(self._name)):
            raise InputError(f"{self.target} already exists, and sparkcf did not write it. Choose another --output.")
        if (rows := self._count(self._name)) > int(properties[_ROWS]):
            raise InputError(
                f"{self.target} has {rows:,} rows, and sparkcf wrote only {int(properties[_ROWS]):,} of them. "
                "Choose another --output, or drop the table."
            )
        if not self._overwrite:
            raise InputError(
                f"{self.target} already exists. Add --overwrite to replace it, or choose another --output."
            )

    def _drop_staging(self) -> None:
        for row in self._spark.sql(f"SHOW TABLES IN {self._quoted()} LIKE '{self._name}{_STAGING}*'").collect():
            if _MARK in self._properties(row["tableName"]):
                self._drop(row["tableName"])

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
        rows = self._spark.sql(f"SHOW TBLPROPERTIES {self._quoted(name)}").collect() if self._exists(name) else []
        return {row["key"]: row["value"] for row in rows}

    def _set_properties(self, name: str, properties: dict[str, str]) -> None:
        literals = {key: re.sub(r"['\\]", r"\\\g<0>", value) for key, value in properties.items()}
        pairs = ", ".join(f"'{key}' = '{value}'" for key, value in literals.items())
        self._spark.sql(f"ALTER TABLE {self._quoted(name)} SET TBLPROPERTIES ({pairs})")

    def _rename(self, name: str, new_name: str) -> None:
        self._spark.sql(f"ALTER TABLE {self._quoted(name)} RENAME TO `{self._within[-1]}`.`{new_name}`")

    def _drop(self, name: str) -> None:
        if self._exists(name):  # Iceberg would otherwise leave the files
            self._spark.sql(f"DROP TABLE {self._quoted(name)}{' PURGE' * (self._format == 'iceberg')}")

    @contextmanager
    def _giving_way(self, staging: str) -> Iterator[None]:
        """A later run drops this one's staging table, which fails whatever was using it."""
        try:
            yield
        except Exception:
            if not self._exists(staging):
                raise gave_way(self.target) from None
            raise

    @contextmanager
    def _catalog_errors(self) -> Iterator[None]:
        try:
            yield
        except JAVA_ERRORS as error:
            remedy = " Choose another --output."
            if _REFUSED_NAME.search(str(error)):
                remedy = " Write to a folder, or rename that column in the training data and train again."
            raise explained(error, f"cannot write to {self.target}", remedy) from None
