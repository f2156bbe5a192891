"""The first stage: a weighted sum of the signals and the trend, whose leading eligible items are the candidates."""

from collections.abc import Iterator
from itertools import pairwise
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
from sparkcf.ranking.features import EXPOSURE, personal_signals
from sparkcf.ranking.pool import Pool
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.rules import Rules
from sparkcf.ranking.signal_set import Signals
from sparkcf.ranking.signals.signal import retrieval_scores
from sparkcf.ranking.top_k import best_per_row, leading_cells

# A larger catalogue is searched only in a pool of its likeliest items, and where a query's links point.
EXACT_UP_TO_ITEMS = 50_000
COMMON_ITEMS, _NEW_ITEMS = 24_576, 2048
_CELLS_PER_BLOCK, _MOST_USERS_PER_BLOCK = 3_000_000, 128


class Retrieved(NamedTuple):
    """For one block of users."""

    part: slice
    users: Users
    queries: Queries
    lists: Lists  # in the first stage's order: the candidates, and any more that the request needs
    candidates: Candidates


class Retriever:
    """For one request, and rules for everyone. A user's candidates do not depend on who else is in the block."""

    def __init__(
        self, signals: Signals, exposure: ExposureRanker, scorer: Scorer, request: Request, eligible: Bools | None
    ) -> None:
        self._signals, self._scorer, self._request, count = signals, scorer, request, len(scorer.catalogue)
        self._weighted = [(personal_signals(signals, exposure)[EXPOSURE], 1.0), *signals.retrievers]
        self._gain, factor = signals.retrieval_terms
        self._factor = factor * exposure.long_tail_factors(slice(None), request.long_tail)
        self._eligible, self._length = (
            np.ones(count, bool) if eligible is None else eligible,
            max(CANDIDATES, request.top_k),
        )
        self._whole = self._pool = Pool.whole(count)
        if count > EXACT_UP_TO_ITEMS and not request.exact:
            self._pool = Pool(self._common_items(), count)

    def blocks(self, users: Users, rules: Rules) -> Iterator[Retrieved]:
        queries = self._signals.weighting.of_users(users, self._scorer)
        barred = users.history.counts + (0 if rules.denied is None else rules.denied.getnnz(1))
        # The pool might run short for these.
        exact = (barred + self._length > COMMON_ITEMS) | (rules.allowed is not None) | self._pool.is_whole
        edges = np.flatnonzero(np.r_[True, exact[1:] != exact[:-1], True][: len(users) + 1]).tolist()
        for first, last in pairwise(edges):
            pool = self._whole if exact[first] else self._pool
            for within in chunks(last - first, min(_CELLS_PER_BLOCK // len(pool) + 1, _MOST_USERS_PER_BLOCK)):
                part = slice(first + within.start, first + within.stop)
                some, theirs = users[part], queries[part]
                lists = self._leading(some, theirs, rules[part], pool)
                yield Retrieved(part, some, theirs, lists, Candidates.of(lists, len(some), pool.item_count))

    def _leading(self, users: Users, queries: Queries, rules: Rules, pool: Pool) -> Lists:
        """Each signal is scaled so that its best unseen item has the signal's weight."""
        total, scales, votes = self._gain[pool.items], [], []
        seen = pool.cells(queries.rows, queries.pairs.items)
        for signal, weight in self._weighted:
            if sp.issparse(scores := signal.retrieve(queries, pool)):
                votes.append((scores, weight))
                continue
            if not self._request.include_seen:
                scores[seen] = 0
            scores *= (scale := weight / np.maximum(scores.max(1, keepdims=True), np.float32(1e-9)))
            total = np.add(scores, total, out=scores)
            scales.append((signal, scale))
        others = []
        if votes:
            linked, sums = self._add_votes(total, votes, queries, rules.denied, pool)
            sums += sum(scale * retrieval_scores(signal, queries, linked) for signal, scale in scales)
            sums *= self._factor[linked.items]
            others.append((np.nonzero(linked.filled)[0], linked.items[linked.filled], sums[linked.filled]))
        total *= self._factor[pool.items]
        rules.bar(total, users, pool, self._request.include_seen)
        rows, columns = leading_cells(total, self._length)
        leading = rows, columns if isinstance(pool.items, slice) else pool.items[columns], total[rows, columns]
        rows, items, scores = map(np.concatenate, zip(leading, *others))
        return best_per_row(rows, items, scores, self._length)

    def _add_votes(
        self, total: Floats, tables: list[tuple[Sparse, float]], queries: Queries, denied: Sparse, pool: Pool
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
            open_ = ~pooled & self._eligible[targets]
            if denied is not None:
                open_ &= ~np.isin(targets, _row(denied, row)[0])
            targets, votes = targets[open_], votes[open_] + self._gain[targets[open_]]
            best = np.argpartition(-votes * self._factor[targets], min(CANDIDATES, len(votes)) - 1)[:CANDIDATES]
            items[row, : len(best)], sums[row, : len(best)], filled[row, : len(best)] = targets[best], votes[best], True
        return Candidates(items, filled, pool.item_count), sums

    def _common_items(self) -> Ints:
        """The most seen of late, the same among the eligible, and the last that only their attributes can recommend."""
        seen, eligible = self._signals.trend.seen[EVER], self._eligible
        order = np.argsort(-self._factor * np.sqrt(seen), kind="stable")
        new = np.flatnonzero((seen == 0) & (self._scorer.item_described | self._signals.has_words) & eligible)
        return np.unique(np.r_[order[:COMMON_ITEMS], order[eligible[order]][:COMMON_ITEMS], new[-_NEW_ITEMS:]])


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
