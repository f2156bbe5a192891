"""A small profile of the data, day by day. Each version stores one, and the quality gate compares them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.clock import DAY, Clock
from sparkcf.core.holdout import mixed
from sparkcf.core.interactions import NO_KIND, Interactions
from sparkcf.core.stored import stored
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import hash_ids

BUCKETS = 256
_DAYS_KEPT = 732
_DAYS_AS_NEW = 7  # for an item
_COUNTS = ["users", "pairs", "squared_pairs", "returning_users", "on_known_items", "on_own_items"]


@stored("day_profile", "totals kind_totals start end days counts by_kind sketch")
@dataclass(frozen=True)
class DayProfile:
    """A pair counts once a day. Only the days that have rows are listed, and none if the times are no dates.

    Beside `_COUNTS` there are `on_top_item`, `on_top_new_item` and `unnamed`, the rows with no user or no item. Counts
    `on_` items are in users, each of whom is shared out among that day's items, so that a bot counts as one person.
    """

    totals: dict[str, int]  # ratings and events, without copies; copies; and timed rows
    kind_totals: dict[str, int]
    start: int  # the first day that a sliding window has not cut into
    end: int
    days: Ints  # since 1970
    counts: dict[str, Floats]
    by_kind: dict[str, Floats]  # users
    sketch: Ints  # (days, buckets): the squared distance between two estimates the pairs that only one of them has

    @property
    def rows(self) -> int:
        """The number of ratings and events, with their copies."""
        return self.totals["ratings"] + self.totals["events"] + self.totals["copies"]

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.counts, self.days)


class _Sums(NamedTuple):
    totals: Ints  # by kind, then copies and timed rows
    counts: Floats
    by_kind: Floats
    sketch: Floats
    by_item: Floats
    by_new_item: Floats


def profile_days(
    shards: Shards[Users], item_hashes: Ints, kinds: list[str], clock: Clock, unnamed: Mapping[int, int]
) -> DayProfile:
    """In two rounds. The first finds the day on which each item first occurs."""
    end = int(clock.now // DAY) if clock.dated else 0
    axis = range(end - _DAYS_KEPT, min(int(clock.latest // DAY), end + 60) + 1) if clock.dated else range(0)
    debuts = shards.reduce(np.minimum, _first_days, axis) if axis else np.zeros(0, np.int16)
    sums = shards.aggregate(_sums, axis, debuts, item_hashes, len(kinds))
    names = [*(f'"{name}" events' for name in kinds), "events", "ratings"]
    *by_kind, copies, timed = sums.totals.tolist()
    counts = dict(zip(_COUNTS, sums.counts), on_top_item=sums.by_item.max(1), on_top_new_item=sums.by_new_item.max(1))
    counts["unnamed"] = np.array([unnamed.get(day, 0) for day in axis], float)
    active = np.flatnonzero(counts["users"] + counts["unnamed"])
    return DayProfile(
        totals={"ratings": by_kind[-1], "events": sum(by_kind[:-1]), "copies": copies, "timed": timed},
        kind_totals={name: count for name, count in zip(names, by_kind) if count},
        start=max(int((clock.now - clock.span) // DAY), axis.start) + 1 if axis else 0,
        end=end,
        days=active + axis.start,
        counts={name: values[active] for name, values in counts.items()},
        by_kind={name: users[active] for name, users in zip(names, sums.by_kind) if users.any()},
        sketch=sums.sketch[active].astype(np.int16),  # a sum of n signs is about the root of n
    )


def _places(history: Interactions, axis: range) -> Ints:
    """Each entry's day, as a place on the axis. It is -1 for an older row or one with no time."""
    if history.times is None:
        return np.full(len(history.items), -1, np.int16)
    return np.clip(np.nan_to_num(np.floor(history.times / DAY) - axis.start, nan=-1), -1, len(axis)).astype(np.int16)


def _first_days(users: Users, axis: range) -> Ints:
    first = np.full(users.history.item_count, len(axis), np.int16)
    np.minimum.at(first, users.history.items, _places(users.history, axis))
    return first


def _sums(users: Users, axis: range, debuts: Ints, item_hashes: Ints, kind_count: int) -> _Sums:
    history, size = users.history, len(axis)
    kinds = np.minimum(np.full(len(history.items), NO_KIND) if history.kinds is None else history.kinds, kind_count)
    kinds = kinds + ~np.isnan(history.ratings)
    is_copy, timed = history.is_copy, 0 if history.times is None else np.isfinite(history.times).sum()
    totals = np.r_[np.bincount(kinds[~is_copy], minlength=kind_count + 2), is_copy.sum(), timed]

    places = _places(history, axis)
    firsts, dated = history.by_user(np.minimum, places), (places >= 0) & (places < size)
    opens = (history.opens_pair | (np.diff(places, prepend=-1) != 0))[dated]
    rows, items, days, kinds = history.rows[dated], history.items[dated], places[dated].astype(np.int64), kinds[dated]
    visits, keys = pd.factorize(rows.astype(np.int64) * size + days)  # a visit is a user's day
    visit_days, had_kind = keys % max(size, 1), pd.unique(visits * (kind_count + 2) + kinds)
    kind_cells = had_kind % (kind_count + 2) * size + visit_days[had_kind // (kind_count + 2)]

    rows, items, days, visits, firsts = rows[opens], items[opens], days[opens], visits[opens], firsts[dated][opens]
    lengths = np.bincount(visits)[visits]
    shares, hashes = 1 / lengths, mixed(hash_ids(users.ids)[rows], item_hashes[items], 0).view(np.int64)
    is_known, is_own = debuts[items] <= np.maximum(days - _DAYS_AS_NEW, -1), ~history.opens_pair[dated][opens]
    weights = shares, None, lengths, shares * (firsts < days), shares * is_known, shares * is_own

    def by_bucket(hashes: Ints, weights: Floats) -> Floats:
        cells = days * BUCKETS + (hashes >> 32 & BUCKETS - 1)
        return np.bincount(cells, weights, size * BUCKETS).reshape(size, BUCKETS).astype(np.float32)

    return _Sums(
        totals,
        np.array([np.bincount(days, each, size) for each in weights], np.float64),
        np.bincount(kind_cells, minlength=(kind_count + 2) * size).reshape(kind_count + 2, size).astype(np.float64),
        by_bucket(hashes, np.sign(hashes)),
        *(by_bucket(item_hashes[items].view(np.int64), each) for each in (shares, shares * ~is_known)),
    )
