"""Each item's neighbours by shared users, and its transitions to what comes next, from one shuffle by item."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.sparse import row_pointers
from sparkcf.ranking.queries import Sequences
from sparkcf.ranking.signals.data import SequenceShard, SignalData
from sparkcf.ranking.signals.links import Links

NEIGHBOURS, TAIL, TRANSITIONS = "neighbours", "tail neighbours", "transitions"
LINKS, TAIL_LINKS = 100, 10  # per item
# A popular item's neighbours are as well known from this many of its users as from all.
_USERS_PER_ITEM = 1000
_ANCHORS_PER_RUN, _MOST_PAIRS_IN_A_BLOCK = 20_000, 60_000_000
_WINDOW, _BACKWARD_WEIGHT = 10, 0.3


class _Piece(NamedTuple):
    """The users that one shard sends to one block of items, and which of their entries are that block's."""

    source: int
    sequences: Sequences
    anchors: Ints


def fit_neighbours(data: SignalData) -> Links:
    return _links(data)[NEIGHBOURS]


def fit_tail(data: SignalData) -> Links | None:
    return _links(data)[TAIL] if data.dataset.has_tail else None


def fit_transitions(data: SignalData) -> Links | None:
    return _links(data)[TRANSITIONS] if data.dataset.clock.ordered else None


def _links(data: SignalData) -> dict[str, Links]:
    if NEIGHBOURS not in data.shared:
        with_transitions = TRANSITIONS in data.names and data.dataset.clock.ordered
        data.shared[NEIGHBOURS] = fit_links(data.shards, data.counts, data.dataset.head, with_transitions)
    return data.shared[NEIGHBOURS]


def fit_links(shards: Shards[SequenceShard], counts: Floats, head: int, with_transitions: bool) -> dict[str, Links]:
    """Item i belongs to block i % count. An item of the tail has a few neighbours, and no transitions."""
    # A user is sent to every block that has an item of theirs, so blocks are few. Their number changes no link.
    count = shards.backend.task_count(shards.count) if counts.sum() <= _MOST_PAIRS_IN_A_BLOCK else shards.count
    pieces = shards.map(_pieces, counts, count)
    blocks, links = pieces.shuffle(_joined, count).aggregate(_links_of_block, counts, head, count, with_transitions), {}
    count = len(blocks[NEIGHBOURS])  # a resumed training may have had another cluster
    for name in list(blocks):
        first, last, width = (head, len(counts), TAIL_LINKS) if name == TAIL else (0, head, LINKS)
        targets, weights = (np.zeros((last - first, width), kind) for kind in (np.int32, np.float32))
        for index, (some_targets, some_weights) in blocks.pop(name).items():
            rows = slice((index - first) % count, None, count)
            targets[rows], weights[rows] = some_targets, some_weights
        links[name] = Links(targets, weights, first)
    return links


def _chances(counts: Floats) -> Floats:
    return _USERS_PER_ITEM / np.maximum(counts, _USERS_PER_ITEM)


def _pieces(shard: SequenceShard, counts: Floats, blocks: int) -> Iterable[tuple[int, _Piece]]:
    latest = shard.sequences.kept(shard.sequences.is_latest)
    pairs, rows = latest.pairs, latest.pairs.rows
    baskets = np.cumsum(np.diff(latest.back, prepend=0) != 0).astype(np.uint8)  # only near ones are ever compared
    # The golden ratio spreads the items' samples over different users.
    sampled = (shard.draws[rows] + pairs.items * 0.6180339887498949) % 1 < _chances(counts)[pairs.items]
    anchors = np.flatnonzero(sampled & (pairs.counts > 1)[rows])
    destinations = (pairs.items[anchors] % blocks).astype(np.uint16)
    order, ends = np.argsort(destinations, kind="stable"), np.cumsum(np.bincount(destinations, minlength=blocks))
    for index, mine in enumerate(np.split(anchors[order], ends[:-1])):
        users, numbers = np.unique(rows[mine], return_inverse=True)
        sent = pairs[users]
        moved = pairs.indptr[users] - sent.indptr[:-1]
        back = baskets[np.repeat(moved, sent.counts) + np.arange(len(sent.items))]
        yield index, _Piece(shard.position, Sequences(sent, back), (mine - moved[numbers]).astype(np.int32))


def _joined(index: int, pieces: list[_Piece]) -> _Piece:
    pieces = sorted(pieces, key=lambda piece: piece.source)
    firsts = np.cumsum([0] + [len(piece.sequences.back) for piece in pieces])
    pairs = Interactions.stacked([piece.sequences.pairs for piece in pieces])
    sequences = Sequences(pairs, np.concatenate([piece.sequences.back for piece in pieces]))
    return _Piece(index, sequences, np.concatenate([piece.anchors + first for piece, first in zip(pieces, firsts)]))


