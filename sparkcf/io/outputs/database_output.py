"""A PostgreSQL table as a destination. It takes the rows of an unlogged staging table in one transaction.

Statements run as the opening of a JDBC read, which needs no access to the JVM and so works through Spark Connect too.
"""

import hashlib
import json
import logging
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast
from urllib.parse import unquote_plus

from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import types as T

from sparkcf import __version__
from sparkcf.backends.failures import JAVA_ERRORS, full_text, is_outage
from sparkcf.errors import InputError
from sparkcf.io.outputs.database_writer import DatabaseWriter, jdbc_options
from sparkcf.io.outputs.delivery import with_json_text
from sparkcf.io.outputs.replacement import COMPARED, Destination, OutputSummary, gave_way

log = logging.getLogger(__name__)

JDBC_PREFIX = "jdbc:"
_MARK = "sparkcf_version"
_LONGEST_NAME = 63
# Errors that a later run may not meet.
_TRANSIENT = re.compile(
    "terminating connection|system is|deadlock|I/O error|has been closed|No space left|staged rows were lost"
    "|too many clients|too many connections|remaining connection slots|no more connections allowed"
)


class _Comment(OutputSummary, total=False):
    """The table's comment, which proves it ours."""

    sparkcf_version: str
    table_rows: int  # fewer than `rows` if the lists are nested


