"""A hash of all that a training reads or stores of a dataset."""

import hashlib
from typing import Any

import numpy as np
import scipy.sparse as sp
from pandas.util import hash_pandas_object

from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.shop_features.rows import FeatureRows


def fingerprint(dataset: Dataset, *others: object) -> str:
    """Returns 32 hex digits that change with the dataset, and with the `repr` of any of the others."""
    items = dataset.items
    of_shards = sorted(dataset.shards.aggregate(_of_shard))
    if dataset.feature_shards is not None:
        of_shards += sorted(dataset.feature_shards.aggregate(_of_features))
    described = (others, dataset.summary, dataset.user_encoding, dataset.item_encoding, of_shards)
    kept_for_scoring = dataset.columns, dataset.options, list(dataset.item_rows.columns)
    item_rows = hash_pandas_object(dataset.item_rows).to_numpy()
    parts = repr((described, kept_for_scoring)), item_rows, items.ids, items.labels, items.tags, items.kernel
    return digest(*parts)[:32]


def _of_shard(shard: UserShard) -> list[str]:
    users = shard.users
    arrays = [users.history.indptr, users.history.items, *users.history.arrays.values()]
    arrays += [users.disliked.indptr, users.disliked.items]
    if guests := shard.guests:
        arrays += [guests.indptr, guests.items, *guests.arrays.values()]
    if shard.keys is not None:
        arrays.append(shard.keys)
    return [digest(users.ids, users.labels, users.kernel, *arrays)]


def _of_features(tables: list[FeatureRows]) -> list[str]:
    return [
        digest(*rows.schema.names, *(part for ids in rows.ids.values() for part in ids), rows.starts, rows.values)
        for rows in tables
    ]


def digest(*parts: Any) -> str:
    """Returns the SHA-256 of some texts, arrays and sparse matrices."""
    running = hashlib.sha256()
    for part in parts:
        if sp.issparse(part):
            part = digest(part.indptr, part.indices, part.data)
        elif isinstance(part, np.ndarray) and part.dtype == object:
            part = repr(part.tolist())
        running.update(part.encode() if isinstance(part, str) else part.tobytes())
    return running.hexdigest()
