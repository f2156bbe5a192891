"""Sorting the rows of several tables into shards by a hash of their first column, in Arrow blocks.

Shuffling a few packed blocks is several times faster than shuffling Spark rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkcf.core.arrays import Ints, Strings
from sparkcf.core.vocabulary import hash_ids

_ROWS_PER_SPLIT = 1_000_000
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


@dataclass(frozen=True)
class ShardTables:
    """One shard's rows of each table. A table with no row here is absent."""

    index: int
    tables: dict[str, pa.Table]

    @classmethod
    def of(cls, index: int, pieces: list[tuple[str, bytes]]) -> "ShardTables":
        names = {name for name, _ in pieces}
        return cls(index, {name: pa.concat_tables(unpack(p) for of, p in pieces if of == name) for name in names})


def factorize(column: pa.ChunkedArray | pa.Array) -> tuple[Ints, Strings]:
    """Codes, and the distinct values as text, so that 7 and "7" are one id. A null becomes the empty text."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    encoded = column.dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary.cast(pa.string()).fill_null("")
    return encoded.indices.to_numpy(), distinct.to_numpy(zero_copy_only=False)


def pack(rows: pa.Table | pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema, options=_COMPRESSED) as writer:
        writer.write(rows)
    return sink.getvalue().to_pybytes()


def unpack(packed: Any) -> pa.Table:
    return pa.ipc.open_stream(packed).read_all()


def split(table: pa.Table, count: int) -> Iterator[tuple[int, bytes]]:
    codes, ids = factorize(table.column(0))
    destination = (hash_ids(ids) % np.uint64(count)).astype(np.uint16)[codes]
    order, sizes = np.argsort(destination, kind="stable"), np.bincount(destination, minlength=count)
    table, ends = table.combine_chunks(), np.cumsum(sizes)
    for index in np.flatnonzero(sizes):
        yield int(index), pack(table.take(order[ends[index] - sizes[index] : ends[index]]))


def joined(batches: Iterable[pa.RecordBatch], rows: int = _ROWS_PER_SPLIT) -> Iterator[pa.Table]:
    """Spark's small batches, joined up to a number of rows or 32 MB."""
    waiting: list[pa.RecordBatch] = []
    length = size = 0
    for batch in batches:
        waiting.append(batch)
        length, size = length + batch.num_rows, size + batch.nbytes
        if length >= rows or size >= 32 << 20:
            yield pa.Table.from_batches(waiting)
            waiting, length, size = [], 0, 0
    if length:
        yield pa.Table.from_batches(waiting)
