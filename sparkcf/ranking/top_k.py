"""Each row's best cells, without sorting the row."""

from collections.abc import Iterator

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.batches import chunks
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
    item_bits = int(items.max(initial=0)).bit_length()
    if scores.dtype == np.float32 and int(rows.max(initial=0)).bit_length() + item_bits < 32:
        rows, items, scores = _sorted_as_bits(rows, items, scores, item_bits)
    else:
        order = np.lexsort((items, -scores, rows))
        rows, items, scores = rows[order], items[order], scores[order]
    ranks = ranks_within(rows)
    kept = ranks <= top_k
    return Lists(rows[kept], items[kept], ranks[kept], scores[kept])


def ranks_within(rows: Ints) -> Ints:
    """From 1, for entries that are sorted by row."""
    counts = np.bincount(rows)
    return np.arange(1, len(rows) + 1) - np.repeat(np.cumsum(counts) - counts, counts)


def _sorted_as_bits(rows: Ints, items: Ints, scores: Floats, item_bits: int) -> tuple[Ints, Ints, Floats]:
    """As one integer each, many times sooner. A negative float's bits rise as it falls, and so do others', flipped."""

    def flipped(bits: Ints) -> Ints:
        return np.where(bits < 2**31, bits ^ np.uint32(2**31 - 1), bits)

    keys = (rows.astype(np.int64) << 32 | flipped((scores + np.float32(0)).view(np.uint32))) << item_bits | items
    keys.sort()
    items, keys = keys & (2**item_bits - 1), keys >> item_bits
    return keys >> 32, items, flipped(keys.astype(np.uint32)).view(np.float32)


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
