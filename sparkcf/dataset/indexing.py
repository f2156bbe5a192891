"""The second pass over the data: each shard numbers its items as the catalogue does, and marks its validation rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.clock import Clock
from sparkcf.core.goal import Goal
from sparkcf.core.holdout import to_find
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import rows_or_blank
from sparkcf.core.task import EVENTS, Task, Validation
from sparkcf.core.users import Users, UserShard
from sparkcf.core.vocabulary import Vocabulary, hash_ids, narrowest_type
from sparkcf.dataset.profile import CleanShard
from sparkcf.features.encoding import Encoding
from sparkcf.features.kernels import KernelRoot
from sparkcf.features.key_sets import packed_keys

_SKETCH_BUCKETS = 4096
_JUDGING_USERS = 2000  # whose lists are made to validate a model of events


@dataclass(frozen=True)
class Indexing:
    task: Task
    catalogue: Vocabulary
    user_encoding: Encoding
    user_kernel: KernelRoot
    shards: int
    clock: Clock
    goal: Goal
    validation: Validation
    has_basket_ids: bool
    key_columns: list[str]

    @property
    def arrays(self) -> list[str]:
        """Every shard's history has the same ones."""
        optional = {"times": self.clock.ordered, "kinds": self.goal.kinds, "amounts": self.goal.usual_amount}
        optional["baskets"] = self.has_basket_ids
        return ["ratings", *(name for name, present in optional.items() if present)]


class Totals(NamedTuple):
    """Sums over the pairs. The first five are per item."""

    counts: Floats
    sums: Floats
    held_counts: Floats
    held_sums: Floats
    unrated_counts: Floats  # of pairs that have events beside the ratings, and no rating
    squared_user_counts: float
    users: int
    raters: int
    user_types: list[str]
    sketch: Floats  # the squared distance between two estimates how many ratings are in only one of their data sets
    untimed: int  # rows whose time is missing or a stray
    latest: list[float]  # the time of each shard's last row

    @property
    def training_counts(self) -> Floats:
        return self.counts - self.held_counts

    @property
    def seen_counts(self) -> Floats:
        return self.counts + self.unrated_counts

    @property
    def training_sums(self) -> Floats:
        return self.sums - self.held_sums

    @property
    def held_out(self) -> int:
        return int(self.held_counts.sum())


def index_shard(shard: CleanShard, how: Indexing) -> UserShard:
    kernel, described = how.user_kernel, Vocabulary(shard.users.index.to_numpy())
    in_kernel = kernel.ids[hash_ids(kernel.ids) % np.uint64(how.shards) == shard.index]
    tables = shard.ratings, shard.events, shard.events.disliked
    known = Vocabulary(np.unique(np.concatenate([*(rows.user_ids for rows in tables), described.ids, in_kernel])))
    ratings, events, dislikes = (rows.renumbered(known, how.catalogue, how.goal) for rows in tables)
    history = ratings.beside(events).having(how.arrays)
    if history.times is not None:
        history = replace(history, times=how.clock.without_strays(history.times))
    labels = rows_or_blank(how.user_encoding.encode(shard.users), described.numbers(known.ids))
    users = how.task.with_dislikes(Users(known.ids, history, labels, kernel.rows(known.ids)), history, dislikes)
    history = users.history
    held = how.task.held_out(history, known.hashes, how.catalogue.hashes, how.validation)
    wanted = _wanted(history, known.hashes, how) if how.task is EVENTS else None
    guests = shard.guests.renumbered(Vocabulary(shard.guests.user_ids), how.catalogue, how.goal).having(how.arrays)
    keys = packed_keys(shard.users.reindex(index=known.ids, columns=how.key_columns))
    return UserShard(shard.index, users, held, wanted, guests, keys)


def shard_totals(shard: UserShard, item_hashes: Ints) -> Totals:
    users, pairs, history = shard.users, shard.users.interactions, shard.users.history
    ratings, counts = np.nan_to_num(pairs.ratings, nan=1), np.bincount(pairs.items, minlength=pairs.item_count)
    return Totals(
        counts,
        np.bincount(pairs.items, ratings, pairs.item_count),
        np.bincount(pairs.items[shard.held_out], minlength=pairs.item_count),
        np.bincount(pairs.items[shard.held_out], ratings[shard.held_out], pairs.item_count),
        (counts if users.events is None else np.bincount(users.seen.items, minlength=pairs.item_count)) - counts,
        float(np.square(users.counts, dtype=np.float64).sum()),
        len(users),
        int(np.count_nonzero(users.counts)),
        [narrowest_type(users.ids)],
        _count_sketch(users, item_hashes),
        0 if history.times is None else int(np.isnan(history.times).sum()),
        [] if history.times is None else [float(np.fmax.reduce(history.times, initial=-np.inf))],
    )


def _wanted(history: Interactions, user_hashes: Ints, how: Indexing) -> Sparse:
    """A model alone is judged on new items: whether people come back to one is the ranker's to learn."""
    holdout = how.validation.holdout
    future, reached = holdout.rows(history, user_hashes, how.catalogue.hashes), how.goal.reached(history)
    draws = holdout.draws(user_hashes)
    candidates = np.unique(history.rows[future & reached])
    judging = np.zeros(len(history), bool)
    judging[candidates[np.argsort(draws[candidates])[: _JUDGING_USERS // how.shards + 1]]] = True
    return to_find(history, future, reached & np.repeat(judging, history.counts), repeats=False)


def _count_sketch(users: Users, item_hashes: Ints) -> Floats:
    pairs = users.interactions
    keys = np.repeat(hash_ids(users.ids), users.counts) + np.uint64(3) * item_hashes[pairs.items]
    hashes = pd.util.hash_array(keys + pairs.ratings.view(np.uint32) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)
    return np.bincount(hashes & (_SKETCH_BUCKETS - 1), np.sign(hashes), _SKETCH_BUCKETS).astype(np.float64)
