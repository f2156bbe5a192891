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
_DAYS_KEPT = 732  # two years. The gate counts by day, so that one bad night shows in a long log
_DAYS_AFTER_NOW = 60  # a few rows may be later than the clock's `now`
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
        """Returns the number of ratings and events, with their copies."""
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
    """Returns the profile, from two rounds over the shards. The first finds the day on which each item first occurs."""
    if clock.dated:
        end = int(clock.now // DAY)
        last = min(int(clock.latest // DAY), end + _DAYS_AFTER_NOW)
        axis = range(end - _DAYS_KEPT, last + 1)
    else:
        end = 0
        axis = range(0)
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
    """Returns each entry's day, as a place on the axis. It is -1 for an older row or one with no time."""
    if history.times is None:
        return np.full(len(history.items), -1, np.int16)
    places = np.floor(history.times / DAY) - axis.start
    return np.clip(np.nan_to_num(places, nan=-1), -1, len(axis)).astype(np.int16)


def _first_days(users: Users, axis: range) -> Ints:
    first = np.full(users.history.item_count, len(axis), np.int16)
    np.minimum.at(first, users.history.items, _places(users.history, axis))
    return first


def _sums(users: Users, axis: range, debuts: Ints, item_hashes: Ints, kind_count: int) -> _Sums:
    history = users.history
    size = len(axis)
    kinds = _kind_numbers(history, kind_count)
    all_kinds = kind_count + 2
    places = _places(history, axis)

    # A visit is one user's day.
    dated = (places >= 0) & (places < size)
    visits, visit_keys = pd.factorize(history.rows[dated].astype(np.int64) * size + places[dated])
    visit_days = visit_keys % max(size, 1)

    # From here on, only a pair's first entry of each day counts.
    opens_pair = history.opens_pair
    opens_day = opens_pair | (np.diff(places, prepend=-1) != 0)
    counted = dated & opens_day
    items = history.items[counted]
    days = places[counted].astype(np.int64)
    pair_visits = visits[opens_day[dated]]
    lengths = np.bincount(pair_visits)[pair_visits]
    shares = 1 / lengths
    is_returning = history.by_user(np.minimum, places)[counted] < days
    is_known = debuts[items] <= np.maximum(days - _DAYS_AS_NEW, -1)
    is_own = ~opens_pair[counted]
    weights = {
        "users": shares,
        "pairs": None,
        "squared_pairs": lengths,
        "returning_users": shares * is_returning,
        "on_known_items": shares * is_known,
        "on_own_items": shares * is_own,
    }
    of_items = item_hashes[items]
    of_pairs = mixed(hash_ids(users.ids)[history.rows[counted]], of_items, 0).view(np.int64)

    def by_bucket(hashes: Ints, weights: Floats) -> Floats:
        cells = days * BUCKETS + ((hashes >> 32) & (BUCKETS - 1))
        return np.bincount(cells, weights, size * BUCKETS).reshape(size, BUCKETS).astype(np.float32)

    return _Sums(
        totals=_totals(history, kinds, all_kinds),
        counts=np.array([np.bincount(days, weights[name], size) for name in _COUNTS], np.float64),
        by_kind=_users_by_kind(visits, visit_days, kinds[dated], all_kinds, size),
        sketch=by_bucket(of_pairs, np.sign(of_pairs)),
        by_item=by_bucket(of_items.view(np.int64), shares),
        by_new_item=by_bucket(of_items.view(np.int64), shares * ~is_known),
    )


def _kind_numbers(history: Interactions, kind_count: int) -> Ints:
    """Returns each entry's kind. After the named kinds come the events that have none, and then the ratings."""
    kinds = np.full(len(history.items), NO_KIND) if history.kinds is None else history.kinds
    is_rating = ~np.isnan(history.ratings)
    return np.minimum(kinds, kind_count) + is_rating


def _totals(history: Interactions, kinds: Ints, all_kinds: int) -> Ints:
    is_copy = history.is_copy
    timed = 0 if history.times is None else np.isfinite(history.times).sum()
    return np.r_[np.bincount(kinds[~is_copy], minlength=all_kinds), is_copy.sum(), timed]


def _users_by_kind(visits: Ints, visit_days: Ints, kinds: Ints, all_kinds: int, days: int) -> Floats:
    """Returns (kinds, days): the number of users who have an entry of each kind on each day."""
    distinct = pd.unique(visits * all_kinds + kinds)
    visit, kind = np.divmod(distinct, all_kinds)
    counts = np.bincount(kind * days + visit_days[visit], minlength=all_kinds * days)
    return counts.reshape(all_kinds, days).astype(np.float64)
