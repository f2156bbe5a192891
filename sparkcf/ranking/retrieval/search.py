"""Which items of a large catalogue are scored."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.numerics.sparse import kept_entries
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.rules.rules import Caps, Rules

# A larger catalogue is searched only in a pool of its likeliest items, and where a query's links point.
EXACT_UP_TO_ITEMS, COMMON_ITEMS = 50_000, 24_576
# Where the rules admit fewer of the pool, this many of the items that they admit are searched too.
_SEARCHED = 2000
_MOST_REMEMBERED = 4096


class Search:
    """Which items are scored for one request: a pool for every query, and others for those whose rules need them.

    It remembers what the rules admit by their groups' numbers, so it must not be used again with other rules.
    """

    def __init__(self, popularity: Floats, exact: bool, is_new: Bools | None = None) -> None:
        self._popularity, count = popularity, len(popularity)
        self._is_new = np.zeros(count, bool) if is_new is None else is_new
        self._found: dict[Hashable, Ints] = {}
        self._sizes: Ints | None = None
        self.pool = Pool.whole(count)
        self.goes_further = count > EXACT_UP_TO_ITEMS and not exact
        if self.goes_further:
            self.pool = Pool(self._common(COMMON_ITEMS), count)

    @classmethod
    def only(cls, pool: Pool) -> "Search":
        search = cls(np.zeros(0), exact=True)
        search.pool = pool
        return search

    def closed_pool(self, count: int) -> Pool:
        """The first of the pool's items."""
        return Pool(self._common(count), self.pool.item_count, is_closed=True)

    def beyond_pool(self, rules: Rules, count: int, has_enough: bool) -> Ints:
        """For the rules of one query."""
        found = [np.zeros(0, int) if has_enough else self._admitted(rules, count)]
        for items, factors in (table.row(0) for table in rules.boosts):
            raised = items[factors > 1]
            found.append(self._likeliest(raised[rules.admits(np.zeros_like(raised), raised)], _SEARCHED))
        items = np.unique(np.concatenate(found))
        return items[self.pool.columns(items) < 0]

    def _admitted(self, rules: Rules, count: int) -> Ints:
        """Found once for all the queries that share their large rules. The small ones only make it look further."""
        barred = sum(int(each.counts[0]) for each in rules.denied if not each.is_shared)
        rules, full = replace(rules, denied=tuple(each for each in rules.denied if each.is_shared)), []
        if rules.caps and rules.full is not None:
            sizes = self._value_sizes(rules.caps)[rules.full.indices]
            rules = replace(rules, full=kept_entries(rules.full, sizes > _SEARCHED))
            barred, full = barred + int(sizes[sizes <= _SEARCHED].sum()), rules.full.indices.tolist()
        wanted = max(_SEARCHED, 1 << (barred + count).bit_length())
        key = wanted, *(each.groups[0] for each in (*rules.allowed, *rules.denied)), *full
        if key in self._found and all(each.is_shared for each in rules.allowed):
            return self._found[key]
        items = min((each.row(0)[0] for each in rules.allowed), key=len, default=None)
        items = np.arange(self.pool.item_count) if items is None else items
        if len(self._found) > _MOST_REMEMBERED:
            self._found.clear()
        self._found[key] = self._likeliest(items[rules.admits(np.zeros_like(items), items)], wanted)
        return self._found[key]

    def _value_sizes(self, caps: Caps) -> Ints:
        if self._sizes is None:
            self._sizes = caps.members.getnnz(0)
        return self._sizes

    def _common(self, count: int) -> Ints:
        return np.sort(self._most_popular(np.flatnonzero(~self._is_new), count))

    def _likeliest(self, items: Ints, count: int) -> Ints:
        """The most popular. Popularity cannot tell new items apart, so if any is needed, all of them are taken."""
        is_new = self._is_new[items]
        popular = self._most_popular(items[~is_new], count)
        return popular if len(popular) == count else np.r_[popular, items[is_new]]

    def _most_popular(self, items: Ints, count: int) -> Ints:
        return items if len(items) <= count else items[np.argsort(-self._popularity[items], kind="stable")[:count]]


def admit_enough(ruled: Floats, count: int) -> Bools:
    """Per query, from a pool's scores under its rules: whether there is no need to look further."""
    return np.isfinite(ruled).sum(1) >= max(_SEARCHED, count)
