"""Python values as the rows of a DataFrame, and back."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame

SCHEMA = "key int, blob binary"
_CHUNK = 16 << 20  # a message to the client must stay small


def as_rows(values: Iterable[tuple[int, Any]]) -> Iterator[pa.RecordBatch]:
    return (_row(key, cloudpickle.dumps(value, 5)) for key, value in values)


def from_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Any]]:
    """Yields each row's key and value. A null stands for None."""
    for batch in batches:
        for key, blob in zip(batch.column(0).to_pylist(), batch.column(1)):
            yield key, pickle.loads(blob.as_buffer()) if blob.is_valid else None


def collected(frame: DataFrame, function: Callable[[Iterable[pa.RecordBatch]], Iterable[Any]]) -> list[Any]:
    """Returns what the function yields for each partition, at the driver."""
    values = []
    chunks = []
    for is_last, chunk in frame.mapInArrow(partial(_chunks, function), SCHEMA).collect():
        chunks.append(chunk)
        if is_last:
            values.append(pickle.loads(b"".join(chunks)))
            chunks.clear()
    return values


def _chunks(function: Callable[[Any], Iterable[Any]], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for value in function(batches):
        blob = cloudpickle.dumps(value, 5)
        for start in range(0, len(blob), _CHUNK):
            yield _row(int(start + _CHUNK >= len(blob)), blob[start : start + _CHUNK])


def _row(key: int, blob: bytes) -> pa.RecordBatch:
    return pa.record_batch([pa.array([key], pa.int32()), pa.array([blob], pa.binary())], ["key", "blob"])
