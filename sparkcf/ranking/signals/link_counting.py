"""Counting which items occur together, in histories or in baskets, with one shuffle by item.

Item i belongs to block i % blocks. A group of items is sent to every block that has one of its anchors, and each block
then finds its own items' strongest links. The number of blocks changes no link.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.ranking.signals.cooccurrence import Anchors, Groups, strongest_links

_MOST_LINKS_IN_A_ROUND = 12_000_000  # a round's result must pass through Spark's default heap of 1 GB


class LinkTable(NamedTuple):
    """One table of links to count."""

    sources: Ints  # the items that get links, in rising order
    width: int  # the links that each keeps
    target_scales: Floats  # per item: what the count of a link to it is multiplied by
    weight_column: int | None  # the groups' weights that it sums; with None, a vote goes by nearness in the group


class CountedLinks(NamedTuple):
    """The strongest links of some items. Both tables are (sources, width), and a spare slot has the weight 0."""

    sources: Ints
    targets: Ints
    weights: Floats


def count_links(shards: Shards[Groups], tables: Mapping[str, LinkTable], blocks: int) -> dict[str, CountedLinks]:
    """Returns the links of each of these tables."""
    by_block = shards.map(_split_by_block, blocks).shuffle(_joined, blocks)
    counted = {}
    for of_round in _in_rounds(tables):
        parts = by_block.aggregate(_links_of_block, of_round, blocks)
        for name, table in of_round.items():
            counted[name] = _whole_table(table, parts.pop(name).values())
    return counted


def _in_rounds(tables: Mapping[str, LinkTable]) -> list[dict[str, LinkTable]]:
    """Returns the tables that each round counts. Most logs need only one."""
    rounds: list[dict[str, LinkTable]] = []
    room = 0
    for name, table in tables.items():
        links = len(table.sources) * table.width
        if not rounds or links > room:
            rounds.append({})
            room = _MOST_LINKS_IN_A_ROUND
        rounds[-1][name] = table
        room -= links
    return rounds


def _whole_table(table: LinkTable, parts: Iterable[CountedLinks]) -> CountedLinks:
    shape = len(table.sources), table.width
    whole = CountedLinks(table.sources, np.zeros(shape, np.int32), np.zeros(shape, np.float32))
    for part in parts:
        rows = np.searchsorted(table.sources, part.sources)
        whole.targets[rows] = part.targets
        whole.weights[rows] = part.weights
    return whole


def _split_by_block(groups: Groups, blocks: int) -> Iterable[tuple[int, Groups]]:
    """Yields for each block the groups that it needs, with only the anchors that are its own."""
    rows = row_numbers(groups.indptr)
    destinations = (groups.items[groups.anchors] % blocks).astype(np.uint16)
    anchors_by_block = groups.anchors[np.argsort(destinations, kind="stable")]
    ends = np.cumsum(np.bincount(destinations, minlength=blocks))
    for block, anchors in enumerate(np.split(anchors_by_block, ends[:-1])):
        sent, places = np.unique(rows[anchors], return_inverse=True)
        counts = np.diff(groups.indptr)[sent]
        indptr = np.r_[0, np.cumsum(counts)].astype(np.int32)
        shifts = groups.indptr[sent] - indptr[:-1]  # from a group's new entries to its old ones
        entries = np.repeat(shifts, counts) + np.arange(indptr[-1])
        piece = groups._replace(
            indptr=indptr,
            items=groups.items[entries],
            moments=groups.moments[entries],
            weights=groups.weights[sent],
            anchors=(anchors - shifts[places]).astype(np.int32),
        )
        yield block, piece


def _joined(block: int, pieces: list[Groups]) -> Groups:
    pieces = sorted(pieces, key=lambda piece: piece.position)
    firsts = np.cumsum([0] + [len(piece.items) for piece in pieces], dtype=np.int32)
    return Groups(
        position=block,
        indptr=np.concatenate([firsts[:1], *(piece.indptr[1:] + first for piece, first in zip(pieces, firsts))]),
        items=np.concatenate([piece.items for piece in pieces]),
        moments=np.concatenate([piece.moments for piece in pieces]),
        weights=np.concatenate([piece.weights for piece in pieces]),
        anchors=np.concatenate([piece.anchors + first for piece, first in zip(pieces, firsts)]),
    )


def _links_of_block(groups: Groups, tables: Mapping[str, LinkTable], blocks: int) -> dict[str, dict[int, CountedLinks]]:
    """Returns this block's part of each table. Arrays in dicts travel one by one, which spares the driver's heap."""
    item_count = max(len(table.target_scales) for table in tables.values())
    # This matrix has each anchor's entry at its group and its item. Transposing it sorts them by item, by counting.
    anchor_pointers = np.searchsorted(groups.anchors, groups.indptr).astype(np.int32)
    layout = groups.anchors, groups.items[groups.anchors] // blocks, anchor_pointers
    by_item = sp.csr_matrix(layout, (len(groups.weights), item_count // blocks + 1)).tocsc()

    links = {}
    for name, table in tables.items():
        sources = table.sources[table.sources % blocks == groups.position]
        of_sources = by_item[:, sources // blocks]
        anchors = Anchors(sources, of_sources.indptr, of_sources.data, of_sources.indices)
        targets, weights = strongest_links(groups, anchors, table.weight_column, table.target_scales, table.width)
        links[name] = {groups.position: CountedLinks(sources, targets, weights)}
    return links
