"""What lists are asked for, and what comes back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse


class Caps(NamedTuple):
    members: Sparse  # (items, values), over all the capped attributes
    limits: Ints  # per value


@dataclass(frozen=True)
class Request:
    top_k: int
    rank_by: str  # relevance, rating, popularity, trend or repeats
    good_from: float
    long_tail: float = 0.0
    include_seen: bool = False
    eligible: Bools | None = None  # per item, for everyone
    exact: bool = False  # whether the learnt ranker searches all of a large catalogue
    caps: Caps | None = None


@dataclass(frozen=True)
class UserRules:
    """The first two are (users, items), with an entry for every pair that a per-user rule names."""

    allowed: Sparse = None
    denied: Sparse = None
    full: Sparse = None  # (users, values): the caps that a list has reached

    def __getitem__(self, rows: slice | Ints) -> "UserRules":
        return UserRules(*(None if each is None else each[rows] for each in (self.allowed, self.denied, self.full)))


NO_RULES = UserRules()


class Lists(NamedTuple):
    """Sorted by row and then rank."""

    rows: Ints
    items: Ints
    ranks: Ints
    scores: Floats

    @classmethod
    def joined(cls, blocks: Iterable["Lists"]) -> "Lists":
        return cls(*map(np.concatenate, zip(*blocks)))

    def take(self, entries: Ints | Bools) -> "Lists":
        return Lists(*(each[entries] for each in self))


NO_LISTS = Lists(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0))
