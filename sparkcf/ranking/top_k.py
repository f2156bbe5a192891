"""Each row's best cells, without sorting the row."""

from collections.abc import Iterator

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.batches import chunks
from sparkcf.ranking.request import Lists

CELLS_PER_BLOCK = 4_000_000
ITEMS_PER_TILE = 32_768
_LOWEST = np.finfo(np.float32).min


def user_blocks(users: int, items: int) -> Iterator[slice]:
    return chunks(users, CELLS_PER_BLOCK // min(items, ITEMS_PER_TILE))


def item_tiles(items: int) -> Iterator[slice]:
    return chunks(items, ITEMS_PER_TILE)


def best_per_row(rows: Ints, items: Ints, scores: Floats, top_k: int) -> Lists:
    """Ties go to the item that comes first in the catalogue."""
    order = np.lexsort((items, -scores, rows)) if scores.dtype != np.float32 else _order_by_bits(rows, items, scores)
    rows, items, scores = rows[order], items[order], scores[order]
    ranks = ranks_within(rows)
    kept = ranks <= top_k
    return Lists(rows[kept], items[kept], ranks[kept], scores[kept])


def ranks_within(rows: Ints) -> Ints:
    """From 1, for entries that are sorted by row."""
    return np.arange(len(rows)) - np.searchsorted(rows, rows) + 1


def _order_by_bits(rows: Ints, items: Ints, scores: Floats) -> Ints:
    """The same order, several times sooner: a float's bits sort as it does, once a negative one's are flipped."""
    bits = (scores + np.float32(0)).view(np.int32).astype(np.int64)
    by_cell = np.argsort(rows.astype(np.int64) << 32 | items, kind="stable")
    keys = (rows.astype(np.int64) << 33) - np.where(bits < 0, bits ^ (2**31 - 1), bits)
    return by_cell[np.argsort(keys[by_cell], kind="stable")]


def leading_cells(matrix: Floats, count: int) -> tuple[Ints, Ints]:
    """At least each row's `count` largest finite cells, and few others, without sorting the row."""
    groups = min(max(4 * count, 256), matrix.shape[1])
    whole = matrix.shape[1] // groups * groups
    maxima = matrix[:, :whole].reshape(len(matrix), -1, groups).max(1)
    cut = max(groups - count, 0)
    return cells_from(matrix, np.partition(maxima, cut, axis=1)[:, cut])


def cells_from(matrix: Floats, least: Floats) -> tuple[Ints, Ints]:
    return np.divmod(
        np.flatnonzero(matrix >= np.maximum(least, _LOWEST).astype(matrix.dtype)[:, None]), matrix.shape[1]
    )
