"""Each user's best items, under the rules. One implementation serves every model.

A cheap ceiling on every score is one matrix product. Only the items whose ceiling reaches the k-th best score are
scored exactly, so the list equals that of sorting every eligible item.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkcf.arrays import Bools, Floats, Ints, Sparse
from sparkcf.data.users import Users
from sparkcf.engine.batches import chunks, row_numbers
from sparkcf.models.scorer import Scorer

_CELLS_PER_BLOCK = 4_000_000
_LOWEST = np.finfo(np.float32).min


@dataclass(frozen=True)
class Request:
    top_k: int
    rank_by: str  # relevance, rating or popularity
    good_from: float
    long_tail: float = 0.0
    include_seen: bool = False
    eligible: Bools | None = None  # per item, for everyone


@dataclass(frozen=True)
class Lists:
    """Sorted by row and then rank."""

    rows: Ints
    items: Ints
    ranks: Ints
    scores: Floats


def top_items(scorer: Scorer, users: Users, request: Request, allowed: Sparse = None, denied: Sparse = None) -> Lists:
    """`allowed` and `denied` are (users, items), with an entry for each pair that a per-user rule names."""
    found = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for part in chunks(len(users), max(1, _CELLS_PER_BLOCK // len(scorer.item_ids))):
        rules = [None if each is None else each[part] for each in (allowed, denied)]
        rows, *rest = _top_of_block(scorer, users[part], request, *rules)
        found.append((rows + part.start, *rest))  # type: ignore[arg-type]
    return Lists(*map(np.concatenate, zip(*found)))


def score_ceiling(scorer: Scorer, users: Users, request: Request) -> Floats:
    if request.rank_by == "rating":
        return scorer.ceiling(users)
    if request.rank_by == "popularity":
        return np.tile(scorer.item_counts[:-1].astype(np.float32), (len(users), 1))
    exposure = scorer.exposure.matrix(users.ratings)
    if request.long_tail:
        popularity = scorer.exposure.popularity
        exposure *= (popularity / popularity.mean() + np.float32(0.1)) ** np.float32(-request.long_tail)
    return exposure


def exact_scores(scorer: Scorer, users: Users, request: Request, ceiling: Floats, rows: Ints, items: Ints) -> Floats:
    if request.rank_by == "rating":
        return scorer.predict(users, rows, items)
    chance = 1.0 if request.rank_by == "popularity" else scorer.chance_above(users, rows, items, request.good_from)
    return ceiling[rows, items].astype(np.float64) * chance


def best_per_row(rows: Ints, items: Ints, scores: Floats, top_k: int) -> tuple[Ints, Ints, Ints, Floats]:
    """Ties go to the item that comes first in the catalogue."""
    order = np.lexsort((items, -scores, rows))
    rows, items, scores = rows[order], items[order], scores[order]
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
    kept = ranks <= top_k
    return rows[kept], items[kept], ranks[kept], scores[kept]


def leading_cells(matrix: Floats, count: int) -> tuple[Ints, Ints]:
    """At least each row's `count` largest finite cells, and few others, without sorting the row."""
    groups = min(max(4 * count, 256), matrix.shape[1])
    whole = matrix.shape[1] // groups * groups
    maxima = matrix[:, :whole].reshape(len(matrix), -1, groups).max(1)
    cut = max(groups - count, 0)
    return _cells_from(matrix, np.partition(maxima, cut, axis=1)[:, cut])


def _cells_from(matrix: Floats, least: Floats) -> tuple[Ints, Ints]:
    return np.divmod(
        np.flatnonzero(matrix >= np.maximum(least, _LOWEST).astype(matrix.dtype)[:, None]), matrix.shape[1]
    )


def _top_of_block(
    scorer: Scorer, users: Users, request: Request, allowed: Sparse, denied: Sparse
) -> tuple[Ints, Ints, Ints, Floats]:
    ceiling = score_ceiling(scorer, users, request)
    for cells in _ineligible(users, request, allowed, denied):
        ceiling[cells] = -np.inf
    rows, items = leading_cells(ceiling, 2 * request.top_k)
    scores = exact_scores(scorer, users, request, ceiling, rows, items)
    ceiling[rows, items] = -np.inf
    rows, items, ranks, scores = best_per_row(rows, items, scores, request.top_k)
    to_beat = np.full(len(users), -np.inf)
    to_beat[rows[ranks == request.top_k]] = scores[ranks == request.top_k]
    more = _cells_from(ceiling, to_beat - 1e-6 * np.abs(to_beat))
    more_scores = exact_scores(scorer, users, request, ceiling, *more)
    better = more_scores >= to_beat[more[0]]
    rows, items, scores = (np.r_[old, new[better]] for old, new in zip((rows, items, scores), (*more, more_scores)))
    return best_per_row(rows, items, scores, request.top_k)


def _ineligible(users: Users, request: Request, allowed: Sparse, denied: Sparse) -> Iterator[Any]:
    if request.eligible is not None:
        yield slice(None), ~request.eligible
    if allowed is not None:
        yield allowed.toarray() == 0
    for pairs in (denied, None if request.include_seen else users.ratings):
        if pairs is not None:
            yield row_numbers(pairs.indptr), pairs.indices
