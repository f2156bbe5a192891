"""What lists are asked for, and what comes back."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.rank_by import RankBy


@dataclass(frozen=True)
class Request:
    top_k: int
    rank_by: RankBy
    good_from: float
    long_tail: float = 0.0
    include_seen: bool = False
    exact: bool = False  # whether retrieval searches all of a large catalogue
    compiled_from: float = math.inf  # the users in one call for which its loops are compiled
    searched: Ints | None = None  # by rating: the items to search, if not all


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
