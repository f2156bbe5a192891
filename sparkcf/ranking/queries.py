"""A query is a history, weighted in several views: all of it, the recent part, the last few, and the strongest."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.caching import ByOwner
from sparkcf.core.clock import Clock
from sparkcf.core.goal import Goal
from sparkcf.core.holdout import mixed
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import is_every_row
from sparkcf.core.numerics.sorting import order_by_time
from sparkcf.core.numerics.sparse import row_entries
from sparkcf.core.stored import stored
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import hash_ids
from sparkcf.models.scorer import Scorer

# Links and attributes cost much for each item of a history, so they read only this many of the latest.
LATEST_ITEMS = 300
# A user's own events with an item are counted with a weight that halves this often over the log's span.
_OWN_HALVINGS = (5, 25)


@dataclass(frozen=True)
class Sequences:
    """Each user's distinct items, latest first. Items of one time are a basket, and a hash orders those."""

    pairs: Interactions
    back: Floats  # per pair, how many items came later; a basket's items all get their mean

    @classmethod
    def of(cls, history: Interactions, user_hashes: Ints) -> tuple["Sequences", Ints]:
        """Returns the sequences, and the place that each of their pairs has in `history.distinct()`."""
        pairs = history.distinct()
        order, sizes = _baskets_latest_first(history, pairs)
        is_tied = np.repeat(sizes > 1, sizes)
        tied = order[is_tied]
        hashes = mixed(user_hashes[pairs.rows[tied]], pairs.items[tied].astype(np.uint64), 0)
        tie_breaks = (hashes >> np.uint64(32)).astype(np.int64)
        baskets = np.repeat(np.arange(len(sizes), dtype=np.int64), sizes)[is_tied]
        order[is_tied] = tied[np.argsort(baskets << 32 | tie_breaks)]
        basket_middles = np.cumsum(sizes) - (sizes + 1) / 2
        back = np.repeat(basket_middles, sizes) - np.repeat(pairs.indptr[:-1], pairs.counts)
        return cls(replace(pairs, items=pairs.items[order]), back.astype(np.float32)), order

    @property
    def is_latest(self) -> Bools:
        places = np.arange(len(self.back)) - np.repeat(self.pairs.indptr[:-1], self.pairs.counts)
        return places < LATEST_ITEMS

    def kept(self, keep: Bools) -> "Sequences":
        return Sequences(self.pairs.kept(keep), self.back[keep])


def _baskets_latest_first(history: Interactions, pairs: Interactions) -> tuple[Ints, Ints]:
    """Returns the pairs' order by user and then from the latest back, and the size of each basket in that order."""
    rows = pairs.rows
    times = np.zeros(len(rows))
    if history.times is not None:
        times = np.fmax.reduceat(history.times, np.flatnonzero(history.opens_pair))
        times = np.nan_to_num(times, nan=-np.inf)
    order = order_by_time(rows, -times)
    times = times[order]
    opens_basket = (times != np.roll(times, 1)) | (np.diff(rows, prepend=-1) != 0)
    return order, np.diff(np.flatnonzero(opens_basket), append=len(rows))


@dataclass(frozen=True)
class Queries:
    """A block of queries. Each is a row of `pairs`."""

    pairs: Interactions
    views: Floats  # (pairs, views): the item's weight in each view of the history
    own: Floats  # (pairs, measures): how often and how lately the user had that very item
    is_latest: Bools  # per pair, whether it is among its user's `LATEST_ITEMS`
    owners: Users | None = None

    @classmethod
    def of_items(cls, pairs: Interactions) -> "Queries":
        """Returns queries of one view, in which every item weighs 1."""
        count = len(pairs.items)
        return cls(pairs, np.ones((count, 1), np.float32), np.ones((count, 0), np.float32), np.ones(count, bool))

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, rows: slice | Ints) -> "Queries":
        if is_every_row(rows, len(self)):
            return self
        _, entries = row_entries(self.pairs.indptr, rows)
        owners = None if self.owners is None else self.owners[rows]
        return Queries(self.pairs[rows], self.views[entries], self.own[entries], self.is_latest[entries], owners)

    @property
    def users(self) -> Users:
        assert self.owners is not None, "these queries are not users' histories"
        return self.owners

    @cached_property
    def latest(self) -> "Queries":
        keep = self.is_latest
        if keep.all():
            return self
        return Queries(self.pairs.kept(keep), self.views[keep], self.own[keep], keep[keep])

    @cached_property
    def profiles(self) -> ByOwner:
        """Returns where each signal keeps its sum over these histories, which it needs for every pool."""
        return ByOwner()

    @cached_property
    def rows(self) -> Ints:
        return self.pairs.rows

    @cached_property
    def lengths(self) -> Floats:
        """Returns the Euclidean length of each view of each query, as (queries, views)."""
        squares = [np.bincount(self.rows, view**2, len(self)) for view in self.views.T]
        return np.maximum(np.sqrt(squares, dtype=np.float32).T, 1e-6)

    @cached_property
    def overall(self) -> Floats:
        """Returns one weight per pair, in which every view counts alike."""
        return (self.views / self.lengths[self.rows]).sum(1)


