"""A query is a history, weighted in several views: all of it, the recent part, the last few, and the strongest."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.clock import Clock
from sparkcf.core.goal import Goal
from sparkcf.core.holdout import mixed
from sparkcf.core.interactions import Interactions
from sparkcf.core.stored import stored
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import hash_ids
from sparkcf.models.scorer import Scorer

# Whatever costs more per item than a product does looks only at this many of a user's latest items.
LATEST_ITEMS = 300
_OWN_HALVINGS = (5, 25)


@dataclass(frozen=True)
class Sequences:
    """Each user's distinct items, latest first. Within a basket the order is a hash's."""

    pairs: Interactions
    back: Floats  # how many items came later. It is the same throughout a basket.

    @classmethod
    def of(cls, history: Interactions, user_hashes: Ints) -> tuple["Sequences", Ints]:
        """And where each pair was among the history's distinct ones."""
        pairs = history.distinct()
        baskets = pairs.rows.astype(np.int64)
        if history.times is not None:
            latest = np.nan_to_num(np.fmax.reduceat(history.times, np.flatnonzero(history.opens_pair)), nan=-np.inf)
            baskets = baskets * len(latest) + np.unique(-latest, return_inverse=True)[1]
        _, baskets, sizes = np.unique(baskets, return_inverse=True, return_counts=True)
        ties = mixed(np.repeat(user_hashes, pairs.counts), pairs.items.astype(np.uint64), 0) >> np.uint64(32)
        order = np.argsort(baskets.astype(np.int64) << 32 | ties.astype(np.int64))
        back = np.repeat(np.cumsum(sizes) - (sizes + 1) / 2, sizes) - np.repeat(pairs.indptr[:-1], pairs.counts)
        return cls(replace(pairs, items=pairs.items[order]), back.astype(np.float32)), order

    @property
    def is_latest(self) -> Bools:
        return np.arange(len(self.back)) - np.repeat(self.pairs.indptr[:-1], self.pairs.counts) < LATEST_ITEMS

    def kept(self, keep: Bools) -> "Sequences":
        return Sequences(self.pairs.kept(keep), self.back[keep])


@dataclass(frozen=True)
class Queries:
    pairs: Interactions
    views: Floats  # (pairs, views)
    own: Floats  # (pairs, measures): how often and how lately the user had that very item
    is_latest: Bools
    owners: Users | None = None

    @classmethod
    def of_items(cls, pairs: Interactions) -> "Queries":
        """In which every item weighs 1."""
        ones = np.ones((len(pairs.items), 1), np.float32)
        return cls(pairs, ones, ones[:, :0], np.ones(len(ones), bool))

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, rows: slice) -> "Queries":
        entries = slice(self.pairs.indptr[rows.start], self.pairs.indptr[rows.stop])
        owners = None if self.owners is None else self.owners[rows]
        return Queries(self.pairs[rows], self.views[entries], self.own[entries], self.is_latest[entries], owners)

    @property
    def users(self) -> Users:
        assert self.owners is not None, "these queries are not users' histories"
        return self.owners

    @cached_property
    def latest(self) -> "Queries":
        keep = self.is_latest
        return self if keep.all() else Queries(self.pairs.kept(keep), self.views[keep], self.own[keep], keep[keep])

    @cached_property
    def rows(self) -> Ints:
        return self.pairs.rows

    @cached_property
    def lengths(self) -> Floats:
        """(users, views)."""
        squares = [np.bincount(self.rows, view**2, len(self)) for view in self.views.T]
        return np.maximum(np.sqrt(squares, dtype=np.float32).T, 1e-6)

    @cached_property
    def overall(self) -> Floats:
        """One weight per pair, in which every view counts alike."""
        return (self.views / self.lengths[self.rows]).sum(1)


@stored("weighing", "views own")
@dataclass(frozen=True)
class Weighting:
    views: list[str]
    own: list[str]

    @classmethod
    def of(cls, clock: Clock, goal: Goal, has_repeats: bool, wants_repeats: bool) -> "Weighting":
        graded = has_repeats or len(goal.kinds) > 1 or goal.usual_amount is not None
        views = {"all": True, "last": clock.ordered, "recent": clock.ordered, "strong": graded}
        views["liked"] = goal.good_from is not None
        own = {"count": True, "reached": bool(goal.chosen), "strong": graded, "recent": clock.ordered}
        own |= {f"halved {halvings}": clock.dated for halvings in _OWN_HALVINGS}
        return cls([name for name in views if views[name]], [name for name in own if own[name] and wants_repeats])

    def of_users(self, users: Users, scorer: Scorer) -> Queries:
        return replace(self.queries(users.history, hash_ids(users.ids), scorer.clock, scorer.goal), owners=users)

    def queries(self, history: Interactions, user_hashes: Ints, clock: Clock, goal: Goal) -> Queries:
        (sequences, order), starts = Sequences.of(history, user_hashes), np.flatnonzero(history.opens_pair)

        def summed(values: Floats) -> Floats:
            return np.add.reduceat(values.astype(np.float32), starts)[order]

        def measure(name: str) -> Floats:
            match name.split():
                case ["all"]:
                    return np.ones(len(order))
                case ["last"]:
                    return (1 + sequences.back) ** -1.5
                case ["recent"]:
                    return 1 / (1 + sequences.back / 10)
                case ["strong"]:
                    return np.log1p(summed(goal.strengths(history)))
                case ["liked"]:
                    return summed(_surprise(history))
                case ["reached"]:
                    return summed(goal.reached(history))
                case ["halved", halvings] if history.times is not None:
                    return summed(np.exp2(-int(halvings) * clock.ages(history.times)))
            return summed(np.ones(len(history.items)))

        views, own = (
            np.array([measure(name) for name in names], np.float32).reshape(len(names), len(order)).T.copy()
            for names in (self.views, self.own)
        )
        if min(goal.weights, default=1) < 1:  # an item counts in no view for more than its best kind is worth
            views *= np.minimum(np.maximum.reduceat(goal.kind_weights(history), starts), 1)[order, None]
        return Queries(sequences.pairs, views, own, sequences.is_latest)


def _surprise(history: Interactions) -> Floats:
    """Each rating less the user's mean; 0 for an event."""
    rated, ratings = ~np.isnan(history.ratings), np.nan_to_num(history.ratings).astype(np.float64)
    means = history.by_user(np.add, ratings) / np.maximum(history.by_user(np.add, rated * 1.0), 1)
    return (ratings - means) * rated
