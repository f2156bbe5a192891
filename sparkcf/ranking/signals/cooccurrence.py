"""For some items, the others that occur most with them: anywhere in a group, or within a window."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.ranking.signals import loops
from sparkcf.ranking.top_k import packed_keys, unpacked_keys

_ANCHORS_PER_RUN = 20_000
# A vote falls with the distance, so entries further away would add cost and little else.
_WINDOW = 10  # entries on each side of the anchor
_BACKWARD_WEIGHT = 0.3  # of a vote for what came before the anchor, where what came after it gets 1
_LAGS = np.arange(-_WINDOW, _WINDOW + 1)
# The vote at each lag, in three rows: for an entry that came before the anchor, at the same time, or after it.
_BY_LAG = np.outer(np.linspace(_BACKWARD_WEIGHT, 1, 3), (_LAGS != 0) / np.maximum(abs(_LAGS), 1)).astype(np.float32)


class Groups(NamedTuple):
    """Groups of distinct items, such as histories or baskets, as the rows of a CSR matrix."""

    position: int  # the number of their shard or block
    indptr: Ints
    items: Ints
    moments: Ints  # per entry, a byte that rises with each step back in time; only near ones are compared
    weights: Floats  # (groups, columns): the size of a group's vote, for each way to weigh it
    anchors: Ints  # the entries that vote for the other items of their group, in rising order


class Anchors(NamedTuple):
    """The anchors of some items, item by item."""

    items: Ints
    indptr: Ints  # where each item's anchors start
    entries: Ints
    groups: Ints


def strongest_links(
    groups: Groups, anchors: Anchors, weight_column: int | None, target_scales: Floats, width: int
) -> tuple[Ints, Floats]:
    """Returns each item's targets, besides itself, and their weights. Ties go to the earlier target."""
    keys = np.zeros((len(anchors.items), width), np.int64)
    if loop := compiled(loops.strongest_links, exact=True):
        _fill_by_loop(keys, loop, groups, anchors, weight_column, target_scales)
    elif weight_column is None:
        _fill(keys, _votes_in_window(groups, anchors, len(target_scales)), anchors.items, target_scales)
    else:
        _fill(keys, _votes_in_group(groups, anchors, weight_column, len(target_scales)), anchors.items, target_scales)
    keys.sort()
    return unpacked_keys(keys)


def _fill(keys: Ints, runs: Iterator[Sparse], sources: Ints, target_scales: Floats) -> None:
    width = keys.shape[1]
    row = 0
    for votes in runs:
        is_itself = votes.indices == sources[row + row_numbers(votes.indptr)]
        weights = np.where(is_itself, np.float32(0), votes.data * target_scales[votes.indices])
        found = packed_keys(votes.indices, weights)
        for start, stop in pairwise(votes.indptr.tolist()):
            if stop - start > width:
                found[start:stop].partition(stop - start - width)
                start = stop - width
            keys[row, : stop - start] = found[start:stop]
            row += 1


def _votes_in_group(groups: Groups, anchors: Anchors, weight_column: int, item_count: int) -> Iterator[Sparse]:
    """Yields the summed votes, as (sources, items), for one run of sources at a time."""
    group_count = len(groups.weights)
    ones = np.ones(len(groups.items), np.float32)
    contents = sp.csr_matrix((ones, groups.items, groups.indptr), (group_count, item_count))
    for part, indptr in _runs(anchors.indptr):
        holders = anchors.groups[part]
        weights = groups.weights[holders, weight_column]
        yield sp.csr_matrix((weights, holders, indptr), (len(indptr) - 1, group_count)) @ contents


def _votes_in_window(groups: Groups, anchors: Anchors, item_count: int) -> Iterator[Sparse]:
    """Yields the summed votes for entries near the anchors, as (sources, items), for one run of sources at a time."""
    for part, indptr in _runs(anchors.indptr):
        entries = anchors.entries[part, None]
        holders = anchors.groups[part, None]
        others = np.clip(entries + _LAGS, groups.indptr[holders], groups.indptr[holders + 1] - 1)
        is_in_group = others == entries + _LAGS
        directions = np.sign((groups.moments[entries] - groups.moments[others]).view(np.int8))
        weights = _BY_LAG[1 + directions, _LAGS + _WINDOW] * is_in_group
        layout = weights.ravel(), groups.items[others].ravel(), indptr * len(_LAGS)
        votes = sp.csr_matrix(layout, (len(indptr) - 1, item_count))
        yield sp.identity(votes.shape[0], np.float32, "csr") @ votes  # a product adds up repeats without sorting them


def _runs(indptr: Ints) -> Iterator[tuple[slice, Ints]]:
    """Yields runs of sources with about as many anchors in each. A product's fixed cost is the catalogue's size."""
    starts = np.searchsorted(indptr[:-1], np.arange(0, indptr[-1], _ANCHORS_PER_RUN))
    bounds = np.unique(np.r_[0, starts, len(indptr) - 1])
    for start, stop in pairwise(bounds):
        yield slice(indptr[start], indptr[stop]), indptr[start : stop + 1] - indptr[start]


def _fill_by_loop(
    keys: Ints,
    loop: Callable[..., None],
    groups: Groups,
    anchors: Anchors,
    weight_column: int | None,
    target_scales: Floats,
) -> None:
    firsts = groups.indptr[anchors.groups]
    lasts = groups.indptr[anchors.groups + 1]
    by_lag = np.zeros((0, 0), np.float32)
    if weight_column is None:
        firsts = np.maximum(firsts, anchors.entries - _WINDOW)
        lasts = np.minimum(lasts, anchors.entries + _WINDOW + 1)
        by_lag = _BY_LAG
    places = laid_out(np.int32, anchors.items, anchors.indptr, anchors.entries, firsts, lasts)
    weights = groups.weights[anchors.groups, weight_column or 0]
    items = np.asarray(groups.items, np.int32)
    sums = np.zeros(len(target_scales), np.float32)
    touched = np.empty(len(sums) + 1, np.int32)
    loop(*places, weights, by_lag, items, groups.moments, target_scales, sums, sums.view(np.int32), touched, keys)