@stored("weighing", "views own")
@dataclass(frozen=True)
class Weighting:
    """The names of the weights that make a history into a query. `queries` defines each."""

    views: list[str]
    own: list[str]

    @classmethod
    def of(cls, clock: Clock, goal: Goal, has_repeats: bool, wants_repeats: bool) -> "Weighting":
        """Returns the weights that this data can tell apart."""
        is_graded = has_repeats or len(goal.kinds) > 1 or goal.usual_amount is not None
        views = ["all"]
        if clock.ordered:
            views += ["last", "recent"]
        if is_graded:
            views.append("strong")
        if goal.good_from is not None:
            views.append("liked")
        if not wants_repeats:
            return cls(views, [])

        own = ["count"]
        if goal.chosen:
            own.append("reached")
        if is_graded:
            own.append("strong")
        if clock.ordered:
            own.append("recent")
        if clock.dated:
            own += [f"halved {halvings}" for halvings in _OWN_HALVINGS]
        return cls(views, own)

    def of_users(self, users: Users, scorer: Scorer) -> Queries:
        queries = self.queries(users.history, hash_ids(users.ids), scorer.clock, scorer.goal)
        return replace(queries, owners=users)

    def queries(self, history: Interactions, user_hashes: Ints, clock: Clock, goal: Goal) -> Queries:
        sequences, order = Sequences.of(history, user_hashes)
        pair_starts = np.flatnonzero(history.opens_pair)

        def sum_by_pair(values: Floats) -> Floats:
            return np.add.reduceat(values.astype(np.float32), pair_starts)[order]

        def weights(name: str) -> Floats:
            match name.split():
                case ["all"]:
                    return np.ones(len(order))
                case ["last"]:
                    return (1 + sequences.back) ** -1.5
                case ["recent"]:
                    return 1 / (1 + sequences.back / 10)
                case ["strong"]:
                    return np.log1p(sum_by_pair(goal.strengths(history)))
                case ["liked"]:
                    return sum_by_pair(_centred_ratings(history))
                case ["reached"]:
                    return sum_by_pair(goal.reached(history))
                case ["halved", halvings] if history.times is not None:
                    return sum_by_pair(np.exp2(-int(halvings) * clock.ages(history.times)))
                case _:  # "count", and what a decayed count comes to with no times
                    return sum_by_pair(np.ones(len(history.items)))

        def table(names: list[str]) -> Floats:
            columns = np.empty((len(order), len(names)), np.float32)
            for column, name in enumerate(names):
                columns[:, column] = weights(name)
            return columns

        views = table(self.views)
        if min(goal.weights, default=1) < 1:
            # An item counts in no view for more than its best kind of event is worth.
            best_kinds = np.maximum.reduceat(goal.kind_weights(history), pair_starts)
            views *= np.minimum(best_kinds, 1)[order, None]
        return Queries(sequences.pairs, views, table(self.own), sequences.is_latest)


PLAIN_HISTORY = Weighting(["all"], [])


def _centred_ratings(history: Interactions) -> Floats:
    """Returns each rating less its user's mean, and 0 for an event."""
    is_rated = ~np.isnan(history.ratings)
    ratings = np.nan_to_num(history.ratings).astype(np.float64)
    counts = history.by_user(np.add, is_rated.astype(np.float64))
    means = history.by_user(np.add, ratings) / np.maximum(counts, 1)
    return np.where(is_rated, ratings - means, 0)
