"""For some items, the others that occur most with them: anywhere in a history, or within a window."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.compiled import compiled
from sparkcf.ranking.queries import Sequences
from sparkcf.ranking.signals import loops

_ANCHORS_PER_RUN, _WINDOW, _BACKWARD_WEIGHT = 20_000, 10, 0.3
_LAGS = np.arange(-_WINDOW, _WINDOW + 1)
# The vote for an entry that came before the anchor, in its basket, or after it.
_BY_LAG = np.outer(np.linspace(_BACKWARD_WEIGHT, 1, 3), (_LAGS != 0) / np.maximum(abs(_LAGS), 1)).astype(np.float32)


class Anchors(NamedTuple):
    """Where each of some items stands in the sequences."""

    items: Ints
    indptr: Ints
    entries: Ints
    users: Ints


def strongest_links(
    sequences: Sequences, anchors: Anchors, in_window: bool, column_scale: Floats, width: int
) -> tuple[Ints, Floats]:
    """Each item's targets and their weights, besides itself. Ties go to the earlier item."""
    if loop := compiled(loops.strongest_links, exact=True):
        return _by_loop(loop, sequences, anchors, in_window, column_scale, width)
    keys, row = np.zeros((len(anchors.items), width), np.int64), 0
    for block in (_in_window if in_window else _in_history)(sequences, anchors):
        own = np.repeat(anchors.items[row : row + block.shape[0]], np.diff(block.indptr))
        values = np.where(block.indices == own, np.float32(0), block.data * column_scale[block.indices])
        # A positive float's bits sort as it does.
        found = values.view(np.int32).astype(np.int64) << 32 | (2**31 - 1 - block.indices)
        for start, stop in zip(block.indptr.tolist(), block.indptr[1:].tolist()):
            if stop - start > width:
                found[start:stop].partition(stop - start - width)
                start = stop - width
            keys[row, : stop - start], row = found[start:stop], row + 1
    return _decoded(keys)


def _by_loop(
    loop: Callable[..., None], sequences: Sequences, anchors: Anchors, in_window: bool, column_scale: Floats, width: int
) -> tuple[Ints, Floats]:
    pairs, keys = sequences.pairs, np.zeros((len(anchors.items), width), np.int64)
    firsts, lasts = pairs.indptr[anchors.users], pairs.indptr[anchors.users + 1]
    if in_window:
        firsts, lasts = np.maximum(firsts, anchors.entries - _WINDOW), np.minimum(lasts, anchors.entries + _WINDOW + 1)
    places = (np.asarray(each, np.int32) for each in (anchors.items, anchors.indptr, anchors.entries, firsts, lasts))
    votes = _user_weights(sequences, anchors), _BY_LAG if in_window else np.zeros((0, 0), np.float32)
    scratch = (sums := np.zeros(pairs.item_count, np.float32)), sums.view(np.int32), np.empty(len(sums) + 1, np.int32)
    loop(*places, *votes, np.asarray(pairs.items, np.int32), sequences.back, column_scale, *scratch, keys)
    return _decoded(keys)


def _user_weights(sequences: Sequences, anchors: Anchors) -> Floats:
    return sequences.pairs.counts[anchors.users].astype(np.float32) ** -0.5


def _in_history(sequences: Sequences, anchors: Anchors) -> Iterator[Sparse]:
    weights, seen = _user_weights(sequences, anchors), sequences.pairs.pattern()
    for part, indptr in _runs(anchors.indptr):
        yield sp.csr_matrix((weights[part], anchors.users[part], indptr), (len(indptr) - 1, seen.shape[0])) @ seen


def _in_window(sequences: Sequences, anchors: Anchors) -> Iterator[Sparse]:
    pairs, baskets = sequences.pairs, sequences.back
    for part, indptr in _runs(anchors.indptr):
        entries, users = anchors.entries[part, None], anchors.users[part, None]
        others = np.clip(entries + _LAGS, pairs.indptr[users], pairs.indptr[users + 1] - 1)
        ahead = np.sign((baskets[entries] - baskets[others]).view(np.int8))
        weights = _BY_LAG[1 + ahead, _LAGS + _WINDOW] * (others == entries + _LAGS)
        layout = pairs.items[others].ravel(), indptr * len(_LAGS)
        rows = sp.csr_matrix((weights.ravel(), *layout), (len(indptr) - 1, pairs.item_count))
        yield sp.identity(rows.shape[0], np.float32, "csr") @ rows  # a product adds up repeats without sorting them


def _runs(indptr: Ints) -> Iterator[tuple[slice, Ints]]:
    """Of items with about as many anchors in each. A product has a fixed cost as large as the catalogue."""
    starts = np.searchsorted(indptr[:-1], np.arange(indptr[0], indptr[-1], _ANCHORS_PER_RUN))
    starts = np.unique(np.r_[0, starts, len(indptr) - 1])
    for start, stop in pairwise(starts):
        yield slice(indptr[start], indptr[stop]), indptr[start : stop + 1] - indptr[start]


def _decoded(keys: Ints) -> tuple[Ints, Floats]:
    keys.sort()
    weights = (keys >> 32).astype(np.int32).view(np.float32)
    return np.where(weights > 0, 2**31 - 1 - (keys & (2**31 - 1)), 0).astype(np.int32), weights
