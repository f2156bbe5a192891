"""Retrieve by the items that share baskets with the query's, and rerank as the home page does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import row_numbers, with_values
from sparkcf.core.stored import stored
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.alternatives import Content
from sparkcf.ranking.candidates import CANDIDATES, Candidates
from sparkcf.ranking.features.columns import Features
from sparkcf.ranking.queries import Queries, Weighting
from sparkcf.ranking.rankers.exposure import long_tail_factors
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.search import Search
from sparkcf.ranking.retrieval.shortlist import Shortlist, softmax_shares
from sparkcf.ranking.rules.rules import ItemSets, Order
from sparkcf.ranking.signals.repeats import Repeats
from sparkcf.ranking.top_k import best_per_row, ranks_within

# Co-occurrence is counted at two half-lives, and popularity at four, in halvings over the log's span.
LINK_HALVINGS, TREND_HALVINGS = (3, 25), (0, 6, 25, 100)
_TREND_IN_RETRIEVAL, _OWN_IN_RETRIEVAL = 0.05, 0.5
_HISTORY, _LATEST_ITEMS = Weighting(["recent"], ["count", "recent"]), 30


def link_strengths(chances: Sequence[Floats], items: Ints, popularity: Floats) -> Floats:
    """What links are kept and retrieved by. What is in every basket says less of any one item."""
    return sum(chances) * (popularity[1, items] + np.float32(0.1)) ** np.float32(-0.25)


@stored("baskets", "chances popularity reranker")
@dataclass(frozen=True)
class BasketRanker:
    chances: list[Sparse]  # for each half-life, (items, items): that a basket with the first has the second
    popularity: Floats  # (half-lives, items), with a mean of 1
    reranker: Reranker | None = None

    def with_items(self, count: int) -> "BasketRanker":
        size = self.popularity.shape[1] + count
        chances = [
            sp.csr_matrix((each.data, each.indices, np.pad(each.indptr, (0, count), "edge")), (size, size))
            for each in self.chances
        ]
        return replace(self, chances=chances, popularity=np.pad(self.popularity, ((0, 0), (0, count))))

    def orders(
        self, scorer: Scorer, content: Content | None, users: Users, baskets: Interactions, request: Request
    ) -> Iterator[tuple[slice, Order]]:
        search, histories = Search(self._trend, request.exact), self.histories(users, scorer)
        favour = long_tail_factors(self._trend, slice(None), request.long_tail) * np.ones_like(self._trend)
        for part in chunks(len(baskets), 256):
            retrieved = self.retrieve(baskets[part], histories[part], CANDIDATES)
            candidates = Candidates.of(retrieved, part.stop - part.start, baskets.item_count)
            if self.reranker:
                logits = self.reranker.logits(self.features(content, baskets[part], histories[part], candidates))
            else:
                logits = np.log(candidates.placed(retrieved) + 1e-9)
            shares, ceilings = softmax_shares(logits + np.log(favour[candidates.items]), candidates.filled)
            yield part, Shortlist(candidates.items, shares, ceilings, search, partial(self._by_trend, ceilings))

    @staticmethod
    def histories(users: Users, scorer: Scorer) -> Queries:
        return _HISTORY.of_users(users, scorer)

    def retrieve(self, baskets: Interactions, histories: Queries, count: int) -> Lists:
        """By the links' votes, what the user had before, and the trend."""
        votes = _scaled(baskets.pattern() @ self._strengths)
        votes += _scaled(histories.pairs.matrix(histories.own.prod(1))) * _OWN_IN_RETRIEVAL
        leading = self._by_popularity[: count + int(baskets.counts.max(initial=0))]
        pairs = np.repeat(np.arange(len(baskets)), len(leading)), np.tile(leading, len(baskets))
        votes = sp.coo_matrix(votes + sp.csr_matrix((np.full(len(pairs[0]), 1e-9, np.float32), pairs), votes.shape))
        others = ItemSets.per_query(baskets.pattern()).values(votes.row, votes.col) == 0
        rows, items = votes.row[others], votes.col[others]
        scores = votes.data[others] + _TREND_IN_RETRIEVAL * self._trend[items]
        return best_per_row(rows, items, scores.astype(np.float32), count)

    def features(
        self, content: Content | None, baskets: Interactions, histories: Queries, candidates: Candidates
    ) -> Features:
        """Sums over a basket favour what goes with all of it, and sums of squares what goes closely with one item."""
        links, firsts = self._linked(baskets, candidates), ranks_within(histories.rows) <= _LATEST_ITEMS
        chances = self._chances_of(baskets.items)
        columns = [*map(links, chances), *(np.sqrt(links(each**2)) for each in chances)]
        latest = histories.pairs.kept(firsts)
        columns.append(self._linked(latest, candidates)(self._chances_of(latest.items)[0]))
        columns.append(Repeats().score(histories, candidates))
        if content:
            columns.append(content.joined.score(Queries.of_items(baskets), candidates))
        popularity = np.log(self.popularity[:, candidates.items] + np.float32(0.1)).transpose(1, 0, 2)
        return Features.of(columns, [popularity], baskets.counts, candidates.filled)

    def _chances_of(self, items: Ints) -> list[Floats]:
        return [each[items].data for each in self.chances]

    def _linked(self, pairs: Interactions, candidates: Candidates) -> Callable[[Floats], Floats]:
        """A function from a value for each link of these items to (queries, 1, slots) of their sums."""
        links, (queries, slots) = self.chances[0][pairs.items], candidates.items.shape
        cells = candidates.cells(pairs.rows[row_numbers(links.indptr)], links.indices)
        return lambda values: np.bincount(cells, values, queries * (slots + 1)).reshape(queries, 1, -1)[:, :, :slots]

    def _by_trend(self, ceilings: Floats, rows: Ints, pool: Pool) -> Floats:
        return ceilings[rows, None] * self._trend[pool.items]

    @cached_property
    def _trend(self) -> Floats:
        """Above 0, and at most 1."""
        trend = self.popularity[2] + 0.01 * (self.popularity[0] + 0.01)
        return trend / trend.max()

    @cached_property
    def _by_popularity(self) -> Ints:
        """Of the items that have been in a basket. The reranker can learn nothing true of the others."""
        order = np.argsort(-self._trend, kind="stable")
        return order[self.popularity[0, order] > 0]

    @cached_property
    def _strengths(self) -> Sparse:
        links = self.chances[0]
        return _scaled(
            with_values(links, link_strengths([each.data for each in self.chances], links.indices, self.popularity)),
            np.add,
        )


def _scaled(rows: Sparse, combine: np.ufunc = np.maximum) -> Sparse:
    """So that each row's largest value, or their sum, is 1."""
    counts = np.diff(rows.indptr)[np.diff(rows.indptr) > 0]
    sizes = np.repeat(combine.reduceat(rows.data, np.cumsum(counts) - counts), counts)
    return with_values(rows, rows.data / np.maximum(sizes, 1e-30))
