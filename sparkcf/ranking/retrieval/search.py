"""Which items are scored: a pool of the most popular, and further ones for a query whose rules need them."""

from collections.abc import Hashable
from copy import copy
from dataclasses import replace

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.numerics.batches import chunks
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.rules.rules import Caps, Rules

# A query is scored on at least this many of the items that its rules admit, if there are so many.
# With fewer, a narrow rule would leave the list little to choose from but popularity.
_FEWEST_ADMITTED = 2000
_MOST_REMEMBERED = 4096
_ITEMS_PER_TIER = 16_384


class Search:
    """The items to score for one call. The pool has `width` items, and is the whole catalogue if that fits.

    It remembers what the rules admit by their groups' numbers, so a call with other rules must start `afresh`.
    """

    def __init__(self, popularity: Floats, width: int, is_new: Bools | None = None) -> None:
        item_count = len(popularity)
        self._popularity = popularity
        self._is_new = np.zeros(item_count, bool) if is_new is None else is_new
        self._remembered: dict[Hashable, Ints] = {}
        self._value_sizes: Ints | None = None
        self.pool = Pool.whole(item_count)
        self._tiers: list[Ints] = []  # the catalogue in parts, from the most popular items to the new ones
        if width < item_count:
            self.pool = self.most_popular_pool(width)
            order = np.argsort(np.where(self._is_new, np.inf, -popularity), kind="stable")
            self._tiers = [np.sort(order[part]) for part in chunks(item_count, _ITEMS_PER_TIER)]

    def afresh(self) -> "Search":
        """Returns a search that has this one's pool, and remembers no rules."""
        search = copy(self)
        search._remembered = {}
        search._value_sizes = None
        return search

    def most_popular_pool(self, size: int, is_closed: bool = False) -> Pool:
        popular = self._most_popular(np.flatnonzero(~self._is_new), size)
        return Pool(np.sort(popular), len(self._popularity), is_closed)

    def beyond_pool(self, rules: Rules, count: int, has_enough: bool) -> Ints:
        """Returns the further items to score for one query: the boosted ones, and more if the pool has too few.

        An item may come twice.
        """
        found = [np.zeros(0, int)]
        if not has_enough:
            found.append(self._likeliest_admitted(rules, count))
        for table in rules.boosts:
            items, factors = table.row(0)
            found.append(self._likeliest(_admitted(rules, items[factors > 1]), _FEWEST_ADMITTED))
        items = np.concatenate(found)
        return items[self.pool.columns(items) < 0]

    def _likeliest_admitted(self, rules: Rules, count: int) -> Ints:
        """Returns enough items to fill one query's list. They are found once for all who share their large rules."""
        shared, barred = self._without_small_rules(rules)
        wanted = max(_FEWEST_ADMITTED, 1 << (barred + count).bit_length())
        groups = [table.groups[0] for table in (*shared.allowed, *shared.denied)]
        full_values = [] if shared.full is None else np.flatnonzero(shared.full).tolist()
        key = (wanted, tuple(groups), tuple(full_values))
        if key in self._remembered and all(table.is_shared for table in shared.allowed):
            return self._remembered[key]

        if shared.allowed:
            items = _admitted(shared, min((table.row(0)[0] for table in shared.allowed), key=len))
        else:
            items = self._admitted_of_leading_tiers(shared, wanted)
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered.clear()
        self._remembered[key] = self._likeliest(items, wanted)
        return self._remembered[key]

    def _admitted_of_leading_tiers(self, rules: Rules, count: int) -> Ints:
        """Returns the admitted items, in rising order, of as many tiers as it takes to find so many with a history."""
        found = []
        for tier in self._tiers:
            found.append(_admitted(rules, tier))
            count -= int((~self._is_new[found[-1]]).sum())
            if count <= 0:
                break
        return np.sort(np.concatenate(found))

    def _without_small_rules(self, rules: Rules) -> tuple[Rules, int]:
        """Returns one query's rules without those that bar few items, and how many items those bar at most."""
        barred = sum(int(table.counts[0]) for table in rules.denied if not table.is_shared)
        shared = replace(rules, denied=tuple(table for table in rules.denied if table.is_shared))
        if rules.caps and rules.full is not None:
            sizes = self._items_per_value(rules.caps)
            is_large = sizes > _FEWEST_ADMITTED
            shared = replace(shared, full=rules.full & is_large)
            barred += int(sizes[rules.full[0] & ~is_large].sum())
        return shared, barred

    def _items_per_value(self, caps: Caps) -> Ints:
        if self._value_sizes is None:
            self._value_sizes = caps.members.getnnz(0)
        return self._value_sizes

    def _likeliest(self, items: Ints, count: int) -> Ints:
        """Returns the most popular. Popularity cannot tell new items apart, so if any is needed, all are taken."""
        is_new = self._is_new[items]
        popular = self._most_popular(items[~is_new], count)
        return popular if len(popular) == count else np.r_[popular, items[is_new]]

    def _most_popular(self, items: Ints, count: int) -> Ints:
        if len(items) <= count:
            return items
        popularity = self._popularity[items]
        contenders = np.flatnonzero(popularity >= np.partition(popularity, -count)[-count])
        return items[contenders[np.argsort(-popularity[contenders], kind="stable")[:count]]]


def admit_enough(ruled_scores: Floats, count: int) -> Bools:
    """Returns whether each query's rules leave enough of a pool. A barred item has the score minus infinity."""
    return np.isfinite(ruled_scores).sum(1) >= max(_FEWEST_ADMITTED, count)


def _admitted(rules: Rules, items: Ints) -> Ints:
    """Returns those of the items that one query's rules admit."""
    return items[rules.admits(np.zeros_like(items), items)]
