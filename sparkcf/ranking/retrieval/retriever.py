"""The first stage: a weighted sum of the signals and the trend, whose leading items are the candidates.

Every item of the search's pool is scored. Outside the pool, only the items that a history links to are. Where
training found that lists need only the most popular of the pool, the candidates come from just those, and perhaps
from links to any other.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.candidates import CANDIDATES, Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.request import NO_LISTS, Lists, Request
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.search import Search
from sparkcf.ranking.retrieval.weighted_sum import add_scaled, add_votes, leading_votes
from sparkcf.ranking.shop_features.candidates import with_given_pairs
from sparkcf.ranking.signals.attributes import TEXT
from sparkcf.ranking.signals.next_item import NextItem
from sparkcf.ranking.signals.signal import Signal
from sparkcf.ranking.signals.signal_set import EXPOSURE, MODEL, Signals
from sparkcf.ranking.top_k import leading_cells, merged_best

_WEIGHTS = {EXPOSURE: 1.0, MODEL: 4.0}  # every other signal weighs 1
# Where text is read, a new item with none is scored by more signals, and would outrank those that have one.
_DISCOUNT_WITHOUT_WORDS = 0.1
_LINKED_BESIDE_NARROW_POOL = 64  # scoring an item outside the pool costs as much as hundreds inside it
_CELLS_PER_BLOCK = 3_000_000  # so that a block's scores stay in the processor's cache
_MOST_QUERIES_PER_BLOCK = 256


class ScaledSignal(NamedTuple):
    signal: Signal
    scales: Floats  # (queries, 1): what its scores are multiplied by in the sum


class PoolScores(NamedTuple):
    """The weighted sum, for some queries and every item of a pool."""

    queries: Queries
    total: Floats  # (queries, pool)
    dense_signals: list[ScaledSignal]  # those that score every item, and not only the linked ones
    votes: list[Sparse]  # of the other signals, for the items outside the pool


class _WholePool:
    """One block's scores for the search's whole pool. They are computed for just the queries that need them."""

    def __init__(self, queries: Queries, score: Callable[[Queries], PoolScores], scores: PoolScores | None) -> None:
        self._queries = queries
        self._score = score
        self._scores = scores
        self._places = np.arange(len(queries)) if scores else np.full(len(queries), -1)

    def __call__(self, rows: Ints) -> tuple[PoolScores, Ints]:
        """Returns scores that hold these queries', and their rows there."""
        if not self._scores or (self._places[rows] < 0).any():
            self._scores = self._score(self._queries[rows])
            self._places[:] = -1
            self._places[rows] = np.arange(len(rows))
        return self._scores, self._places[rows]


class Retrieved(NamedTuple):
    """The first stage's result for one block of users."""

    part: slice  # the block's place among the users that were given
    queries: Queries
    lists: Lists  # the candidates, in the first stage's order
    candidates: Candidates
    linked: Candidates  # the best items outside the pool that the history links to
    linked_scores: Floats
    whole_pool: _WholePool


