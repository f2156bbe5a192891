"""The table with one row per user. Arrays are packed little-endian bytes, which Spark copies without looking inside."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.compiled import compiling
from sparkcf.core.task import EVENTS, Task
from sparkcf.core.users import Users, UserShard
from sparkcf.models.scorer import Scorer

# One value per rating or event of the user's. A column that a model lacks is null or empty in every row.
_PER_PAIR = {"ratings": "<f4", "times": "<f8", "kinds": "u1", "amounts": "<f4"}
_ARRAYS = ("items", *_PER_PAIR, "label_units", "label_values", "kernel", "state", "dislikes", "keys")
SCHEMA = "user string, " + ", ".join(f"{name} binary" for name in _ARRAYS)
_USERS_PER_BATCH = 20_000


def rows_of_shard(shard: UserShard, scorer: Scorer, compiles: bool = False) -> Iterator[pa.RecordBatch]:
    for part in chunks(len(shard.users), _USERS_PER_BATCH):
        with compiling(compiles):
            users = scorer.with_states(shard.users[part])
        yield to_rows(users, scorer.task, None if shard.keys is None else shard.keys[part])


def to_rows(users: Users, task: Task, keys: np.ndarray | None = None) -> pa.RecordBatch:
    pairs, labels, absent = users.history, users.labels, pa.nulls(len(users), pa.binary())
    arrays = {name: values for name, values in pairs.arrays.items() if name != "ratings" or task is not EVENTS}
    columns = [pa.array(users.ids, pa.string()), _packed(pairs.items, "<i4", pairs.indptr)]
    for name, dtype in _PER_PAIR.items():
        columns.append(_packed(arrays[name], dtype, pairs.indptr) if name in arrays else absent)
    columns += [_packed(labels.indices, "<i4", labels.indptr), _packed(labels.data, "<f4", labels.indptr)]
    columns += [_packed(rows, "<f4", np.arange(len(rows) + 1) * rows.shape[1]) for rows in (users.kernel, users.state)]
    columns.append(_packed(users.disliked.items, "<i4", users.disliked.indptr))
    columns.append(absent if keys is None else pa.array(keys, pa.binary()))
    return pa.record_batch(columns, ["user", *_ARRAYS])


def from_rows(table: pa.Table | None, scorer: Scorer) -> Users:
    if table is None:
        return scorer.with_states(scorer.blank_user())[:0]

    def rows(name: str) -> Floats:
        flat = _unpacked(table[name], "<f4")[0]
        return flat.reshape(len(table), len(flat) // len(table))

    items, indptr = _unpacked(table["items"], "<i4")
    arrays = {name: _unpacked(table[name], dtype)[0] for name, dtype in _PER_PAIR.items() if name in table.column_names}
    arrays = {name: values for name, values in arrays.items() if len(values) == len(items)}
    if "ratings" not in arrays:
        arrays["ratings"] = np.full(len(items), np.nan, np.float32)
    history = Interactions(indptr, items, len(scorer.catalogue), **arrays)
    values, width = _unpacked(table["label_values"], "<f4")[0], len(scorer.user_encoding.names)
    labels = sp.csr_matrix((values, *_unpacked(table["label_units"], "<i4")), (len(table), width))
    users = Users(table["user"].to_numpy(), history, labels, rows("kernel"), rows("state"))
    if "dislikes" in table.column_names and len((found := _unpacked(table["dislikes"], "<i4"))[0]):
        unrated = np.full(len(found[0]), np.nan, np.float32)
        users = replace(users, dislikes=Interactions(found[1], found[0], len(scorer.catalogue), unrated))
    return scorer.task.with_history(users, history)


def _packed(values: Floats, dtype: str, indptr: Ints) -> pa.Array:
    flat = np.ascontiguousarray(values, dtype).ravel()
    offsets = (indptr.astype(np.int64) * flat.itemsize).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(indptr) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(flat)])


def _unpacked(column: pa.ChunkedArray, dtype: str) -> tuple[Floats, Ints]:
    array = column.cast(pa.large_binary()).combine_chunks()
    _, offsets, content = array.buffers()
    bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    flat = np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]].copy().view(dtype)
    return flat, ((bounds - bounds[0]) // flat.itemsize).astype(np.int32)
