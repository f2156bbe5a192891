"""Finding each row's best cells without sorting the row."""

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.ranking.request import Lists

LARGEST_ITEM = 2**31 - 1
_LOWEST = np.finfo(np.float32).min


def best_per_row(rows: Ints, items: Ints, scores: Floats, top_k: int) -> Lists:
    """Returns each row's best entries. Ties go to the item that comes first in the catalogue."""
    row_bits = int(rows.max(initial=0)).bit_length()
    item_bits = int(items.max(initial=0)).bit_length()
    if scores.dtype == np.float32 and row_bits + item_bits < 32:
        rows, items, scores = _sorted_as_integers(rows, items, scores, item_bits)
    else:
        order = _order_by_row_and_score(rows, items, scores)
        rows, items, scores = rows[order], items[order], scores[order]
    lists = Lists(rows, items, ranks_within(rows), scores)
    return lists.take(lists.ranks <= top_k)


def merged_best(entries: list[tuple[Ints, Ints, Floats]], top_k: int) -> Lists:
    """Returns each row's best among several sets of (rows, items, scores)."""
    rows, items, scores = map(np.concatenate, zip(*entries))
    return best_per_row(rows, items, scores, top_k)


def ranks_within(rows: Ints) -> Ints:
    """Returns each entry's place in its row, from 1. The entries must be sorted by row."""
    counts = np.bincount(rows)
    row_starts = np.cumsum(counts) - counts
    return np.arange(1, len(rows) + 1) - np.repeat(row_starts, counts)


def leading_cells(matrix: Floats, count: int) -> tuple[Ints, Ints]:
    """Returns the rows and columns of each row's `count` largest finite cells, and of a few others.

    The columns are split into groups. At least `count` cells reach the `count`-th largest of the groups' maxima.
    """
    groups = min(max(4 * count, 256), matrix.shape[1])
    grouped_columns = matrix.shape[1] // groups * groups
    maxima = matrix[:, :grouped_columns].reshape(len(matrix), -1, groups).max(1)
    cut = max(groups - count, 0)
    thresholds = np.partition(maxima, cut, axis=1)[:, cut]
    return cells_from(matrix, thresholds)


def cells_from(matrix: Floats, thresholds: Floats) -> tuple[Ints, Ints]:
    """Returns the rows and columns of the finite cells that reach their row's threshold."""
    thresholds = np.maximum(thresholds, _LOWEST).astype(matrix.dtype)
    cells = np.flatnonzero(matrix >= thresholds[:, None])
    return np.divmod(cells, matrix.shape[1])


def packed_keys(items: Ints, scores: Floats) -> Ints:
    """Returns what `unpacked_keys` takes. Compiled loops do the same by `compiled.packed_key`."""
    return scores.view(np.int32).astype(np.int64) << 32 | (LARGEST_ITEM - items)


def unpacked_keys(keys: Ints) -> tuple[Ints, Floats]:
    """Returns the items and the scores of integers that sort as (score, earlier item). A score of 0 has item 0.

    A positive float's bits sort as it does. They stand above those of `LARGEST_ITEM` less the item.
    """
    scores = (keys >> 32).astype(np.int32).view(np.float32)
    items = LARGEST_ITEM - (keys & LARGEST_ITEM)
    return np.where(scores > 0, items, 0).astype(np.int32), scores


def _order_by_row_and_score(rows: Ints, items: Ints, scores: Floats) -> Ints:
    """Returns the order by row, falling score and item. Only what ties in single precision needs a slow sort."""
    with np.errstate(over="ignore"):
        keys = _keys(rows, scores.astype(np.float32))
    order = np.argsort(keys)
    keys = keys[order]
    ties = np.flatnonzero(keys[1:] == keys[:-1])
    is_tied = np.zeros(len(keys), bool)
    is_tied[ties] = is_tied[ties + 1] = True
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((items[tied], -scores[tied], rows[tied]))]
    return order


def _keys(rows: Ints, scores: Floats) -> Ints:
    """Returns integers that sort by row and then by falling score."""
    score_bits = (scores + np.float32(0)).view(np.uint32)  # adding 0 turns -0 into 0
    return rows.astype(np.int64) << 32 | _falling(score_bits)


def _sorted_as_integers(rows: Ints, items: Ints, scores: Floats, item_bits: int) -> tuple[Ints, Ints, Floats]:
    """Sorts by row, falling score and item, with each entry packed into one integer. It is many times sooner."""
    keys = _keys(rows, scores) << item_bits | items
    keys.sort()
    items = keys & (2**item_bits - 1)
    keys = keys >> item_bits
    scores = _falling(keys.astype(np.uint32)).view(np.float32)
    return keys >> 32, items, scores


def _falling(bits: Ints) -> Ints:
    """Returns integers that rise as the floats fall, as a negative float's bits already do. It is its own inverse."""
    return np.where(bits < 2**31, bits ^ np.uint32(2**31 - 1), bits)
