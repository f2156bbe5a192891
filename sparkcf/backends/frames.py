"""Between DataFrames and Arrow, on any backend."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame

from sparkcf.backends.shard_tables import joined, pack, unpack


def partition_number() -> int:
    """Of the task that calls this."""
    context: Any = TaskContext.get()
    return context.partitionId()


def collect(frame: DataFrame) -> pa.Table | None:
    """A small DataFrame at the driver, or None if it is empty."""
    rows = frame.mapInArrow(_packed, "piece binary").collect()
    return pa.concat_tables(unpack(row[0]) for row in rows) if rows else None


def _packed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches):
        yield pa.record_batch([[pack(table)]], ["piece"])
