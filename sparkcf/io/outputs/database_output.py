"""A PostgreSQL table that is replaced only if it is ours, in one transaction.

Statements run as the opening of a JDBC read, which needs no access to the JVM and so works through Spark Connect too.
"""

import hashlib
import json
import logging
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote_plus

from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import types as T

from sparkcf import __version__
from sparkcf.backends.failures import JAVA_ERRORS, full_text, is_outage
from sparkcf.errors import InputError
from sparkcf.io.outputs.database_writer import DatabaseWriter, jdbc_options
from sparkcf.io.outputs.delivery import with_json_text
from sparkcf.io.outputs.ownership import COMPARED, gave_way

log = logging.getLogger(__name__)

JDBC_PREFIX = "jdbc:"
_MARK = "sparkcf_version"
_LONGEST_NAME = 63
_PASSING = re.compile(
    "terminating connection|system is|deadlock|I/O error|has been closed|No space left|staged rows were lost"
    "|too many clients|too many connections|remaining connection slots|no more connections allowed"
)


class DatabaseOutput:
    """Checks the table at once, so that a bad one is found before any work."""

    def __init__(self, spark: SparkSession, url: str, table: str | None, overwrite: bool) -> None:
        if not url.startswith(f"{JDBC_PREFIX}postgresql:") or "@" in url.partition("?")[0]:
            raise InputError(
                "--output jdbc: must be like jdbc:postgresql://HOST/DATABASE?user=NAME, with the password in "
                "PGPASSWORD. For another database, write --format csv and load that."
            )
        if not table or not re.fullmatch(rf"(\w{{1,{_LONGEST_NAME}}}\.)?\w{{1,{_LONGEST_NAME}}}", table, re.ASCII):
            raise InputError("--output jdbc: needs --table NAME or SCHEMA.NAME, in letters, digits and underscores.")
        address, _, query = url.partition("?")
        # Spark hides an option called password, but a driver's error may quote the whole URL.
        given = {
            name: unquote_plus(value) for name, _, value in (each.partition("=") for each in query.split("&")) if name
        }
        given = {"password": os.environ.get("PGPASSWORD", ""), **given}
        if not given["password"]:
            del given["password"]
        self._options = jdbc_options(address, given)
        self._writer = DatabaseWriter(address, given)
        *self._schema, self._name = table.lower().split(".")
        self._staging = f"sparkcf_staging_{hashlib.sha256(self._name.encode()).hexdigest()[:12]}_"
        self.target, self._spark, self._overwrite = f"table {table} of {address}", spark, overwrite
        self._require_replaceable()

    def summary(self) -> dict[str, Any]:
        """Of the rows that it holds now. It is the table's comment."""
        comment = self._query(f"SELECT obj_description(to_regclass('{self._quoted(self._name)}'), 'pg_class')")[0][0]
        with suppress(ValueError, TypeError):
            if _MARK in (found := json.loads(comment)):
                return dict(found)
        return {}

    def replace(self, rows: DataFrame, summarise: Callable[[], dict[str, Any]], members: str | None = None) -> None:
        """`summarise` is called once they are written, and may still stop the swap."""
        if odd := [name for name in rows.columns if '"' in name or len(name.encode()) > _LONGEST_NAME]:
            raise InputError(f"the column name {odd[0]!r} is too long for a database, or holds a quote. Rename it.")
        schema = f"'{self._schema[0]}'" if self._schema else "current_schema()"
        left = f"SELECT tablename FROM pg_tables WHERE schemaname = {schema} AND tablename ~ '^{self._staging}'"
        for (name,) in self._query(left):
            self._run(f"DROP TABLE IF EXISTS {self._quoted(name)}")
        staging = self._quoted(staged := self._staging + uuid.uuid4().hex[:8])
        try:
            self._stage(with_json_text(rows, (T.MapType, T.StructType)), staging)
            summary, size = summarise(), f'sum(cardinality("{members}"))' if members else "count(*)"
            count, arrived = self._query(f"SELECT count(*) AS held, coalesce({size}, 0) AS arrived FROM {staging}")[0]
            if arrived != summary["rows"]:
                raise OSError(
                    f"{arrived:,} rows arrived in {self.target} for {summary['rows']:,}, so it was not replaced"
                )
            kept: dict[str, Any] = {name: summary[name] for name in ("model", "version", *COMPARED) if name in summary}
            self._require_replaceable()
            self._swap_in(staged, {_MARK: __version__, "table_rows": count, **kept})
        finally:
            with suppress(OSError, InputError):  # the next run clears what is left
                self._run(f"DROP TABLE IF EXISTS {staging}")

    def _stage(self, rows: DataFrame, staging: str) -> None:
        with self._database_errors():
            self._writer.create(staging, rows)
        # No publication holds an unlogged table. A subscriber would stop at the first row of a table that it lacks.
        self._run(f"ALTER TABLE {staging} SET UNLOGGED")
        if self._query(f"SELECT 1 FROM pg_class WHERE oid = to_regclass('{staging}') AND relpersistence <> 'u'"):
            raise InputError(
                f"cannot write to {self.target}: this platform did not pass sparkcf's statements on to the database. "
                f"Drop {staging}, and write to a catalog table or a folder instead."
            )
        with self._database_errors():
            self._writer.append(staging, rows)

    def _swap_in(self, staged: str, comment: dict[str, Any]) -> None:
        """Replacing the rows keeps the table's grants, indexes and views, and lets readers go on meanwhile."""
        table, staging = self._quoted(self._name), self._quoted(staged)
        if self._columns(self._name) == self._columns(staged):
            self._allow_published_deletes(table)
            steps = [
                f"LOCK TABLE {table} IN EXCLUSIVE MODE",
                f"DELETE FROM {table}",
                f"INSERT INTO {table} SELECT * FROM {staging}",
            ]
        else:
            steps = [f"DROP TABLE IF EXISTS {table}", f"CREATE TABLE {table} AS SELECT * FROM {staging}"]
        literal = json.dumps(comment).replace("'", "''")
        # A crash of the database empties an unlogged table.
        require_staged = (
            f"DO $$ BEGIN IF (SELECT count(*) FROM {staging}) <> {comment['table_rows']} "
            "THEN RAISE 'the staged rows were lost'; END IF; END $$"
        )
        self._run("BEGIN", require_staged, *steps, f"COMMENT ON TABLE {table} IS '{literal}'", "COMMIT")

    def _allow_published_deletes(self, table: str) -> None:
        """PostgreSQL deletes no row of a published table unless it can tell the subscribers which row that was."""
        lacks_identity = self._query(
            f"SELECT 1 FROM pg_class WHERE oid = to_regclass('{table}') "
            "AND relreplident <> 'f' AND pg_get_replica_identity_index(oid) IS NULL "
            "AND EXISTS (SELECT FROM pg_publication_tables JOIN pg_publication USING (pubname) WHERE pubdelete "
            "AND tablename = relname AND to_regnamespace(quote_ident(schemaname)) = relnamespace)"
        )
        if lacks_identity:
            # In a transaction of its own, since its lock keeps readers out.
            self._run(f"ALTER TABLE {table} REPLICA IDENTITY FULL")
            log.warning(
                f"{self.target} is published and has no primary key, so its replica identity is now FULL. "
                "Subscribers follow a large table faster if you add a primary key and set the identity to DEFAULT."
            )

    def _require_replaceable(self) -> None:
        if not self._columns(self._name):
            return
        if not (summary := self.summary()):
            raise InputError(f"{self.target} already exists, and sparkcf did not write it. Choose another --table.")
        if (rows := self._query(f"SELECT count(*) FROM {self._quoted(self._name)}")[0][0]) > summary["table_rows"]:
            raise InputError(
                f"{self.target} has {rows:,} rows, and sparkcf wrote only {summary['table_rows']:,} of them. "
                "Choose another --table, or drop it."
            )
        if not self._overwrite:
            raise InputError(f"{self.target} already exists. Add --overwrite to replace it, or choose another --table.")

    def _columns(self, name: str) -> list[Row]:
        return self._query(
            "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute "
            f"WHERE attrelid = to_regclass('{self._quoted(name)}') AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )

    def _quoted(self, name: str) -> str:
        return ".".join(f'"{part}"' for part in (*self._schema, name))

    def _run(self, *statements: str) -> None:
        self._query("SELECT 1", sessionInitStatement="; ".join(statements))

    def _query(self, query: str, **options: str) -> list[Row]:
        with self._database_errors():
            return self._spark.read.format("jdbc").options(query=query, **self._options, **options).load().collect()

    @contextmanager
    def _database_errors(self) -> Iterator[None]:
        try:
            yield
        except JAVA_ERRORS as error:
            text = full_text(error)
            if re.search(r"ClassNotFoundException.*org\.postgresql", text):
                raise InputError(
                    "Spark lacks PostgreSQL's JDBC driver. Give spark-submit its jar with --jars, or add "
                    "--packages org.postgresql:postgresql:42.7.8."
                ) from None
            if not (causes := re.findall(r"PSQLException: (.+)", text)):
                raise
            if re.search(rf'{self._staging}\w+" does not exist', text):  # a later run has dropped it
                raise gave_way(self.target) from None
            message = f"cannot write to {self.target}: {causes[-1].rstrip('. ')}"
            raise (
                OSError(message) if is_outage(error) or _PASSING.search(message) else InputError(f"{message}.")
            ) from None
