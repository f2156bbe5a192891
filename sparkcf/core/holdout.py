"""Which rows are held out for validation, and which of those a model is judged on."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.clock import Clock
from sparkcf.core.interactions import Interactions
from sparkcf.core.stored import stored

_RANDOM_SHARE = 0.1  # small, so that the histories that remain are like those that are served


class RatedPairs(NamedTuple):
    rows: Ints
    columns: Ints
    ratings: Floats


@stored("holdout", "rule seed since user_share repeats users later_cuts until")
@dataclass(frozen=True)
class Holdout:
    """The rows of a history that stand for the future, while lists are learnt and judged."""

    rule: str = "none"  # or period, last or random
    seed: int = 0
    since: float = math.inf  # where the period starts
    user_share: float = 1.0  # the other two rules touch only this many of the users
    repeats: bool = False
    users: int = 0  # about how many have both a past and a future
    later_cuts: list[float] = field(default_factory=list)  # these divide it into periods, which have lists of their own
    until: float = math.inf  # where one of those periods ends

    @property
    def periods(self) -> list["Holdout"]:
        """Returns a holdout for each period, from the earliest. Each still holds out the periods after it."""
        cuts = [self.since, *(cut for cut in self.later_cuts if cut > self.since), self.until]
        return [replace(self, since=since, until=until, later_cuts=[]) for since, until in pairwise(cuts)]

    def is_in_period(self, history: Interactions) -> Bools:
        """Says whether each entry comes before the period's end."""
        if history.times is None:
            return np.ones(len(history.items), bool)
        return ~(history.times > self.until)

    def rows(self, history: Interactions, user_hashes: Ints, item_hashes: Ints) -> Bools:
        """Says whether each entry is held out."""
        if self.rule == "none" or not len(history.items):
            return np.zeros(len(history.items), bool)
        times = np.zeros(len(history.items)) if history.times is None else np.nan_to_num(history.times, nan=-np.inf)
        if self.rule == "period":
            return times > self.since
        chosen = np.repeat(self.draws(user_hashes) < self.user_share, history.counts)
        if self.rule == "last":  # the whole basket, of those who have an earlier one
            first = history.by_user(np.minimum, times)
            last = history.by_user(np.maximum, times)
            return chosen & (times == last) & (times > first)
        keys = item_hashes[history.items]
        if self.repeats:  # each of a pair's events is drawn by itself
            places = np.arange(len(keys))
            pair_starts = np.maximum.accumulate(np.where(history.opens_pair, places, 0))
            keys = keys + (places - pair_starts).astype(np.uint64)
        return chosen & random_pairs(np.repeat(user_hashes, history.counts), keys, _RANDOM_SHARE, self.seed + 1)

    def draws(self, user_hashes: Ints) -> Floats:
        """Returns a number from 0 to 1 for each user. Every sample of users takes the lowest."""
        return mixed(user_hashes, np.zeros(1, np.uint64), self.seed) / 2.0**64

    def clock_before(self, clock: Clock) -> Clock:
        """Returns the clock as it stood when the held-out rows were still to come."""
        return replace(clock, now=self.since) if self.rule == "period" else clock

    def covers(self, later: "Holdout") -> bool:
        """Says whether weights that never saw these rows never saw the later holdout's either."""
        alike = (self.rule, self.seed, self.repeats) == (later.rule, later.seed, later.repeats)
        return later.rule == "none" or (alike and self.since <= later.since and self.user_share >= later.user_share)


def to_find(history: Interactions, held: Bools, reached: Bools, repeats: bool) -> Sparse:
    """Returns (users, items), with a 1 for each held-out item that a list made from the user's past could hit."""
    future = history.kept(held & reached).distinct()
    past = history.kept(~held & np.repeat(future.counts > 0, history.counts))
    findable = np.repeat(past.counts > 0, future.counts)
    if not repeats:  # the keys are sorted, and the last one stands for none
        past_keys = np.r_[past.keys, -1]
        findable &= past_keys[np.searchsorted(past_keys[:-1], future.keys)] != future.keys
    return sp.csr_matrix(future.kept(findable).pattern())


def mixed(user_hashes: Ints, item_hashes: Ints, seed: int) -> Ints:
    """Returns a hash of (user, item, seed), by SplitMix64."""
    bits = user_hashes + item_hashes * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed * 0xD1B54A32D192ED03 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits


def random_pairs(user_hashes: Ints, item_hashes: Ints, share: float, seed: int) -> Bools:
    """Draws a share of the pairs by their hashes, so that a pair stays on its side from night to night."""
    return mixed(user_hashes, item_hashes, seed) < np.uint64(share * 2**64)


def judged_pairs(ratings: Sparse, held_out: Bools, trained_columns: Bools) -> RatedPairs:
    """Returns the held-out ratings whose row and column both have training ratings."""
    entries = np.flatnonzero(held_out)
    rows = np.searchsorted(ratings.indptr, entries, "right") - 1
    columns = ratings.indices[entries]
    trained_rows = np.diff(ratings.indptr) > np.bincount(rows, minlength=ratings.shape[0])
    judged = trained_rows[rows] & trained_columns[columns]
    return RatedPairs(rows[judged], columns[judged], ratings.data[entries[judged]])
