"""The first stage: a weighted sum of the signals and the trend, whose leading items are the candidates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.batches import chunks
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.models.trends import EVER
from sparkcf.ranking.candidates import CANDIDATES, Candidates
from sparkcf.ranking.exposure import ExposureRanker
from sparkcf.ranking.features import EXPOSURE, MODEL, personal_signals
from sparkcf.ranking.pool import Pool
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.shortlist import Search
from sparkcf.ranking.signal_set import Signals
from sparkcf.ranking.signals.attributes import TEXT
from sparkcf.ranking.signals.signal import Signal
from sparkcf.ranking.top_k import best_per_row, leading_cells

_WEIGHTS = {EXPOSURE: 1.0, MODEL: 4.0}
_NEW_ITEMS = 2048
_CELLS_PER_BLOCK, _MOST_USERS_PER_BLOCK = 3_000_000, 128


class Retrieved(NamedTuple):
    """For one block of users."""

    part: slice
    users: Users
    queries: Queries
    lists: Lists  # the candidates, in the first stage's order
    candidates: Candidates
    in_pool: Floats  # (users, pool): the first stage's scores
    linked: Candidates  # the best that links point to outside the pool
    of_linked: Floats
    scales: list[tuple[Signal, Floats]]


def query_blocks(queries: int, pool: Pool) -> Iterator[slice]:
    return chunks(queries, min(_CELLS_PER_BLOCK // len(pool) + 1, _MOST_USERS_PER_BLOCK))


class Retriever:
    """For one request. A user's candidates depend neither on who else is in the block, nor on business rules."""

    def __init__(
        self, signals: Signals, exposure: ExposureRanker, scorer: Scorer, request: Request, known: Bools | None = None
    ) -> None:
        """While a ranker is learnt, only the `known` items can be candidates."""
        self._signals, self._scorer, self._request, self._known = signals, scorer, request, known
        personal = personal_signals(signals, exposure, scorer)
        self._weighted = [(personal[name], weight) for name, weight in _WEIGHTS.items() if name in personal]
        self._weighted += signals.retrievers
        self._gain, factor = signals.retrieval_terms
        self._factor, seen = (
            factor * exposure.long_tail_factors(slice(None), request.long_tail),
            signals.trend.seen[EVER],
        )
        new = np.flatnonzero((seen == 0) & (scorer.item_described | signals.has_words))
        self.search = Search(self._factor * np.sqrt(seen), request.exact, new[-_NEW_ITEMS:])

    def blocks(self, users: Users) -> Iterator[Retrieved]:
        queries = self._signals.weighting.of_users(users, self._scorer)
        for part in query_blocks(len(users), self.search.pool):
            yield self._retrieved(part, queries[part])

    def scores(self, block: Retrieved, rows: Ints, pool: Pool) -> Floats:
        """For the order past the candidates. Outside the first stage's pool, links count only for `block.linked`."""
        scores = block.in_pool[rows] if pool is self.search.pool else self._summed(block, block.scales, pool)[rows]
        if len(new := self._new_with_words(pool)):  # by text alone, as among the candidates
            text = [each for each in block.scales if each[0] is self._signals.personal[TEXT]]
            scores[:, pool.columns(new.at(np.arange(len(new))))] = self._summed(block, text, new)[rows]
        return scores

    def _summed(self, block: Retrieved, scales: list[tuple[Signal, Floats]], pool: Pool) -> Floats:
        total = sum(scale * signal.retrieve(block.queries, pool) for signal, scale in scales)
        return (total + self._gain[pool.items]) * self._factor[pool.items]

    def _new_with_words(self, pool: Pool) -> Pool:
        def make(items: Ints | slice) -> Pool:
            return Pool(pool.at(np.flatnonzero(self._signals.is_new_with_words[items])), pool.item_count)

        return pool.prepared(self, make)

    def _retrieved(self, part: slice, queries: Queries) -> Retrieved:
        """Each signal is scaled so that its best unseen item has the signal's weight."""
        users, pool, scales, votes = queries.users, self.search.pool, [], []
        total, seen = self._gain[pool.items], pool.cells(queries.rows, queries.pairs.items)
        for signal, weight in self._weighted:
            if sp.issparse(scores := signal.retrieve(queries, pool)):
                votes.append((scores, weight))
                continue
            if not self._request.include_seen:
                scores[seen] = 0
            scores *= (scale := weight / np.maximum(scores.max(1, keepdims=True), np.float32(1e-9)))
            total = np.add(scores, total, out=scores)
            scales.append((signal, scale))
        linked, sums = Candidates.none(len(users), pool.item_count), total[:, :0]
        if votes:
            linked, sums = self._add_votes(total, votes, queries, pool)
            sums += sum(scale * signal.retrieval_scores(queries, linked) for signal, scale in scales)
            sums *= self._factor[linked.items]
        total *= self._factor[pool.items]
        if self._known is not None:
            total[:, ~self._known[pool.items]] = -np.inf
        if not self._request.include_seen:
            total[seen] = -np.inf
        rows, columns = leading_cells(total, CANDIDATES)
        others = np.nonzero(linked.filled)[0], linked.items[linked.filled], sums[linked.filled]
        rows, items, scores = map(np.concatenate, zip((rows, pool.at(columns), total[rows, columns]), others))
        lists = best_per_row(rows, items, scores, CANDIDATES)
        candidates = Candidates.of(lists, len(users), pool.item_count)
        return Retrieved(part, users, queries, lists, candidates, total, linked, sums, scales)

    def _add_votes(
        self, total: Floats, tables: list[tuple[Sparse, float]], queries: Queries, pool: Pool
    ) -> tuple[Candidates, Floats]:
        """Add the votes for the pool's items to `total`. Returns the best other items, and their sums so far."""
        items, sums = np.zeros((len(total), CANDIDATES), np.int32), np.zeros((len(total), CANDIDATES), np.float32)
        filled, scratch = np.zeros(items.shape, bool), np.zeros(pool.item_count, np.float32)
        for row, had in enumerate(np.split(queries.pairs.items, queries.pairs.indptr[1:-1])):
            had, named = had[:0] if self._request.include_seen else had, []
            for table, weight in tables:
                targets, votes = _row(table, row)
                before = scratch[had]
                scratch[had] = np.nan
                votes = votes[unseen := ~np.isnan(scratch[targets])]
                scratch[had] = before
                scratch[targets[unseen]] += votes * (weight / max(votes.max(initial=0), 1e-9))
                named.append(targets[unseen])
            targets, votes = _taken(scratch, named)
            pooled = (columns := pool.columns(targets)) >= 0
            total[row, columns[pooled]] += votes[pooled]
            targets, votes = targets[~pooled], votes[~pooled] + self._gain[targets[~pooled]]
            best = np.argpartition(-votes * self._factor[targets], min(CANDIDATES, len(votes)) - 1)[:CANDIDATES]
            items[row, : len(best)], sums[row, : len(best)], filled[row, : len(best)] = targets[best], votes[best], True
        return Candidates(items, filled, pool.item_count), sums


def _row(matrix: Sparse, row: int) -> tuple[Ints, Floats]:
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[entries], matrix.data[entries]


def _taken(scratch: Floats, named: list[Ints]) -> tuple[Ints, Floats]:
    """Each named item once, with its sum. It leaves the scratch space at 0."""
    targets, sums = [], []
    for items in named:
        values = scratch[items]
        scratch[items] = 0
        targets.append(items[values != 0])
        sums.append(values[values != 0])
    return np.concatenate(targets), np.concatenate(sums)
