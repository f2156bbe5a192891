"""From DataFrames to parcels on the executors."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial, reduce

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.engine.parcels import build_parcel, joined, pack, split, unpack
from sparkcf.engine.spark_shards import SparkShards


def route(frames: Mapping[str, DataFrame], count: int) -> SparkShards:
    """Parcels in which all rows with the same first column are together, whichever table they came from."""
    schema = "destination int, name string, piece binary"
    parts = [frame.mapInArrow(partial(_pieces, name, count), schema) for name, frame in frames.items()]
    pieces = reduce(lambda left, right: left.union(right), parts).rdd.map(lambda row: (row[0], (row[1], row[2])))
    return SparkShards.gather(parts[0].sparkSession, pieces, build_parcel, count)


def collect(frame: DataFrame) -> pa.Table | None:
    """A small DataFrame at the driver, or None if it is empty."""
    rows = frame.mapInArrow(_packed, "piece binary").collect()
    return pa.concat_tables(unpack(row[0]) for row in rows) if rows else None


def _pieces(name: str, count: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches):
        for destination, piece in split(table, count):
            yield pa.record_batch(
                [pa.array([destination], pa.int32()), [name], [piece]], ["destination", "name", "piece"]
            )


def _packed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for table in joined(batches):
        yield pa.record_batch([[pack(table)]], ["piece"])