class DatabaseOutput(Destination):
    flag = "--table"

    def __init__(self, spark: SparkSession, url: str, table: str | None, overwrite: bool) -> None:
        if not url.startswith(f"{JDBC_PREFIX}postgresql:") or "@" in url.partition("?")[0]:
            raise InputError(
                "--output jdbc: must be like jdbc:postgresql://HOST/DATABASE?user=NAME, with the password in "
                "PGPASSWORD. For another database, write --format csv and load that."
            )
        if not table or not re.fullmatch(rf"(\w{{1,{_LONGEST_NAME}}}\.)?\w{{1,{_LONGEST_NAME}}}", table, re.ASCII):
            raise InputError("--output jdbc: needs --table NAME or SCHEMA.NAME, in letters, digits and underscores.")
        address, _, query = url.partition("?")
        given = _options_in(query)
        self.target = f"table {table} of {address}"
        self.overwrite = overwrite
        self._spark = spark
        self._options = jdbc_options(address, given)
        self._writer = DatabaseWriter(address, given)
        *self._schema, self._name = table.lower().split(".")
        self._staging_prefix = f"sparkcf_staging_{hashlib.sha256(self._name.encode()).hexdigest()[:12]}_"
        self._staging = self._staging_prefix + uuid.uuid4().hex[:8]
        self._is_staged = False
        self._staged_rows = 0
        self._new_comment = ""
        self.require_replaceable()

    def exists(self) -> bool:
        return bool(self._columns(self._name))

    def summary(self) -> _Comment:
        comment = self._query(f"SELECT obj_description(to_regclass('{self._quoted(self._name)}'), 'pg_class')")[0][0]
        with suppress(ValueError, TypeError):
            found = json.loads(comment)
            if isinstance(found, dict) and _MARK in found:
                return cast(_Comment, found)
        return {}

    def require_ours(self) -> None:
        if not self.exists():
            return
        comment = self.summary()
        if not comment:
            raise InputError(f"{self.target} already exists, and sparkcf did not write it. Choose another --table.")
        rows = self._query(f"SELECT count(*) FROM {self._quoted(self._name)}")[0][0]
        if rows > comment["table_rows"]:
            raise InputError(
                f"{self.target} has {rows:,} rows, and sparkcf wrote only {comment['table_rows']:,} of them. "
                "Choose another --table, or drop it."
            )

    def claim(self) -> None:
        schema = f"'{self._schema[0]}'" if self._schema else "current_schema()"
        left = f"SELECT tablename FROM pg_tables WHERE schemaname = {schema} AND tablename ~ '^{self._staging_prefix}'"
        for (name,) in self._query(left):
            self._run(f"DROP TABLE IF EXISTS {self._quoted(name)}")

    def is_superseded(self) -> bool:
        return self._is_staged and not self._columns(self._staging)

    def stage(self, subfolder: str, rows: DataFrame, members: str | None) -> int:
        for name in rows.columns:
            if '"' in name or len(name.encode()) > _LONGEST_NAME:
                raise InputError(f"the column name {name!r} is too long for a database, or holds a quote. Rename it.")
        rows = with_json_text(rows, (T.MapType, T.StructType))
        staging = self._quoted(self._staging)
        self._create_unlogged(staging, rows)
        self._is_staged = True
        with self._database_errors():
            self._writer.append(staging, rows)
        size = f'sum(cardinality("{members}"))' if members else "count(*)"
        counts = self._query(f"SELECT count(*) AS held, coalesce({size}, 0) AS arrived FROM {staging}")[0]
        self._staged_rows = counts["held"]
        return counts["arrived"]

    def require_arrived(self, arrived: int, written: int) -> None:
        if arrived != written:  # a task that is tried again may insert its rows twice
            raise OSError(f"{arrived:,} rows arrived in {self.target} for {written:,}, so it was not replaced")

    def mark(self, summary: OutputSummary) -> None:
        kept = {name: value for name, value in summary.items() if name in ("model", "version", *COMPARED)}
        self._new_comment = json.dumps({_MARK: __version__, "table_rows": self._staged_rows, **kept})

    def swap(self) -> None:
        table = self._quoted(self._name)
        staging = self._quoted(self._staging)
        if self._columns(self._name) == self._columns(self._staging):
            # Replacing the rows keeps the table's grants, indexes and views, and lets readers go on meanwhile.
            self._allow_published_deletes(table)
            steps = [
                f"LOCK TABLE {table} IN EXCLUSIVE MODE",
                f"DELETE FROM {table}",
                f"INSERT INTO {table} SELECT * FROM {staging}",
            ]
        else:
            steps = [f"DROP TABLE IF EXISTS {table}", f"CREATE TABLE {table} AS SELECT * FROM {staging}"]
        literal = self._new_comment.replace("'", "''")
        # A crash of the database empties an unlogged table.
        require_staged = (
            f"DO $$ BEGIN IF (SELECT count(*) FROM {staging}) <> {self._staged_rows} "
            "THEN RAISE 'the staged rows were lost'; END IF; END $$"
        )
        self._run("BEGIN", require_staged, *steps, f"COMMENT ON TABLE {table} IS '{literal}'", "COMMIT")

    def discard(self) -> None:
        with suppress(OSError, InputError):  # the next run clears what is left
            self._run(f"DROP TABLE IF EXISTS {self._quoted(self._staging)}")

    def _create_unlogged(self, staging: str, like: DataFrame) -> None:
        with self._database_errors():
            self._writer.create(staging, like)
        # No publication holds an unlogged table. A subscriber would stop at the first row of a table that it lacks.
        self._run(f"ALTER TABLE {staging} SET UNLOGGED")
        if self._query(f"SELECT 1 FROM pg_class WHERE oid = to_regclass('{staging}') AND relpersistence <> 'u'"):
            raise InputError(
                f"cannot write to {self.target}: this platform did not pass sparkcf's statements on to the database. "
                f"Drop {staging}, and write to a catalog table or a folder instead."
            )

    def _allow_published_deletes(self, table: str) -> None:
        """Gives a published table a replica identity, without which PostgreSQL deletes none of its rows."""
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
            causes = re.findall(r"PSQLException: (.+)", text)
            if not causes:
                raise
            if re.search(rf'{self._staging_prefix}\w+" does not exist', text):  # a later run has dropped it
                raise gave_way(self.target) from None
            message = f"cannot write to {self.target}: {causes[-1].rstrip('. ')}"
            if is_outage(error) or _TRANSIENT.search(message):
                raise OSError(message) from None
            raise InputError(f"{message}.") from None


def _options_in(query: str) -> dict[str, str]:
    """Returns the options in a URL's query, with the password from PGPASSWORD if it has none.

    They go to Spark apart from the URL: Spark hides an option called password, but a driver's error may quote a URL.
    """
    options = {"password": os.environ.get("PGPASSWORD", "")}
    for assignment in query.split("&"):
        name, _, value = assignment.partition("=")
        if name:
            options[name] = unquote_plus(value)
    if not options["password"]:
        del options["password"]
    return options
