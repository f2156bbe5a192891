"""The second pass over the data: each shard numbers its items as the catalogue does, and marks its validation rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.sparse import rows_or_blank
from sparkcf.core.task import Task
from sparkcf.core.users import Users, UserShard
from sparkcf.core.vocabulary import Vocabulary, hash_ids
from sparkcf.data.encoding import Encoding
from sparkcf.data.id_types import narrowest_type
from sparkcf.data.kernels import KernelRoot
from sparkcf.data.profile import CleanShard

_SKETCH_BUCKETS = 4096


@dataclass(frozen=True)
class Indexing:
    task: Task
    catalogue: Vocabulary
    user_encoding: Encoding
    user_kernel: KernelRoot
    shards: int
    has_times: bool
    validation_share: float
    seed: int


class Totals(NamedTuple):
    """Sums over the ratings. The first four are per item."""

    counts: Floats
    sums: Floats
    held_counts: Floats
    held_sums: Floats
    squared_user_counts: float
    users: int
    user_types: list[str]
    sketch: Floats  # the squared distance between two estimates how many ratings are in only one of their data sets

    @property
    def training_counts(self) -> Floats:
        return self.counts - self.held_counts

    @property
    def training_sums(self) -> Floats:
        return self.sums - self.held_sums

    @property
    def held_out(self) -> int:
        return int(self.held_counts.sum())


def index_shard(shard: CleanShard, how: Indexing) -> UserShard:
    rows, pairs, kernel = shard.rows, shard.rows.interactions, how.user_kernel
    described = Vocabulary(shard.users.index.to_numpy())
    in_kernel = kernel.ids[hash_ids(kernel.ids) % np.uint64(how.shards) == shard.index]
    ids = np.unique(np.concatenate([rows.user_ids, described.ids, in_kernel]))
    users, items = Vocabulary(ids).numbers(rows.user_ids), how.catalogue.numbers(rows.item_ids).astype(np.int32)
    arrays = {name: values for name, values in pairs.arrays.items() if how.has_times or name != "times"}
    shape = len(ids), len(how.catalogue)
    interactions = Interactions.of(np.repeat(users, pairs.counts), items[pairs.items], shape, arrays)
    labels = rows_or_blank(how.user_encoding.encode(shard.users), described.numbers(ids))
    held = how.task.held_out(pairs, hash_ids(rows.user_ids), hash_ids(rows.item_ids), how.validation_share, how.seed)
    return UserShard(shard.index, Users(ids, interactions, labels, kernel.rows(ids)), held)


def shard_totals(shard: UserShard, item_hashes: Ints) -> Totals:
    users, pairs = shard.users, shard.users.interactions
    held_items, held_ratings = pairs.items[shard.held_out], pairs.ratings[shard.held_out]
    return Totals(
        np.bincount(pairs.items, minlength=pairs.item_count),
        np.bincount(pairs.items, pairs.ratings, pairs.item_count),
        np.bincount(held_items, minlength=pairs.item_count),
        np.bincount(held_items, held_ratings, pairs.item_count),
        float(np.square(users.counts, dtype=np.float64).sum()),
        len(users),
        [narrowest_type(users.ids)],
        _count_sketch(users, item_hashes),
    )


def _count_sketch(users: Users, item_hashes: Ints) -> Floats:
    pairs = users.interactions
    keys = np.repeat(hash_ids(users.ids), users.counts) + np.uint64(3) * item_hashes[pairs.items]
    hashes = pd.util.hash_array(keys + pairs.ratings.view(np.uint32) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)
    return np.bincount(hashes & (_SKETCH_BUCKETS - 1), np.sign(hashes), _SKETCH_BUCKETS).astype(np.float64)
