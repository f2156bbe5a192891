"""From DataFrames to parcels on the executors."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial, reduce

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkcf.engine.parcels import build_parcel, joined, pack, split, unpack
from sparkcf.engine.spark_shards import SparkShards

_BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"


def route(frames: Mapping[str, DataFrame], count: int) -> SparkShards:
    """Parcels in which all rows with the same first column are together, whichever table they came from."""
    schema = "destination int, name string, piece binary"
    parts = [frame.mapInArrow(partial(_pieces, name, count), schema) for name, frame in frames.items()]
    spark, has_blobs = parts[0].sparkSession, any("binary" in dict(frame.dtypes).values() for frame in frames.values())
    with nullcontext() if has_blobs else _batches_limited_by_rows_alone(spark):
        rows = reduce(lambda left, right: left.union(right), parts).rdd
    return SparkShards.gather(spark, rows.map(lambda row: (row[0], (row[1], row[2]))), build_parcel, count)


def collect(frame: DataFrame) -> pa.Table | None:
    """A small DataFrame at the driver, or None if it is empty."""
    rows = frame.mapInArrow(_packed, "piece binary").collect()
    return pa.concat_tables(unpack(row[0]) for row in rows) if rows else None


@contextmanager
def _batches_limited_by_rows_alone(spark: SparkSession) -> Iterator[None]:
    """For plans made inside. Spark 4 otherwise measures the batch after every row, which doubles the JVM's work."""
    before = spark.conf.get(_BATCH_BYTES, None)
    spark.conf.set(_BATCH_BYTES, str(2**31 - 1))
    try:
        yield
    finally:
        if before is None:
            spark.conf.unset(_BATCH_BYTES)
        else:
            spark.conf.set(_BATCH_BYTES, before)


def _pieces(name: str, count: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches):
        for destination, piece in split(table, count):
            yield pa.record_batch(
                [pa.array([destination], pa.int32()), [name], [piece]], ["destination", "name", "piece"]
            )


def _packed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches):
        yield pa.record_batch([[pack(table)]], ["piece"])
