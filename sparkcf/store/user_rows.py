"""The table with one row per user. Arrays are packed little-endian bytes, which Spark copies without looking inside."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from sparkcf.arrays import Floats, Ints, Sparse
from sparkcf.data.users import Users, UserShard
from sparkcf.engine.batches import chunks
from sparkcf.models.scorer import Scorer, blank_users

_ARRAYS = ("items", "ratings", "label_units", "label_values", "kernel", "state")
SCHEMA = "user string, " + ", ".join(f"{name} binary" for name in _ARRAYS)
_USERS_PER_BATCH = 20_000


def rows_of_shard(shard: UserShard, scorer: Scorer) -> Iterator[pa.RecordBatch]:
    for part in chunks(len(shard.users), _USERS_PER_BATCH):
        yield to_rows(scorer.with_states(shard.users[part]))


def to_rows(users: Users) -> pa.RecordBatch:
    columns = [pa.array(users.ids, pa.string())]
    for matrix in (users.ratings, users.labels):
        columns += [
            _packed(matrix.indices.astype("<i4"), matrix.indptr),
            _packed(matrix.data.astype("<f4"), matrix.indptr),
        ]
    columns += [
        _packed(rows.astype("<f4").ravel(), np.arange(len(rows) + 1) * rows.shape[1])
        for rows in (users.kernel, users.state)
    ]
    return pa.record_batch(columns, ["user", *_ARRAYS])


def from_rows(table: pa.Table | None, scorer: Scorer) -> Users:
    if table is None:
        return scorer.with_states(blank_users(np.array([], object), scorer))

    def matrix(indices: str, values: str, width: int) -> Sparse:
        flat, indptr = _unpacked(table[indices], "<i4")
        return sp.csr_matrix((_unpacked(table[values], "<f4")[0], flat, indptr), (len(table), width))

    def rows(name: str) -> Floats:
        flat = _unpacked(table[name], "<f4")[0]
        return flat.reshape(len(table), len(flat) // len(table))

    ratings = matrix("items", "ratings", len(scorer.item_ids))
    labels = matrix("label_units", "label_values", len(scorer.user_encoding.names))
    return Users(table["user"].to_numpy(), ratings, labels, rows("kernel"), rows("state"))


def _packed(flat: Floats, indptr: Ints) -> pa.Array:
    offsets = (indptr.astype(np.int64) * flat.itemsize).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(indptr) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(flat)])


def _unpacked(column: pa.ChunkedArray, dtype: str) -> tuple[Floats, Ints]:
    array = column.cast(pa.large_binary()).combine_chunks()
    _, offsets, content = array.buffers()
    bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    return np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]].copy().view(dtype), (bounds - bounds[0]) // 4
