"""An order that begins with a few scored items, and looks further only for a query whose rules leave too few."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.ranking.request import NO_LISTS, Lists
from sparkcf.ranking.reranking.reranker import log_softmax
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.search import Search, admit_enough
from sparkcf.ranking.rules.rules import Rules, boosted
from sparkcf.ranking.top_k import best_per_row, leading_cells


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
        ceilings = boosted(self.ceilings[rows], rules.largest_factors(len(rows)))
        if not len(short := np.flatnonzero(to_beat <= ceilings)):
            return best
        theirs, pool = rules[short], self.search.pool
        found = [(pool, scores := self._ruled(rows[short], theirs, pool))]
        if self.search.goes_further:
            has_enough = admit_enough(scores, count)
            found += self._beyond_pool(rows[short], theirs, count, has_enough)
        entries = [(best.rows, best.items, best.scores)]
        for pool, scores in found:
            cells = leading_cells(scores, count)
            entries.append((short[cells[0]], pool.at(cells[1]), scores[cells]))
        queries, items, scores = map(np.concatenate, zip(*entries))
        return best_per_row(queries, items, scores, count)

    def _listed(self, rows: Ints, rules: Rules, count: int) -> Lists:
        items, scores = self.items[rows], self.scores[rows]
        if not items.size:
            return NO_LISTS
        cells = leading_cells(scores, count)
        if rules.boosts or not rules.admits(cells[0], items[cells]).all():  # or the others need not be asked about
            pairs = np.repeat(np.arange(len(rows)), items.shape[1]), items.ravel()
            ruled = np.where(rules.admits(*pairs), boosted(scores.ravel(), rules.factors(*pairs)), -np.inf)
            cells = leading_cells(scores := ruled.reshape(items.shape), count)
        return best_per_row(cells[0], items[cells], scores[cells], count)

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
