"""Adding one signal to the first stage's scores. It is scaled so that each query's best unseen item gets its weight."""

import numpy as np

from sparkcf.core.arrays import Floats, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.ranking.request import Lists
from sparkcf.ranking.retrieval import loops
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.top_k import best_per_row, unpacked_keys

_LEAST_DIVISOR = np.float32(1e-9)


def add_scaled(scores: Floats, total: Floats, weight: float) -> tuple[Floats, Floats]:
    """Returns the new total, in the memory of `scores`, and each query's scale. `total` may be one row for all."""
    if loop := compiled(loops.add_scaled, exact=True):
        scores, total = laid_out(np.float32, scores, total)
        scales = np.full(len(scores), _LEAST_DIVISOR)
        loop(scores, scores.view(np.int32), total, np.float32(weight), scales, scales.view(np.int32))
        return scores, scales[:, None]
    scales = np.float32(weight) / np.maximum(scores.max(1, keepdims=True), _LEAST_DIVISOR)
    scores *= scales
    scores += total
    return scores, scales


def add_votes(votes: Sparse, total: Floats, weight: float, seen: Interactions, pool: Pool) -> None:
    """Moves the votes for the pool's items into `total`, and leaves the others in `votes`, scaled.

    A vote for an item that its query has seen becomes 0.
    """
    is_seen = np.zeros(pool.item_count, np.uint8)
    if loop := compiled(loops.add_votes, exact=True):
        indptr, targets = laid_out(np.int32, votes.indptr, votes.indices)
        seen_indptr, seen_items, columns = laid_out(np.int32, seen.indptr, seen.items, pool.every_column)
        loop(indptr, targets, votes.data, np.float32(weight), seen_indptr, seen_items, columns, total, is_seen)
        return
    for row in range(len(total)):
        entries = slice(votes.indptr[row], votes.indptr[row + 1])
        items = votes.indices[entries]
        values = votes.data[entries]

        seen_items = seen.items[seen.indptr[row] : seen.indptr[row + 1]]
        is_seen[seen_items] = 1
        values[is_seen.take(items).view(bool)] = 0
        is_seen[seen_items] = 0

        values *= np.float32(weight) / values.max(initial=_LEAST_DIVISOR)
        columns = pool.every_column.take(items)
        is_pooled = columns >= 0
        total[row][columns[is_pooled]] += values[is_pooled]
        values[is_pooled] = 0


def leading_votes(tables: list[Sparse], bonuses: Floats, factors: Floats, count: int) -> Lists:
    """Returns each query's best items with a vote, by (their votes + bonus) * factor. Only positive scores count."""
    if loop := compiled(loops.leading_votes, exact=True):
        starts = np.cumsum([0, *(table.nnz for table in tables)])
        indptr = np.array([table.indptr + start for table, start in zip(tables, starts)], np.int64)
        targets = np.concatenate([table.indices for table in tables], dtype=np.int32)
        votes = np.concatenate([table.data for table in tables], dtype=np.float32)
        sums = np.zeros(len(factors), np.float32)
        keys = np.full((tables[0].shape[0], count), 2**32 - 1)  # which only a positive score exceeds
        loop(indptr, targets, votes, *laid_out(np.float32, bonuses, factors), sums, sums.view(np.int32), keys)
        items, scores = unpacked_keys(np.sort(keys)[:, ::-1])
        rows, places = np.nonzero(scores > 0)
        return Lists(rows, items[rows, places], places + 1, scores[rows, places])
    for table in tables:
        table.eliminate_zeros()
    summed: Sparse = sum(tables[1:], tables[0])
    scores = (summed.data + bonuses[summed.indices]) * factors[summed.indices]
    kept = np.flatnonzero(scores > 0)
    return best_per_row(row_numbers(summed.indptr)[kept], summed.indices[kept], scores[kept], count)