def query_blocks(queries: int, pool: Pool) -> Iterator[slice]:
    return chunks(queries, min(_CELLS_PER_BLOCK // len(pool) + 1, _MOST_QUERIES_PER_BLOCK))


class Retriever:
    """Retrieves for every request that has one `long_tail` and `exact`. It keeps nothing of any call.

    A user's candidates depend neither on the other users nor on the business rules.
    """

    def __init__(
        self,
        signals: Signals,
        exposure: ExposureRanker,
        scorer: Scorer,
        request: Request,
        searched_items: int,
        for_reranker: bool,
    ) -> None:
        self._signals = signals
        self._scorer = scorer

        personal = signals.all_signals(exposure, scorer)
        self._weighted = [(personal[name], weight) for name, weight in _WEIGHTS.items() if name in personal]
        self._weighted += signals.retrievers

        # An item's score is (the signals' sum + its trend bonus) * its factor.
        long_tail = exposure.long_tail_factors(slice(None), request.long_tail)
        self._bonuses = signals.trend_bonuses
        self._factors = signals.item_factors * long_tail

        is_new_and_described = signals.is_new & (scorer.item_described | signals.has_words)
        width = request.search_width(searched_items, len(scorer.catalogue))
        self.search = Search(signals.pool_priority * long_tail, width, is_new_and_described)
        self._may_be_candidate = signals.can_be_reranked if for_reranker else np.ones_like(is_new_and_described)
        self._factors_of_candidates = self._factors * self._may_be_candidate
        self._pool = self.search.pool.among(self._may_be_candidate)
        self._narrow_pool = None
        if signals.pool_size and not request.exact and not request.long_tail:
            narrow = self.search.most_popular_pool(signals.pool_size, is_closed=not signals.links_leave_pool)
            self._narrow_pool = narrow.among(self._may_be_candidate)

    def blocks(self, users: Users, include_seen: bool) -> Iterator[Retrieved]:
        queries = self._signals.weighting.of_users(users, self._scorer)
        for part in query_blocks(len(users), self._narrow_pool or self._pool):
            yield self._retrieve(part, queries[part], include_seen)

    def _retrieve(self, part: slice, queries: Queries, include_seen: bool) -> Retrieved:
        pool = self._narrow_pool or self._pool
        scores = self._pool_scores(pool, include_seen, queries)
        linked, linked_scores = self._linked(scores, _LINKED_BESIDE_NARROW_POOL if self._narrow_pool else CANDIDATES)
        rows, columns = leading_cells(scores.total, CANDIDATES)
        of_pool = rows, pool.at(columns), scores.total[rows, columns]
        of_links = np.nonzero(linked.filled)[0], linked.items[linked.filled], linked_scores[linked.filled]
        lists = merged_best([of_pool, of_links], CANDIDATES)
        candidates = Candidates.of(lists, len(queries), pool.item_count)
        if self._signals.shop_features.has_pairs:
            seen = _left_out(queries, include_seen)
            candidates = with_given_pairs(candidates, queries.users.features, seen, self._may_be_candidate)
        score_whole_pool = partial(self._pool_scores, self._pool, include_seen)
        whole_pool = _WholePool(queries, score_whole_pool, None if self._narrow_pool else scores)
        return Retrieved(part, queries, lists, candidates, linked, linked_scores, whole_pool)

    def _pool_scores(self, pool: Pool, include_seen: bool, queries: Queries) -> PoolScores:
        seen = _left_out(queries, include_seen)
        seen_cells = pool.cells(seen.rows, seen.items)

        bonuses, factors = pool.prepared(self._signals, lambda items: (self._bonuses[items], self._factors[items]))
        total = bonuses[None]
        dense_signals = []
        weighted_votes = []
        for signal, weight in self._weighted:
            scores = signal.retrieve(queries, pool)
            if sp.issparse(scores):
                weighted_votes.append((scores, weight))
            else:
                scores[seen_cells] = 0
                total, scales = add_scaled(scores, total, weight)
                dense_signals.append(ScaledSignal(signal, scales))
        for votes, weight in weighted_votes:
            add_votes(votes, total, weight, seen, pool)
        total *= factors
        total[seen_cells] = -np.inf
        return PoolScores(queries, total, dense_signals, [votes for votes, _ in weighted_votes])

    def _linked(self, scores: PoolScores, count: int) -> tuple[Candidates, Floats]:
        """Returns the items outside the pool that have the most votes, and their whole scores."""
        queries, _, dense_signals, tables = scores
        item_count = self._pool.item_count
        best = leading_votes(tables, self._bonuses, self._factors_of_candidates, count) if tables else NO_LISTS
        if not len(best.rows):
            return Candidates.none(len(queries), item_count), np.zeros((len(queries), 0), np.float32)
        linked = Candidates.of(best, len(queries), item_count, count)
        by_others = sum(scales * signal.retrieval_scores(queries, linked) for signal, scales in dense_signals)
        return linked, linked.placed(best) + by_others * self._factors[linked.items]

    def scores(self, block: Retrieved, rows: Ints, pool: Pool) -> Floats:
        """Returns some users' scores for any items, as (rows, pool), for the order past the candidates.

        An item that the first stage did not score gets no votes from links here. `block.linked` has the best of those.
        """
        whole, rows = block.whole_pool(rows)
        unscored, new_with_words = pool.prepared(self, lambda _: self._left_to_score(pool))
        scores = whole.total[rows]
        if pool.items is not self._pool.items:
            scores = scores.take(self._pool.columns(pool.numbers), 1, mode="clip")
        if len(unscored):
            scores[:, pool.columns(unscored.numbers)] = self._sum(whole.queries, whole.dense_signals, unscored)[rows]
        if len(new_with_words):
            # Beside a text, coarse attributes such as a price only blur the order of new items.
            text = self._signals.personal[TEXT]
            readers = [each for each in whole.dense_signals if each.signal is text or isinstance(each.signal, NextItem)]
            scores[:, pool.columns(new_with_words.numbers)] = self._sum(whole.queries, readers, new_with_words)[rows]
        if TEXT in self._signals.personal:
            lacks_words = self._signals.is_new[pool.items] & ~self._signals.has_words[pool.items]
            scores[:, lacks_words] *= _DISCOUNT_WITHOUT_WORDS
        return scores

    def _left_to_score(self, pool: Pool) -> tuple[Pool, Pool]:
        """Returns two parts of the pool: the items that the first stage left out, and the new items with a text."""
        return pool.among(self._is_left_out), pool.among(self._signals.is_new_with_words)

    @cached_property
    def _is_left_out(self) -> Bools:
        return (self._pool.every_column < 0) & ~self._signals.is_new_with_words

    def _sum(self, queries: Queries, signals: list[ScaledSignal], pool: Pool) -> Floats:
        total = sum(scales * signal.retrieve(queries, pool) for signal, scales in signals)
        return (total + self._bonuses[pool.items]) * self._factors[pool.items]


def _left_out(queries: Queries, include_seen: bool) -> Interactions:
    return Interactions.none(*queries.pairs.shape) if include_seen else queries.pairs