def _links_of_block(
    block: _Piece, counts: Floats, head: int, blocks: int, with_transitions: bool
) -> dict[str, dict[int, tuple[Ints, Floats]]]:
    pairs, mine = block.sequences.pairs, np.arange(block.source, len(counts), blocks)
    anchors = block.anchors[np.argsort(pairs.items[block.anchors], kind="stable")]
    users, indptr = pairs.rows[anchors], row_pointers(pairs.items[anchors] // blocks, len(mine))
    row_scale = (np.maximum(counts, 1) ** -0.5 / _chances(counts))[mine].astype(np.float32)
    column_scale = ((counts + 3) ** -0.5).astype(np.float32)
    by_user = sp.csr_matrix((pairs.counts[users].astype(np.float32) ** -0.5, users, indptr), (len(mine), len(pairs)))
    together = pairs.matrix(column_scale[pairs.items])
    split = int(np.searchsorted(mine, head))
    links = {}
    for name, rows, width in ((NEIGHBOURS, slice(split), LINKS), (TAIL, slice(split, None), TAIL_LINKS)):
        some = by_user[rows]
        products = (some[part] @ together for part in _runs(some.indptr))
        if name != TAIL or head < len(counts):
            links[name] = _strongest(products, mine[rows], row_scale[rows], width)
    if with_transitions:
        transitions = (
            _transitions(block.sequences, anchors, users, indptr[part.start : part.stop + 1], column_scale)
            for part in _runs(indptr[: split + 1])
        )
        links[TRANSITIONS] = _strongest(transitions, mine[:split], row_scale[:split], LINKS)
    return {name: {block.source: each} for name, each in links.items()}


def _runs(indptr: Ints) -> Iterator[slice]:
    """Of items with about as many anchors in each. A product has a fixed cost as large as the catalogue."""
    starts = np.unique(
        np.r_[0, np.searchsorted(indptr[:-1], np.arange(0, indptr[-1], _ANCHORS_PER_RUN)), len(indptr) - 1]
    )
    return map(slice, starts[:-1].tolist(), starts[1:].tolist())


def _transitions(sequences: Sequences, anchors: Ints, users: Ints, indptr: Ints, column_scale: Floats) -> Sparse:
    """What comes within ten items after each item, and less so before it. In a basket, neither comes first."""
    pairs, (anchors, users) = sequences.pairs, (each[indptr[0] : indptr[-1], None] for each in (anchors, users))
    lags = np.r_[-_WINDOW:0, 1 : _WINDOW + 1]
    others = np.clip(anchors + lags, pairs.indptr[users], pairs.indptr[users + 1] - 1)
    direction = np.sign((sequences.back[anchors] - sequences.back[others]).view(np.int8)).astype(np.float32)
    weights = ((1 + _BACKWARD_WEIGHT) + (1 - _BACKWARD_WEIGHT) * direction) * (others == anchors + lags)
    weights *= column_scale[items := pairs.items[others]] / (2 * np.abs(lags)).astype(np.float32)
    rows = sp.csr_matrix(
        (weights.ravel(), items.ravel(), (indptr - indptr[0]) * len(lags)), (len(indptr) - 1, pairs.item_count)
    )
    return sp.identity(rows.shape[0], np.float32, "csr") @ rows  # a product adds up repeats without sorting them


def _strongest(blocks: Iterator[Sparse], items: Ints, row_scale: Floats, width: int) -> tuple[Ints, Floats]:
    """Each row's largest entries, besides its own item's. Ties go to the earlier item."""
    targets, weights = np.zeros((len(items), width), np.int32), np.zeros((len(items), width), np.float32)
    row = 0
    for block in blocks:
        values = np.where(
            block.indices == np.repeat(items[row : row + block.shape[0]], np.diff(block.indptr)), 0, block.data
        )
        # A positive float's bits sort as it does.
        keys = values.astype(np.float32).view(np.int32).astype(np.int64) << 32 | (2**31 - 1 - block.indices)
        best = np.zeros((block.shape[0], width), np.int64)
        for number, (start, stop) in enumerate(zip(block.indptr.tolist(), block.indptr[1:].tolist())):
            if stop - start > width:
                keys[start:stop].partition(stop - start - width)
                start = stop - width
            best[number, : stop - start] = keys[start:stop]
        best.sort()
        rows, row = slice(row, row + len(best)), row + len(best)
        weights[rows] = (best >> 32).astype(np.int32).view(np.float32)
        targets[rows] = np.where(weights[rows] > 0, 2**31 - 1 - (best & (2**31 - 1)), 0)
    return targets, weights * row_scale[:, None]
