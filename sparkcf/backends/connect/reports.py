"""What tasks report to the client of a Spark Connect server, beside the rows that they make."""

import logging
import pickle
from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from sparkcf.backends.backend import Accumulator, Batches, MakeTable, T

log = logging.getLogger(__name__)

_REPORTS = "_sparkcf_reports"


class ObservedAccumulator(Accumulator[T]):
    """Its values ride on rows of their own, which an observation collects and a filter then drops."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, T] = {}
        self._tables: list[_ObservedTable] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return ObservedAccumulator, ()

    def add(self, key: Hashable, value: T) -> None:
        self._waiting[key] = value

    def values(self) -> list[T]:
        by_key: dict[Hashable, T] = {}
        for table in self._tables:
            for report in table.reports:
                by_key |= pickle.loads(report)
        return list(by_key.values())

    def table(self, make: MakeTable, function: Batches, schema: str) -> DataFrame:
        table = _ObservedTable(make(partial(self._with_reports, function), f"{schema}, {_REPORTS} binary"))
        self._tables.append(table)
        return table.rows

    def _with_reports(self, function: Batches, given: Any) -> Iterator[pa.RecordBatch]:
        for batch in function(given):
            names = [*batch.schema.names, _REPORTS]
            yield pa.record_batch([*batch.columns, pa.nulls(len(batch), pa.binary())], names)
            if self._waiting:
                yield pa.record_batch(
                    [*(pa.nulls(1, each.type) for each in batch.columns), [pickle.dumps(self._waiting)]], names
                )
                self._waiting.clear()


class _ObservedTable:
    """Parts a table's own rows from the reports among them."""

    def __init__(self, mixed: DataFrame) -> None:
        self._mixed = mixed
        self._observation = Observation()
        observed = mixed.observe(self._observation, F.collect_list(_REPORTS).alias(_REPORTS))
        self.rows = observed.where(F.isnull(_REPORTS)).drop(_REPORTS)

    @cached_property
    def reports(self) -> list[bytes]:
        """Returns those that were observed as the rows were written, or else computes them again."""
        observed = self._observation.get
        if _REPORTS in observed:
            return observed[_REPORTS]
        # Before Spark 4.2 a server drops an observation that is 100 ms late (SPARK-54279). Some writers pass none on.
        log.info("The server did not send the counts of the rows, so they are computed again.")
        reports = self._mixed.where(F.isnotnull(_REPORTS)).select(_REPORTS)
        return [row[0] for row in reports.collect()]
