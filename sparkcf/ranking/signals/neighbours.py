"""Each item's neighbours by shared users, and its transitions to what comes next, from one shuffle by item."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.interactions import Interactions
from sparkcf.ranking.queries import Sequences
from sparkcf.ranking.signals.cooccurrence import Anchors, strongest_links
from sparkcf.ranking.signals.data import SequenceShard, SignalData
from sparkcf.ranking.signals.links import Links

NEIGHBOURS, TAIL, TRANSITIONS = "neighbours", "tail neighbours", "transitions"
LINKS, TAIL_LINKS = 100, 10  # per item
# A popular item's neighbours are as well known from this many of its users as from all.
_USERS_PER_ITEM = 1000
_MOST_PAIRS_IN_A_BLOCK = 200_000_000


class _Piece(NamedTuple):
    """The users that one shard sends to one block of items, and which of their entries are that block's."""

    source: int
    counts: Ints
    items: Ints
    baskets: Ints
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
    count = min(shards.backend.parallelism, shards.count) if counts.sum() <= _MOST_PAIRS_IN_A_BLOCK else shards.count
    joined = shards.map(_pieces, counts, count).shuffle(_joined, count)
    blocks, links = joined.aggregate(_links_of_block, counts, head, count, with_transitions), {}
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
        yield index, _Piece(shard.position, sent.counts, sent.items, back, (mine - moved[numbers]).astype(np.int32))


def _joined(index: int, pieces: list[_Piece]) -> _Piece:
    pieces = sorted(pieces, key=lambda piece: piece.source)
    firsts = np.cumsum([0] + [len(piece.items) for piece in pieces], dtype=np.int32)
    moved = (piece._replace(anchors=piece.anchors + first)[1:] for piece, first in zip(pieces, firsts))
    return _Piece(index, *map(np.concatenate, zip(*moved)))


def _links_of_block(
    block: _Piece, counts: Floats, head: int, blocks: int, with_transitions: bool
) -> dict[str, dict[int, tuple[Ints, Floats]]]:
    starts, unrated = np.r_[0, np.cumsum(block.counts)].astype(np.int32), np.broadcast_to(np.nan, len(block.items))
    sequences = Sequences(Interactions(starts, block.items, len(counts), unrated), block.baskets)
    mine = np.arange(block.source, len(counts), blocks)
    # A transpose sorts by counting.
    by_user = np.searchsorted(block.anchors, starts).astype(np.int32)
    layout = block.anchors, block.items[block.anchors] // blocks, by_user
    by_item = sp.csr_matrix(layout, (len(block.counts), len(mine))).tocsc()
    indptr, anchors, users = by_item.indptr, by_item.data, by_item.indices
    row_scale = (np.maximum(counts, 1) ** -0.5 / _chances(counts)).astype(np.float32)
    column_scale, split = ((counts + 3) ** -0.5).astype(np.float32), int(np.searchsorted(mine, head))
    wanted = {NEIGHBOURS: (0, split, LINKS)} | ({TRANSITIONS: (0, split, LINKS)} if with_transitions else {})
    wanted |= {TAIL: (split, len(mine), TAIL_LINKS)} if head < len(counts) else {}
    links = {}
    for name, (first, last, width) in wanted.items():
        rows = Anchors(mine[first:last], indptr[first : last + 1], anchors, users)
        targets, weights = strongest_links(sequences, rows, name == TRANSITIONS, column_scale, width)
        links[name] = {block.source: (targets, weights * row_scale[rows.items, None])}
    return links
