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
_BYTES_PER_SPLIT = 32 << 20
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


@dataclass(frozen=True)
class ShardTables:
    """One shard's rows of each table. A table with no row here is absent."""

    index: int
    tables: dict[str, pa.Table]

    @classmethod
    def of(cls, index: int, pieces: list[tuple[str, bytes]]) -> "ShardTables":
        """Returns the shard that these packed blocks make. Each comes with the name of its table."""
        blocks: dict[str, list[pa.Table]] = {}
        for name, packed in pieces:
            blocks.setdefault(name, []).append(unpack(packed))
        return cls(index, {name: pa.concat_tables(tables) for name, tables in blocks.items()})


def factorize(column: pa.ChunkedArray | pa.Array) -> tuple[Ints, Strings]:
    """Returns codes, and the distinct values as text, so that 7 and "7" are one id. A null becomes the empty text."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.indices.to_numpy(), as_filled_text(encoded.dictionary).to_numpy(zero_copy_only=False)


def as_filled_text(column: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """Returns the cells as text, with the empty text for a null."""
    if column.type != pa.string():
        column = column.cast(pa.string())
    return column.fill_null("") if column.null_count else column


def pack(rows: pa.Table | pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema, options=_COMPRESSED) as writer:
        writer.write(rows)
    return sink.getvalue().to_pybytes()


def unpack(packed: Any) -> pa.Table:
    return pa.ipc.open_stream(packed).read_all()


def split(table: pa.Table, count: int) -> Iterator[tuple[int, bytes]]:
    """Yields the number of each of `count` shards that gets rows, with those rows packed."""
    codes, ids = factorize(table.column(0))
    destination = (hash_ids(ids) % np.uint64(count)).astype(np.uint16)[codes]
    order = np.argsort(destination, kind="stable")
    sizes = np.bincount(destination, minlength=count)
    ends = np.cumsum(sizes)
    table = table.combine_chunks()
    for index in np.flatnonzero(sizes):
        rows = order[ends[index] - sizes[index] : ends[index]]
        yield int(index), pack(table.take(rows))


def joined(batches: Iterable[pa.RecordBatch], rows: int = _ROWS_PER_SPLIT) -> Iterator[pa.Table]:
    """Yields Spark's small batches as tables, each of which ends once it has enough rows or bytes."""
    waiting: list[pa.RecordBatch] = []
    length = 0
    size = 0
    for batch in batches:
        waiting.append(batch)
        length += batch.num_rows
        size += batch.nbytes
        if length >= rows or size >= _BYTES_PER_SPLIT:
            yield pa.Table.from_batches(waiting)
            waiting = []
            length = 0
            size = 0
    if length:
        yield pa.Table.from_batches(waiting)
