"""An order that begins with a few scored items, and looks further only for a query whose rules leave too few."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.ranking.request import NO_LISTS, Lists
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.search import Search, admit_enough
from sparkcf.ranking.rules.rules import Rules, boosted
from sparkcf.ranking.top_k import best_per_row, leading_cells, merged_best


@dataclass(frozen=True)
class LazyRanking:
    """A `Ranking` of the whole catalogue for a block of queries, which is computed only as far as it is needed."""

    items: Ints  # (queries, slots)
    scores: Floats  # (queries, slots), with minus infinity in an empty slot
    ceilings: Floats  # per query: no item outside the shortlist scores above it
    search: Search
    score_others: Callable[[Ints, Pool], Floats]  # gives a new matrix of some queries' scores for a pool
    # Given queries and those scores, it puts them on the shortlist's scale. It keeps their order, so it can wait.
    rescale: Callable[[Ints, Floats], Floats] = lambda _, scores: scores

    def __call__(self, rows: Ints, rules: Rules, count: int) -> Lists:
        best = self._best_shortlisted(rows, rules, count)
        ceilings = boosted(self.ceilings[rows], rules.largest_factors(len(rows)))
        unsettled = np.flatnonzero(best.scores_at(count, len(rows)) <= ceilings)
        if not len(unsettled):
            return best

        entries = [(best.rows, best.items, best.scores)]
        for pool, scores in self._searched(rows[unsettled], rules[unsettled], count):
            queries, columns = leading_cells(scores, count)
            leading = scores[queries, columns]
            if not rules.boosts:
                leading = self.rescale(rows[unsettled[queries]], leading)
            entries.append((unsettled[queries], pool.at(columns), leading))
        return merged_best(entries, count)

    def _best_shortlisted(self, rows: Ints, rules: Rules, count: int) -> Lists:
        items = self.items[rows]
        scores = self.scores[rows]
        if not items.size:
            return NO_LISTS
        queries, slots = leading_cells(scores, count)
        # If the rules leave the leading items alone, they need not be asked about the others.
        if rules.boosts or not rules.admits(queries, items[queries, slots]).all():
            scores = _under_rules(rules, items, scores)
            queries, slots = leading_cells(scores, count)
        return best_per_row(queries, items[queries, slots], scores[queries, slots], count)

    def _searched(self, rows: Ints, rules: Rules, count: int) -> list[tuple[Pool, Floats]]:
        """Returns the scores in the search's pool, and in a second pool of the further items that any query needs."""
        pool = self.search.pool
        scores = self._scores_of_others(rows, rules, pool)
        if pool.is_whole:
            return [(pool, scores)]

        has_enough = admit_enough(scores, count)
        needy = np.arange(len(rows)) if rules.boosts else np.flatnonzero(~has_enough)
        wanted = [self.search.beyond_pool(rules[row : row + 1], count, has_enough[row]) for row in needy]
        counts = [len(items) for items in wanted]
        if not any(counts):
            return [(pool, scores)]

        # One pass scores them all, but a query keeps only its own, so that its list does not depend on the others'.
        items = np.concatenate(wanted)
        further = Pool(np.flatnonzero(np.bincount(items)), pool.item_count)
        own_cells = further.cells(np.repeat(needy, counts), items)
        everyones = self._scores_of_others(rows, rules, further)
        own = np.full_like(everyones, -np.inf)
        own[own_cells] = everyones[own_cells]
        return [(pool, scores), (further, own)]

    def _scores_of_others(self, rows: Ints, rules: Rules, pool: Pool) -> Floats:
        """Returns (rows, pool) under the rules, with minus infinity for the items that are shortlisted already.

        Boosts multiply the rescaled scores, so only with those is every cell rescaled here.
        """
        scores = self.score_others(rows, pool)
        if rules.boosts:
            scores = self.rescale(rows[:, None], scores)
        rules.apply(scores, pool)
        queries, slots = np.nonzero(self.scores[rows] > -np.inf)
        scores[pool.cells(queries, self.items[rows[queries], slots])] = -np.inf
        return scores


def _under_rules(rules: Rules, items: Ints, scores: Floats) -> Floats:
    """Returns (queries, slots) of boosted scores, with minus infinity for each barred item."""
    rows = np.repeat(np.arange(len(items)), items.shape[1])
    with_boosts = boosted(scores.ravel(), rules.factors(rows, items.ravel()))
    return np.where(rules.admits(rows, items.ravel()), with_boosts, -np.inf).reshape(items.shape)
