"""The first stage: a weighted sum of the signals and the trend, whose leading items are the candidates."""

from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.candidates import CANDIDATES, Candidates
from sparkcf.ranking.features.columns import EXPOSURE, MODEL, personal_signals
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.search import Search
from sparkcf.ranking.retrieval.weighted_sum import add_scaled, add_votes
from sparkcf.ranking.signals.attributes import TEXT
from sparkcf.ranking.signals.next_item import NextItem
from sparkcf.ranking.signals.signal import Signal, dense_scores
from sparkcf.ranking.signals.signal_set import Signals
from sparkcf.ranking.top_k import best_per_row, leading_cells

_WEIGHTS = {EXPOSURE: 1.0, MODEL: 4.0}
_CELLS_PER_BLOCK, _MOST_USERS_PER_BLOCK = 3_000_000, 256


class Retrieved(NamedTuple):
    """For one block of users."""

    part: slice
    users: Users
    queries: Queries
    lists: Lists  # the candidates, in the first stage's order
    candidates: Candidates
    total: Floats  # (users, pool): the first stage's scores
    linked: Candidates  # the best that links point to outside the pool
    of_linked: Floats
    scales: list[tuple[Signal, Floats]]
    searched: "Callable[[], Retrieved] | None" = None  # the same from all that is searched, if this is from less


def query_blocks(queries: int, pool: Pool) -> Iterator[slice]:
    return chunks(queries, min(_CELLS_PER_BLOCK // len(pool) + 1, _MOST_USERS_PER_BLOCK))


class Retriever:
    """For one request. A user's candidates depend neither on who else is in the block, nor on business rules."""

    def __init__(
        self, signals: Signals, exposure: ExposureRanker, scorer: Scorer, request: Request, for_reranker: bool
    ) -> None:
        self._signals, self._scorer, self._request = signals, scorer, request
        personal = personal_signals(signals, exposure, scorer)
        self._weighted = [(personal[name], weight) for name, weight in _WEIGHTS.items() if name in personal]
        self._weighted += signals.retrievers
        self._gain, factor = signals.retrieval_terms
        favour = exposure.long_tail_factors(slice(None), request.long_tail)
        self._factor = factor * favour
        only_described = signals.is_new & (scorer.item_described | signals.has_words)
        self.search = Search(signals.popularity * favour, request.exact, only_described)
        self._pool = self.search.pool  # of the candidates
        if signals.common_items and not (request.exact or request.long_tail):
            self._pool = self.search.closed_pool(signals.common_items)
        self._may_be_candidate = signals.can_be_reranked if for_reranker else np.ones(len(factor), bool)
        self._pool = self._pool.among(self._may_be_candidate)

    def blocks(self, users: Users) -> Iterator[Retrieved]:
        queries = self._signals.weighting.of_users(users, self._scorer)
        for part in query_blocks(len(users), self._pool):
            retrieved = partial(self._retrieved, part, queries[part])
            searched = None if self._pool is self.search.pool else cache(partial(retrieved, self.search.pool))
            yield retrieved(self._pool)._replace(searched=searched)

    def scores(self, block: Retrieved, rows: Ints, pool: Pool) -> Floats:
        """For the order past the candidates. Outside the first stage's pool, links count only for `block.linked`."""
        block = block.searched() if block.searched else block
        scores = (block.total if pool is self.search.pool else self._summed(block, block.scales, pool))[rows]
        if len(new := self._new_with_words(pool)):
            # Beside a text, coarse attributes such as a price only blur the order of new items.
            text = self._signals.personal[TEXT]
            readers = [(each, scale) for each, scale in block.scales if each is text or isinstance(each, NextItem)]
            scores[:, pool.columns(new.at(np.arange(len(new))))] = self._summed(block, readers, new)[rows]
        return scores

    def _summed(self, block: Retrieved, scales: list[tuple[Signal, Floats]], pool: Pool) -> Floats:
        total = sum(scale * dense_scores(signal, block.queries, pool) for signal, scale in scales)
        return (total + self._gain[pool.items]) * self._factor[pool.items]

    def _new_with_words(self, pool: Pool) -> Pool:
        return pool.prepared(self, lambda _: pool.among(self._signals.is_new_with_words))

    def _retrieved(self, part: slice, queries: Queries, pool: Pool) -> Retrieved:
        users, scales, votes = queries.users, [], []
        had = Interactions.none(*queries.pairs.shape) if self._request.include_seen else queries.pairs
        total, seen = self._gain[None, pool.items], pool.cells(had.rows, had.items)
        for signal, weight in self._weighted:
            if sp.issparse(scores := signal.retrieve(queries, pool)):
                votes.append((scores, weight))
                continue
            scores[seen] = 0
            total, scale = add_scaled(scores, total, weight)
            scales.append((signal, scale))
        for table, weight in votes:
            add_votes(table, total, weight, had, pool)
        linked, sums = Candidates.none(len(users), pool.item_count), total[:, :0]
        if votes:
            linked, sums = self._best_linked([table for table, _ in votes])
            sums += sum(scale * signal.retrieval_scores(queries, linked) for signal, scale in scales)
            sums *= self._factor[linked.items]
        total *= self._factor[pool.items]
        total[seen] = -np.inf
        rows, columns = leading_cells(total, CANDIDATES)
        others = np.nonzero(linked.filled)[0], linked.items[linked.filled], sums[linked.filled]
        rows, items, scores = map(np.concatenate, zip((rows, pool.at(columns), total[rows, columns]), others))
        lists = best_per_row(rows, items, scores, CANDIDATES)
        candidates = Candidates.of(lists, len(users), pool.item_count)
        return Retrieved(part, users, queries, lists, candidates, total, linked, sums, scales)

    def _best_linked(self, tables: list[Sparse]) -> tuple[Candidates, Floats]:
        """From the votes for items outside the pool: the best of those, and their sums so far."""
        for table in tables:
            table.data *= self._may_be_candidate[table.indices]
            table.eliminate_zeros()
        votes = reduce(add, tables)
        rows, items, sums = row_numbers(votes.indptr), votes.indices, votes.data + self._gain[votes.indices]
        best = best_per_row(rows, items, sums * self._factor[items], CANDIDATES)
        linked = Candidates.of(best, votes.shape[0], len(self._factor))
        return linked, linked.placed(best) / np.maximum(self._factor[linked.items], np.float32(1e-20))
