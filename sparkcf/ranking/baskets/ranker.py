"""What to add to a cart: retrieve by the items that share baskets with its own, and rerank as for users' lists."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.caching import LruCache, PicklesOnlyFields
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import row_numbers, with_values
from sparkcf.core.stored import stored
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.alternatives.content import Content
from sparkcf.ranking.candidates import CANDIDATES, Candidates
from sparkcf.ranking.features.matrix import Features
from sparkcf.ranking.queries import Queries, Weighting
from sparkcf.ranking.rankers.exposure import long_tail_factors
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.reranking.reranker import Reranker, softmax_shares
from sparkcf.ranking.retrieval.lazy_ranking import LazyRanking
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.search import Search
from sparkcf.ranking.rules.rules import ItemSets, Ranking
from sparkcf.ranking.signals.repeats import Repeats
from sparkcf.ranking.top_k import best_per_row, ranks_within

# Co-occurrence is counted at two half-lives, and popularity at four, in halvings over the log's span.
LINK_HALVINGS = (3, 25)
TREND_HALVINGS = (0, 6, 25, 100)
PRIOR_WEIGHT = 0.3  # of a basket that holds nothing else, so that one old basket proves little
# The weights in the first stage, where the links' best item gets 1.
_TREND_IN_RETRIEVAL = 0.05
_HISTORY_IN_RETRIEVAL = 0.5
_HISTORY = Weighting(["recent"], ["count", "recent"])
_LINKED_HISTORY_ITEMS = 30  # the latest of a user's items, whose links are a feature
_BASKETS_PER_BLOCK = 256


def target_scales(popularity: Floats) -> Floats:
    """Returns what a link to each item is weighed by. What is in every basket says less of any one item."""
    return (popularity[1] + np.float32(0.1)) ** np.float32(-0.25)


@stored("baskets", "chances popularity reranker")
@dataclass(frozen=True)
class BasketRanker(PicklesOnlyFields):
    chances: list[Sparse]  # for each half-life, on one pattern: that a basket with the row's item has the column's
    popularity: Floats  # (half-lives, items), with a mean of 1
    reranker: Reranker | None = None

    def with_items(self, count: int) -> "BasketRanker":
        size = self.popularity.shape[1] + count
        chances = [
            sp.csr_matrix((each.data, each.indices, np.pad(each.indptr, (0, count), "edge")), (size, size))
            for each in self.chances
        ]
        return replace(self, chances=chances, popularity=np.pad(self.popularity, ((0, 0), (0, count))))

    def rankings(
        self, scorer: Scorer, content: Content | None, users: Users, baskets: Interactions, request: Request, width: int
    ) -> Iterator[tuple[slice, Ranking]]:
        """Yields each block of the baskets, with its reranked candidates and then the other items by their trend."""
        search = self.search(width)
        histories = self.histories(users, scorer)
        long_tail = long_tail_factors(self.trend, slice(None), request.long_tail)
        for part in chunks(len(baskets), _BASKETS_PER_BLOCK):
            block = baskets[part]
            retrieved = self.retrieve(block, histories[part], CANDIDATES)
            candidates = Candidates.of(retrieved, len(block), baskets.item_count)
            if self.reranker:
                logits = self.reranker.logits(self.features(content, block, histories[part], candidates))
            else:
                logits = np.log(candidates.placed(retrieved) + 1e-9)
            if request.long_tail:
                logits = logits + np.log(long_tail[candidates.items])
            shares, ceilings = softmax_shares(logits, candidates.filled)
            yield part, self.before_the_trend(content, block, candidates, shares, ceilings, search)

    def search(self, width: int) -> Search:
        """Returns a search by the trend, for one call."""
        return self._searches.get(width, lambda: Search(self.trend, width)).afresh()

    def before_the_trend(
        self,
        content: Content | None,
        baskets: Interactions,
        candidates: Candidates,
        scores: Floats,
        ceilings: Floats,
        search: Search,
    ) -> Ranking:
        """Returns an order of the candidates by their scores, and of the other items by trend, below the ceilings."""
        score_others = partial(self._by_trend, content, baskets, ceilings)
        return LazyRanking(candidates.items, scores, ceilings, search, score_others)

    @staticmethod
    def histories(users: Users, scorer: Scorer) -> Queries:
        return _HISTORY.of_users(users, scorer)

    def retrieve(self, baskets: Interactions, histories: Queries, count: int) -> Lists:
        """Returns each basket's candidates, by its items' links, what its user had before, and the trend."""
        by_links = scaled_rows(baskets.pattern() @ self._strengths, np.maximum)
        by_history = scaled_rows(histories.pairs.matrix(histories.own.prod(1)), np.maximum)
        votes = sp.coo_matrix(by_links + by_history * _HISTORY_IN_RETRIEVAL + self._token_votes(baskets, count))
        is_outside_basket = ItemSets.per_query(baskets.pattern()).values(votes.row, votes.col) == 0
        rows = votes.row[is_outside_basket]
        items = votes.col[is_outside_basket]
        scores = votes.data[is_outside_basket] + _TREND_IN_RETRIEVAL * self.trend[items]
        return best_per_row(rows, items, scores.astype(np.float32), count)

    def features(
        self, content: Content | None, baskets: Interactions, histories: Queries, candidates: Candidates
    ) -> Features:
        # Sums over a basket favour what goes with all of it, and sums of squares what goes closely with one item.
        cells = self._cells(baskets, candidates)
        chances = [each[baskets.items].data for each in self.chances]
        columns = [_summed(values, cells, candidates) for values in chances]
        columns += [np.sqrt(_summed(values**2, cells, candidates)) for values in chances]

        latest = histories.pairs.kept(ranks_within(histories.rows) <= _LINKED_HISTORY_ITEMS)
        columns.append(_summed(self.chances[0][latest.items].data, self._cells(latest, candidates), candidates))
        columns.append(Repeats().score(histories, candidates))
        if content:
            columns.append(content.joined.score(Queries.of_items(baskets), candidates))
        popularity = np.log(self.popularity[:, candidates.items] + np.float32(0.1)).transpose(1, 0, 2)
        return Features.of(columns, [popularity], baskets.counts, candidates.filled)

    def _token_votes(self, baskets: Interactions, count: int) -> Sparse:
        """Returns a tiny vote for each of the leading items, so that a basket with few links has candidates too."""
        leading = self._by_popularity[: count + int(baskets.counts.max(initial=0))]
        rows = np.repeat(np.arange(len(baskets)), len(leading))
        items = np.tile(leading, len(baskets))
        return sp.csr_matrix((np.full(len(rows), 1e-9, np.float32), (rows, items)), baskets.shape)

    def _cells(self, pairs: Interactions, candidates: Candidates) -> Ints:
        """Returns the candidates' cell that each link of these items points to."""
        links = self.chances[0][pairs.items]
        return candidates.cells(pairs.rows[row_numbers(links.indptr)], links.indices)

    def _by_trend(
        self, content: Content | None, baskets: Interactions, ceilings: Floats, rows: Ints, pool: Pool
    ) -> Floats:
        """Returns scores below the ceilings. Items that were in no basket have no trend, so they go by likeness."""
        scores = ceilings[rows, None] * self.trend[pool.items]
        unsold = pool.prepared(self, lambda _: pool.among(self.popularity[0] == 0))
        if content and len(unsold):
            likeness = content.joined.retrieve(Queries.of_items(baskets[rows]), unsold)
            scores[:, pool.columns(unsold.numbers)] *= expit(likeness)
        return scores

    @cached_property
    def trend(self) -> Floats:
        """Returns each item's recent popularity, above 0 and at most 1."""
        trend = self.popularity[2] + 0.01 * (self.popularity[0] + 0.01)
        return trend / trend.max()

    @cached_property
    def scales(self) -> Floats:
        return target_scales(self.popularity)

    @cached_property
    def usual_chances(self) -> Floats:
        """Returns each item's chance to share a basket with some other item, which is drawn by its popularity."""
        shares = self.popularity[1] / max(self.popularity[1].sum(), 1)
        return self.chances[0].T @ shares

    @cached_property
    def _searches(self) -> LruCache[Search]:
        return LruCache()

    @cached_property
    def _by_popularity(self) -> Ints:
        """Returns the items that have been in a basket. The reranker can learn nothing true of the others."""
        order = np.argsort(-self.trend, kind="stable")
        return order[self.popularity[0, order] > 0]

    @cached_property
    def _strengths(self) -> Sparse:
        """Returns the links that retrieval follows. Each item's add up to 1."""
        links = self.chances[0]
        strengths = sum(each.data for each in self.chances) * self.scales[links.indices]
        return scaled_rows(with_values(links, strengths), np.add)


def link_values(links: Sparse, candidates: Candidates) -> Floats:
    """Returns the value that (queries, items) has for each candidate, as (queries, slots)."""
    cells = candidates.cells(row_numbers(links.indptr), links.indices)
    return _summed(links.data, cells, candidates)[:, 0].astype(np.float32)


def _summed(values: Floats, cells: Ints, candidates: Candidates) -> Floats:
    """Returns the sum of the values in each candidate's cell, as (queries, 1, slots)."""
    queries, slots = candidates.items.shape
    return np.bincount(cells, values, queries * (slots + 1)).reshape(queries, 1, -1)[:, :, :slots]


def scaled_rows(rows: Sparse, combine: np.ufunc) -> Sparse:
    """Returns the rows, each divided by its largest value or by its sum."""
    counts = np.diff(rows.indptr)
    counts = counts[counts > 0]
    sizes = combine.reduceat(rows.data, np.cumsum(counts) - counts)
    return with_values(rows, rows.data / np.maximum(np.repeat(sizes, counts), 1e-30))
