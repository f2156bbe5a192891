"""Between DataFrames and Arrow, on any backend."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.taskcontext import TaskContext

from sparkcf.backends.settings import setting_for_now
from sparkcf.backends.shard_tables import joined, pack, split, unpack


def partition_number() -> int:
    """Returns the partition of the task that calls this."""
    context: Any = TaskContext.get()
    return context.partitionId()


def batches_by_rows(*frames: DataFrame) -> AbstractContextManager[None]:
    """Inside, only their rows bound the frames' batches. Spark 4 otherwise measures a batch after every row.

    That doubles the JVM's work, but is needed where a cell may be large.
    """
    if any("binary" in dict(frame.dtypes).values() for frame in frames):
        return nullcontext()
    return setting_for_now(frames[0].sparkSession, "spark.sql.execution.arrow.maxBytesPerBatch", str(2**31 - 1))


def collect(frame: DataFrame) -> pa.Table | None:
    """Returns a small DataFrame's rows at the driver, or None if it is empty."""
    rows = frame.mapInArrow(_packed, "piece binary").collect()
    return pa.concat_tables(unpack(row[0]) for row in rows) if rows else None


def _packed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches):
        yield pa.record_batch([[pack(table)]], ["piece"])


def pieces_by_shard(frames: Mapping[str, DataFrame], count: int) -> DataFrame:
    """Returns the tables' rows in packed blocks, each for one shard."""
    schema = "destination int, name string, piece binary"
    parts = (frame.mapInArrow(partial(_pieces, name, count), schema) for name, frame in frames.items())
    return reduce(lambda left, right: left.union(right), parts)


def _pieces(name: str, count: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches):
        for destination, piece in split(table, count):
            yield pa.record_batch(
                [pa.array([destination], pa.int32()), [name], [piece]], ["destination", "name", "piece"]
            )
