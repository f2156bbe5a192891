"""The first stage: a weighted sum of the signals and the trend, whose leading items are the candidates.

Every item of the search's pool is scored. Outside the pool, only the items that a history links to are. Where
training found that lists need only the most popular of the pool, the candidates come from just those, and perhaps
from links to any other.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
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
_CELLS_PER_BLOCK = 3_000_000  # so that a block's scores stay in the processor's cache
_MOST_QUERIES_PER_BLOCK = 256


class ScaledSignal(NamedTuple):
    signal: Signal
    scales: Floats  # (queries, 1): what its scores are multiplied by in the sum


class Retrieved(NamedTuple):
    """The first stage's result for one block of users."""

    part: slice  # the block's place among the users that were given
    queries: Queries
    lists: Lists  # the candidates, in the first stage's order
    candidates: Candidates
    pool_scores: Floats  # (users, pool)
    linked: Candidates  # the best items outside the pool that the history links to
    linked_scores: Floats
    dense_signals: list[ScaledSignal]  # those that score every item, and not only the linked ones
    from_whole_pool: "Callable[[], Retrieved] | None" = None  # if this is from only the most popular of it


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
            from_whole_pool = partial(self._retrieve, part, queries[part], self._pool, include_seen)
            if self._narrow_pool:
                block = self._retrieve(part, queries[part], self._narrow_pool, include_seen)
                yield block._replace(from_whole_pool=cache(from_whole_pool))
            else:
                yield from_whole_pool()

    def _retrieve(self, part: slice, queries: Queries, pool: Pool, include_seen: bool) -> Retrieved:
        seen = Interactions.none(*queries.pairs.shape) if include_seen else queries.pairs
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

        linked, linked_scores = self._linked(queries, [votes for votes, _ in weighted_votes], dense_signals)
        rows, columns = leading_cells(total, CANDIDATES)
        of_pool = rows, pool.at(columns), total[rows, columns]
        of_links = np.nonzero(linked.filled)[0], linked.items[linked.filled], linked_scores[linked.filled]
        lists = merged_best([of_pool, of_links], CANDIDATES)
        candidates = Candidates.of(lists, len(queries), pool.item_count)
        if self._signals.shop_features.has_pairs:
            candidates = with_given_pairs(candidates, queries.users.features, seen, self._may_be_candidate)
        return Retrieved(part, queries, lists, candidates, total, linked, linked_scores, dense_signals)

    def _linked(
        self, queries: Queries, tables: list[Sparse], dense_signals: list[ScaledSignal]
    ) -> tuple[Candidates, Floats]:
        """Returns the items outside the pool that have the most votes in these tables, and their whole scores."""
        item_count = self._pool.item_count
        best = leading_votes(tables, self._bonuses, self._factors_of_candidates, CANDIDATES) if tables else NO_LISTS
        if not len(best.rows):
            return Candidates.none(len(queries), item_count), np.zeros((len(queries), 0), np.float32)
        linked = Candidates.of(best, len(queries), item_count)
        by_others = sum(scales * signal.retrieval_scores(queries, linked) for signal, scales in dense_signals)
        return linked, linked.placed(best) + by_others * self._factors[linked.items]

    def scores(self, block: Retrieved, rows: Ints, pool: Pool) -> Floats:
        """Returns some users' scores for any items, as (rows, pool), for the order past the candidates.

        An item that the first stage did not score gets no votes from links here. `block.linked` has the best of those.
        """
        if block.from_whole_pool:
            block = block.from_whole_pool()
        unscored, new_with_words = pool.prepared(self, lambda _: self._left_to_score(pool))
        scores = block.pool_scores[rows]
        if pool.items is not self._pool.items:
            scores = scores.take(self._pool.columns(pool.numbers), 1, mode="clip")
        if len(unscored):
            scores[:, pool.columns(unscored.numbers)] = self._sum(block, block.dense_signals, unscored)[rows]
        if len(new_with_words):
            # Beside a text, coarse attributes such as a price only blur the order of new items.
            text = self._signals.personal[TEXT]
            readers = [each for each in block.dense_signals if each.signal is text or isinstance(each.signal, NextItem)]
            scores[:, pool.columns(new_with_words.numbers)] = self._sum(block, readers, new_with_words)[rows]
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

    def _sum(self, block: Retrieved, signals: list[ScaledSignal], pool: Pool) -> Floats:
        total = sum(scales * signal.retrieve(block.queries, pool) for signal, scales in signals)
        return (total + self._bonuses[pool.items]) * self._factors[pool.items]
