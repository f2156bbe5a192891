"""Writing a DataFrame's rows into a PostgreSQL table, over a few connections."""

from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from pyspark.sql import DataFrame

from sparkcf.backends.failures import JAVA_ERRORS, is_unsupported
from sparkcf.errors import InputError
from sparkcf.io.expressions import column

_CONNECTIONS = "numPartitions"
_USUAL_CONNECTIONS = 4  # one for each scoring task could use up the server's
# Those of a URL's options that Databricks' own `postgresql` source takes on serverless compute.
_SERVERLESS_OPTIONS = ("user", "password", "connectTimeout", "queryTimeout", "batchsize", "isolationLevel")


def jdbc_options(address: str, given: Mapping[str, str]) -> dict[str, str]:
    """Returns the options of Spark's generic JDBC source, for reading and for writing."""
    return {**given, "url": address, "driver": "org.postgresql.Driver", "reWriteBatchedInserts": "true"}


class DatabaseWriter:
    """Uses Spark's JDBC source, or the platform's `postgresql` source where that one may not write."""

    def __init__(self, address: str, given: Mapping[str, str]) -> None:
        self._address = address
        self._given = dict(given)
        connections = self._given.pop(_CONNECTIONS, str(_USUAL_CONNECTIONS))
        if not connections.isdecimal() or int(connections) < 1:
            raise InputError(f"{_CONNECTIONS} in --output is how many connections write at once, so must be 1 or more.")
        self._connections = int(connections)
        self._source = "jdbc"
        self._options = jdbc_options(address, self._given)

    def create(self, table: str, like: DataFrame) -> None:
        """Makes an empty table with these columns, and so finds out which source may write."""
        empty = like.sparkSession.createDataFrame([], like.schema).coalesce(1)
        try:
            self._write(empty, table, "error")
        except JAVA_ERRORS as error:
            if not is_unsupported(error):
                raise
            self._source = "postgresql"
            self._options = self._serverless_options()
            self._write(empty, table, "error")

    def append(self, table: str, rows: DataFrame) -> None:
        # Each partition opens a connection. Spark's own limit would coalesce, and leave the scoring as few tasks.
        few_partitions = rows.repartition(self._connections, column(rows.columns[0]))
        self._write(few_partitions, table, "append")

    def _write(self, rows: DataFrame, table: str, mode: str) -> None:
        rows.write.format(self._source).options(dbtable=table, **self._options).mode(mode).save()

    def _serverless_options(self) -> dict[str, str]:
        # To leave out such an option as sslmode in silence would weaken what the user asked for.
        if others := [name for name in self._given if name not in _SERVERLESS_OPTIONS]:
            raise InputError(
                f"this platform refuses JDBC writes, and its own PostgreSQL writer does not take {', '.join(others)}. "
                "Take that out of the URL in --output, or run on dedicated compute."
            )
        url = urlsplit(self._address.removeprefix("jdbc:"))
        if not url.hostname or "," in url.netloc:
            raise InputError(
                "this platform refuses JDBC writes, and its own PostgreSQL writer takes exactly one host. "
                "Give --output as jdbc:postgresql://HOST/DATABASE?user=NAME."
            )
        place = {"host": url.hostname, "port": str(url.port or 5432), "database": unquote(url.path.lstrip("/"))}
        return place | self._given
