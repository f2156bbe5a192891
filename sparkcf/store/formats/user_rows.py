"""The table with one row per user. Arrays are packed little-endian bytes, which Spark copies without looking inside."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.compiled import compiling
from sparkcf.core.numerics.sparse import kept_pointers
from sparkcf.core.task import EVENTS, Task
from sparkcf.core.users import Users, UserShard
from sparkcf.models.scorer import Scorer

# One value per rating or event of the user's. A column that a model lacks is null or empty in every row.
_PER_PAIR = {"ratings": "<f4", "times": "<f8", "kinds": "u1", "amounts": "<f4", "values": "<f4"}
_ARRAYS = ("items", *_PER_PAIR, "label_units", "label_values", "kernel", "state", "dislikes", "keys")
SCHEMA = "user string, " + ", ".join(f"{name} binary" for name in _ARRAYS)
_USERS_PER_BATCH = 2000  # the JVM makes several copies of a batch, and is slow to allocate large ones


def rows_of_shard(shard: UserShard, scorer: Scorer, compiles: bool = False) -> Iterator[pa.RecordBatch]:
    for part in chunks(len(shard.users), _USERS_PER_BATCH):
        with compiling(compiles):
            users = scorer.with_states(shard.users[part])
        yield to_rows(users, scorer.task, None if shard.keys is None else shard.keys[part])


def to_rows(users: Users, task: Task, keys: np.ndarray | None = None) -> pa.RecordBatch:
    """Returns the row to store for each user. `keys` are the packed hashes of their key columns."""
    history = users.history
    labels = users.labels
    absent = pa.nulls(len(users), pa.binary())
    columns = {"user": pa.array(users.ids, pa.string()), "items": _packed(history.items, "<i4", history.indptr)}
    for name, dtype in _PER_PAIR.items():
        is_stored = name in history.arrays and not (name == "ratings" and task is EVENTS)
        columns[name] = _packed(history.arrays[name], dtype, history.indptr) if is_stored else absent
    columns["label_units"] = _packed(labels.indices, "<i4", labels.indptr)
    columns["label_values"] = _packed(labels.data, "<f4", labels.indptr)
    columns["kernel"] = _packed_matrix(users.kernel)
    columns["state"] = _packed_matrix(users.state)
    columns["dislikes"] = _packed(users.disliked.items, "<i4", users.disliked.indptr)
    columns["keys"] = absent if keys is None else pa.array(keys, pa.binary())
    return pa.RecordBatch.from_pydict(columns)


def from_rows(table: pa.Table | None, scorer: Scorer) -> Users:
    """Returns the users in these stored rows. An earlier format's rows lack some of the columns."""
    if table is None:
        return scorer.visitor[:0]
    history = _history(table, len(scorer.catalogue))
    label_values, _ = _unpacked(table["label_values"], "<f4")
    label_units, label_indptr = _unpacked(table["label_units"], "<i4")
    users = Users(
        ids=table["user"].to_numpy(),
        interactions=history,
        labels=sp.csr_matrix((label_values, label_units, label_indptr), (len(table), scorer.user_encoding.width)),
        kernel=_unpacked_matrix(table["kernel"]),
        states=_unpacked_matrix(table["state"]),
        dislikes=_dislikes(table, len(scorer.catalogue)),
    )
    return scorer.task.with_history(users, history)


def has_time_after(rows: pa.RecordBatch, time: float) -> Bools:
    """Says whether each stored user has a rating or an event after that time."""
    times, indptr = _unpacked(pa.chunked_array([rows["times"]]), _PER_PAIR["times"])
    return np.diff(kept_pointers(indptr, times > time)) > 0


def _history(table: pa.Table, item_count: int) -> Interactions:
    items, indptr = _unpacked(table["items"], "<i4")
    arrays = {}
    for name, dtype in _PER_PAIR.items():
        if name in table.column_names:
            values, _ = _unpacked(table[name], dtype)
            if len(values) == len(items):
                arrays[name] = values
    if "ratings" not in arrays:
        arrays["ratings"] = np.full(len(items), np.nan, np.float32)
    return Interactions(indptr, items, item_count, **arrays)


def _dislikes(table: pa.Table, item_count: int) -> Interactions | None:
    if "dislikes" not in table.column_names:
        return None
    items, indptr = _unpacked(table["dislikes"], "<i4")
    if not len(items):
        return None
    return Interactions(indptr, items, item_count, np.full(len(items), np.nan, np.float32))


def _packed_matrix(matrix: Floats) -> pa.Array:
    return _packed(matrix, "<f4", np.arange(len(matrix) + 1) * matrix.shape[1])


def _unpacked_matrix(column: pa.ChunkedArray) -> Floats:
    flat, _ = _unpacked(column, "<f4")
    return flat.reshape(len(column), len(flat) // len(column))


def _packed(values: Floats, dtype: str, indptr: Ints) -> pa.Array:
    """Returns a binary cell for each run of values that `indptr` marks."""
    flat = np.ascontiguousarray(values, dtype).ravel()
    offsets = (indptr.astype(np.int64) * flat.itemsize).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(indptr) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(flat)])


def _unpacked(column: pa.ChunkedArray, dtype: str) -> tuple[Floats, Ints]:
    """Returns the values of all the cells, and the `indptr` that says where each cell's begin."""
    array = column.cast(pa.large_binary()).combine_chunks()
    _, offsets, content = array.buffers()
    bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    flat = np.frombuffer(content or b"", np.uint8)[bounds[0] : bounds[-1]].copy().view(dtype)
    return flat, ((bounds - bounds[0]) // flat.itemsize).astype(np.int32)
