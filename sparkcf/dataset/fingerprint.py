"""A hash of all that a training reads of a dataset."""

import hashlib
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset


def fingerprint(dataset: Dataset, *others: object) -> str:
    """`others` count by their `repr`."""
    items, shards = dataset.items, dataset.shards.sum(_of_shard)
    described = others, dataset.summary, dataset.user_encoding, dataset.item_encoding, sorted(shards)
    return digest(repr(described), items.ids, items.labels, items.tags, items.kernel)[:32]


def _of_shard(shard: UserShard) -> list[str]:
    users, history, dislikes = shard.users, shard.users.history, shard.users.disliked
    pairs = history.indptr, history.items, *history.arrays.values(), dislikes.indptr, dislikes.items
    if guests := shard.guests:
        pairs += (guests.indptr, guests.items, *guests.arrays.values())
    return [digest(users.ids, users.labels, users.kernel, *pairs)]


def digest(*parts: Any) -> str:
    running = hashlib.sha256()
    for part in parts:
        if sp.issparse(part):
            part = digest(part.indptr, part.indices, part.data)
        elif isinstance(part, np.ndarray) and part.dtype == object:
            part = repr(part.tolist())
        running.update(part.encode() if isinstance(part, str) else part.tobytes())
    return running.hexdigest()
