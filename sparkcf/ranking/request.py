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
    good_from: float  # ratings above this are good
    long_tail: float = 0.0
    include_seen: bool = False
    exact: bool = False  # whether every item is searched, whatever the budget
    compiled_from: float = math.inf  # a call for this many users or more compiles its loops
    searched: Ints | None = None  # the items to search when ranking by rating, if not all
    by_value: bool = False  # whether the order's scores are weighed by the value to expect

    def search_width(self, searched_items: int, item_count: int) -> int:
        """Returns how many items to score for every query: the budget, or all of them for exact lists."""
        return item_count if self.exact else searched_items


class Lists(NamedTuple):
    """Ranked items for a block of queries, with one entry for each listed item, sorted by row and then by rank."""

    rows: Ints  # the query's position in its block
    items: Ints
    ranks: Ints  # from 1
    scores: Floats

    @classmethod
    def joined(cls, blocks: Iterable["Lists"]) -> "Lists":
        return cls(*map(np.concatenate, zip(*blocks)))

    def take(self, entries: Ints | Bools) -> "Lists":
        return Lists(*(each[entries] for each in self))

    def renumbered(self, rows: Ints) -> "Lists":
        """Returns the lists of some queries with the rows that those queries have in a larger block."""
        return self._replace(rows=rows[self.rows])

    def sorted_by_row(self) -> "Lists":
        return self.take(np.argsort(self.rows, kind="stable"))

    def scores_at(self, rank: int, queries: int) -> Floats:
        """Returns each query's score at this rank, or minus infinity if its list is shorter."""
        scores = np.full(queries, -np.inf)
        is_there = self.ranks == rank
        scores[self.rows[is_there]] = self.scores[is_there]
        return scores

    def last_scores(self, queries: int) -> Floats:
        """Returns the score of each query's last item, or 0 if its list is empty."""
        scores = np.zeros(queries)
        is_last = np.diff(self.rows, append=-1) != 0
        scores[self.rows[is_last]] = self.scores[is_last]
        return scores


NO_LISTS = Lists(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0))
