"""Adding a signal's scores to the first stage's. Each is scaled so that a query's best unseen item has its weight."""

from itertools import pairwise

import numpy as np

from sparkcf.core.arrays import Floats, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.ranking.retrieval import loops
from sparkcf.ranking.retrieval.pool import Pool

_LEAST_DIVISOR = np.float32(1e-9)


def add_scaled(scores: Floats, total: Floats, weight: float) -> tuple[Floats, Floats]:
    """The new total, in the memory of `scores`, and each query's scale. `total` may be one row for all."""
    if loop := compiled(loops.add_scaled, exact=True):
        (scores, total), scales = laid_out(np.float32, scores, total), np.full(len(scores), _LEAST_DIVISOR)
        loop(scores, scores.view(np.int32), total, np.float32(weight), scales, scales.view(np.int32))
        return scores, scales[:, None]
    scores *= (scales := np.float32(weight) / np.maximum(scores.max(1, keepdims=True), _LEAST_DIVISOR))
    return np.add(scores, total, out=scores), scales


def add_votes(votes: Sparse, total: Floats, weight: float, had: Interactions, pool: Pool) -> None:
    """Those for the pool's items go to `total`. `votes` keeps the others, scaled, with 0 for what a query `had`."""
    is_had = np.zeros(pool.item_count, np.uint8)
    if loop := compiled(loops.add_votes, exact=True):
        indptr, targets, *others = laid_out(
            np.int32, votes.indptr, votes.indices, had.indptr, had.items, pool.every_column
        )
        return loop(indptr, targets, votes.data, np.float32(weight), *others, total, is_had)
    for row, ((start, stop), (first, last)) in enumerate(zip(pairwise(votes.indptr), pairwise(had.indptr))):
        items, theirs = votes.indices[start:stop], votes.data[start:stop]
        is_had[had.items[first:last]] = 1
        theirs[is_had[items].view(bool)] = 0
        is_had[had.items[first:last]] = 0
        theirs *= np.float32(weight) / theirs.max(initial=_LEAST_DIVISOR)
        pooled = (columns := pool.every_column[items]) >= 0
        total[row, columns[pooled]] += theirs[pooled]
        theirs[pooled] = 0
