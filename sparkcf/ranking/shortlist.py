"""An order that begins with a few scored items, and looks further only for a query whose rules leave too few."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.sparse import kept_entries
from sparkcf.ranking.pool import Pool
from sparkcf.ranking.request import Lists
from sparkcf.ranking.reranker import log_softmax
from sparkcf.ranking.rules import Caps, Rules
from sparkcf.ranking.top_k import best_per_row, leading_cells

# A larger catalogue is searched only in a pool of its likeliest items, and where a query's links point.
EXACT_UP_TO_ITEMS, COMMON_ITEMS = 50_000, 24_576
# Where the rules admit fewer of the pool, this many of the items that they admit are searched too.
_SEARCHED = 2000
_MOST_REMEMBERED = 4096


class Search:
    """Which items are scored for one request: a pool for every query, and others for those whose rules need them."""

    def __init__(self, popularity: Floats, exact: bool, also: Ints | None = None) -> None:
        self._popularity, count = popularity, len(popularity)
        self._found: dict[Hashable, Ints] = {}
        self.pool = Pool.whole(count)
        self.goes_further = count > EXACT_UP_TO_ITEMS and not exact
        if self.goes_further:
            common = self._most_popular(np.arange(count), COMMON_ITEMS)
            self.pool = Pool(np.unique(common if also is None else np.r_[common, also]), count)

    @classmethod
    def only(cls, pool: Pool) -> "Search":
        search = cls(np.zeros(0), exact=True)
        search.pool = pool
        return search

    def beyond_pool(self, rules: Rules, count: int, has_enough: bool) -> Ints:
        """For the rules of one query."""
        found = [np.zeros(0, int) if has_enough else self._admitted(rules, count)]
        for items, factors in (table.row(0) for table in rules.boosts):
            raised = items[factors > 1]
            found.append(self._most_popular(raised[rules.admits(np.zeros_like(raised), raised)], _SEARCHED))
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
        self._found[key] = self._most_popular(items[rules.admits(np.zeros_like(items), items)], wanted)
        return self._found[key]

    def _value_sizes(self, caps: Caps) -> Ints:
        return self.pool.prepared(caps, lambda _: caps.members.getnnz(0))

    def _most_popular(self, items: Ints, count: int) -> Ints:
        return items if len(items) <= count else items[np.argsort(-self._popularity[items], kind="stable")[:count]]


@dataclass(frozen=True)
class Shortlist:
    """An `Order`."""

    items: Ints  # (queries, slots)
    scores: Floats  # minus infinity in an empty slot
    ceilings: Floats  # per query: no other item scores above it
    search: Search
    others: Callable[[Ints, Pool], Floats]  # the scores of any items for some of the queries, in a new matrix

    def __call__(self, rows: Ints, rules: Rules, count: int) -> Lists:
        best, to_beat = self._listed(rows, rules, count), np.full(len(rows), -np.inf)
        to_beat[best.rows[best.ranks == count]] = best.scores[best.ranks == count]
        if not len(short := np.flatnonzero(to_beat <= self.ceilings[rows] * rules.largest_factors(len(rows)))):
            return best
        theirs, pool = rules[short], self.search.pool
        found = [(pool, scores := self._ruled(rows[short], theirs, pool))]
        if self.search.goes_further:
            has_enough = np.isfinite(scores).sum(1) >= max(_SEARCHED, count)
            found += self._beyond_pool(rows[short], theirs, count, has_enough)
        entries = [(best.rows, best.items, best.scores)]
        for pool, scores in found:
            cells = leading_cells(scores, count)
            entries.append((short[cells[0]], pool.at(cells[1]), scores[cells]))
        queries, items, scores = map(np.concatenate, zip(*entries))
        return best_per_row(queries, items, scores, count)

    def _listed(self, rows: Ints, rules: Rules, count: int) -> Lists:
        items, scores = self.items[rows], self.scores[rows]
        pairs = np.repeat(np.arange(len(rows)), items.shape[1]), items.ravel()
        scores = np.where(rules.admits(*pairs), scores.ravel() * rules.factors(*pairs), -np.inf).reshape(items.shape)
        slots = np.argsort(-scores, 1, kind="stable")[:, :count]
        queries, places = np.nonzero(np.take_along_axis(scores, slots, 1) > -np.inf)
        cells = queries, slots[queries, places]
        return Lists(queries, items[cells], places + 1, scores[cells])

    def _ruled(self, rows: Ints, rules: Rules, pool: Pool) -> Floats:
        scores, (queries, slots) = self.others(rows, pool), np.nonzero(self.scores[rows] > -np.inf)
        rules.apply(scores, pool)
        scores[pool.cells(queries, self.items[rows[queries], slots])] = -np.inf
        return scores

    def _beyond_pool(self, rows: Ints, rules: Rules, count: int, has_enough: Bools) -> list[tuple[Pool, Floats]]:
        """Each query's own further items, scored in one pass."""
        needy = np.flatnonzero(~has_enough | bool(rules.boosts))
        wanted = [self.search.beyond_pool(rules[row : row + 1], count, has_enough[row]) for row in needy]
        if not any(map(len, wanted)):
            return []
        pool = Pool(np.unique(items := np.concatenate(wanted)), self.search.pool.item_count)
        cells, scores = pool.cells(np.repeat(needy, list(map(len, wanted))), items), self._ruled(rows, rules, pool)
        own = np.full_like(scores, -np.inf)
        own[cells] = scores[cells]
        return [(pool, own)]


def softmax_shares(logits: Floats, filled: Bools) -> tuple[Floats, Floats]:
    """Each candidate's share, and for each query a score just below all of those."""
    shares = np.exp(np.maximum(log_softmax(logits.astype(np.float64), filled), -600))
    return np.where(filled, shares, -np.inf), 0.999 * np.where(filled, shares, 1).min(1)
