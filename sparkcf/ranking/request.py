"""What lists are asked for, and what comes back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse


@dataclass(frozen=True)
class Request:
    top_k: int
    rank_by: str  # relevance, rating, popularity or trend
    good_from: float
    long_tail: float = 0.0
    include_seen: bool = False
    eligible: Bools | None = None  # per item, for everyone
    exact: bool = False  # whether the learnt ranker searches all of a large catalogue


@dataclass(frozen=True)
class UserRules:
    """Each is (users, items), with an entry for every pair that a per-user rule names."""

    allowed: Sparse = None
    denied: Sparse = None

    def __getitem__(self, rows: slice | Ints) -> "UserRules":
        return UserRules(*(None if each is None else each[rows] for each in (self.allowed, self.denied)))


NO_RULES = UserRules()


class Lists(NamedTuple):
    """Sorted by row and then rank."""

    rows: Ints
    items: Ints
    ranks: Ints
    scores: Floats


NO_LISTS = Lists(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0))
