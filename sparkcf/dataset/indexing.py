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
from sparkcf.core.task import EVENTS, Task, ValidationSplits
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
    validation: ValidationSplits
    has_basket_ids: bool
    key_columns: list[str]
    has_values: bool = False

    @property
    def arrays(self) -> list[str]:
        """Returns the names of the arrays that every shard's history has."""
        names = ["ratings"]
        if self.clock.ordered:
            names.append("times")
        if self.goal.kinds:
            names.append("kinds")
        if self.goal.usual_amount:
            names.append("amounts")
        if self.has_basket_ids:
            names.append("baskets")
        if self.has_values:
            names.append("values")
        return names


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
    """Returns the shard's users as models see them, with their validation rows marked."""
    known = _known_users(shard, how)
    users = _indexed_users(shard, known, how)
    held_out = how.task.held_out(users.history, known.hashes, how.catalogue.hashes, how.validation)
    wanted = _wanted(users.history, known.hashes, how) if how.task is EVENTS else None
    guests = shard.guests.renumbered(Vocabulary(shard.guests.user_ids), how.catalogue, how.goal)
    keys = packed_keys(shard.users.reindex(index=known.ids, columns=how.key_columns))
    return UserShard(shard.index, users, held_out, wanted, guests.having(how.arrays), keys)


def _known_users(shard: CleanShard, how: Indexing) -> Vocabulary:
    """Returns the users of this shard whom any table names."""
    kernel_ids = how.user_kernel.ids
    is_here = hash_ids(kernel_ids) % np.uint64(how.shards) == shard.index
    named = [
        shard.ratings.user_ids,
        shard.events.user_ids,
        shard.events.disliked.user_ids,
        shard.users.index.to_numpy(),
        kernel_ids[is_here],
    ]
    return Vocabulary(np.unique(np.concatenate(named)))


def _indexed_users(shard: CleanShard, known: Vocabulary, how: Indexing) -> Users:
    ratings = shard.ratings.renumbered(known, how.catalogue, how.goal)
    events = shard.events.renumbered(known, how.catalogue, how.goal)
    dislikes = shard.events.disliked.renumbered(known, how.catalogue, how.goal)
    history = ratings.beside(events).having(how.arrays)
    if history.times is not None:
        history = replace(history, times=how.clock.without_strays(history.times))
    row_of_user = Vocabulary(shard.users.index.to_numpy()).numbers(known.ids)
    labels = rows_or_blank(how.user_encoding.encode(shard.users), row_of_user)
    users = Users(known.ids, history, labels, how.user_kernel.rows(known.ids))
    return how.task.with_dislikes(users, history, dislikes)


def shard_totals(shard: UserShard, item_hashes: Ints) -> Totals:
    users = shard.users
    pairs = users.interactions
    times = users.history.times
    held = shard.held_out
    ratings = np.nan_to_num(pairs.ratings, nan=1)
    counts = np.bincount(pairs.items, minlength=pairs.item_count)
    seen_counts = counts if users.events is None else np.bincount(users.seen.items, minlength=pairs.item_count)
    return Totals(
        counts=counts,
        sums=np.bincount(pairs.items, ratings, pairs.item_count),
        held_counts=np.bincount(pairs.items[held], minlength=pairs.item_count),
        held_sums=np.bincount(pairs.items[held], ratings[held], pairs.item_count),
        unrated_counts=seen_counts - counts,
        squared_user_counts=float(np.square(users.counts, dtype=np.float64).sum()),
        users=len(users),
        raters=int(np.count_nonzero(users.counts)),
        user_types=[narrowest_type(users.ids)],
        sketch=_count_sketch(users, item_hashes),
        untimed=0 if times is None else int(np.isnan(times).sum()),
        latest=[] if times is None else [float(np.fmax.reduce(times, initial=-np.inf))],
    )


def _wanted(history: Interactions, user_hashes: Ints, how: Indexing) -> Sparse:
    """Returns (users, items): the held-out items that a model should find for a sample of the users.

    A model alone is judged on new items: whether people come back to one is the ranker's to learn.
    """
    holdout = how.validation.holdout
    future = holdout.rows(history, user_hashes, how.catalogue.hashes)
    reached = how.goal.reached(history)
    draws = holdout.draws(user_hashes)
    candidates = np.unique(history.rows[future & reached])
    by_draw = candidates[np.argsort(draws[candidates])]
    judging = np.zeros(len(history), bool)
    judging[by_draw[: _JUDGING_USERS // how.shards + 1]] = True
    return to_find(history, future, reached & np.repeat(judging, history.counts), repeats=False)


def _count_sketch(users: Users, item_hashes: Ints) -> Floats:
    """Returns a count sketch of the (user, item, rating) triples: the sum of a random sign in each bucket."""
    pairs = users.interactions
    keys = np.repeat(hash_ids(users.ids), users.counts) + np.uint64(3) * item_hashes[pairs.items]
    hashes = pd.util.hash_array(keys + pairs.ratings.view(np.uint32) * np.uint64(0x9E3779B97F4A7C15)).view(np.int64)
    return np.bincount(hashes & (_SKETCH_BUCKETS - 1), np.sign(hashes), _SKETCH_BUCKETS).astype(np.float64)
