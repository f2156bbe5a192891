"""Which items share baskets, from one shuffle by item. A basket counts for less the larger and the older it is."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import row_numbers, row_pointers, with_values
from sparkcf.ranking.baskets.ranker import LINK_HALVINGS, TREND_HALVINGS, BasketRanker, link_strengths

_LINKS, _TAIL_LINKS = 150, 20  # per item
_PRIOR_WEIGHT = 0.3  # of a basket that holds nothing else, so that one old basket proves little
_PAIRS_PER_RUN = 2_000_000


class Weighted(NamedTuple):
    """Baskets, with their ages as shares of the log's span."""

    items: Interactions
    ages: Floats

    def weights(self, halvings: float) -> Floats:
        return (np.exp2(-halvings * np.minimum(self.ages, 1.0)) / self.items.counts**0.6).astype(np.float32)

    def popularity(self) -> Floats:
        return np.array([self.items.pattern().T @ self.weights(halvings) for halvings in TREND_HALVINGS])


class Counted(NamedTuple):
    """One of the fits that a shuffle serves."""

    popularity: Floats
    since: float  # it leaves out the baskets that are this late or later
    older_by: float  # how long before the log's end its own is
    wanted: Bools | None = None  # the only items whose links it needs


class Piece(NamedTuple):
    source: int
    baskets: Weighted
    lateness: Floats

    def before(self, fit: Counted) -> Weighted:
        rows = np.flatnonzero(self.lateness < fit.since)
        return Weighted(self.baskets.items[rows], np.maximum(self.baskets.ages[rows] - fit.older_by, 0))


def count_links(pieces: Shards[Piece], fits: list[Counted], head: int) -> list[BasketRanker]:
    """Item i belongs to block i % count."""
    count, size = pieces.backend.task_count(pieces.count), fits[0].popularity.shape[1]
    blocks = pieces.map(_by_block, count).shuffle(_joined, count).aggregate(_links_of_block, fits, head, count)
    rankers = []
    for number, fit in enumerate(fits):
        rows, items, chances = map(np.concatenate, zip(*(block[number] for block in blocks)))
        order = np.lexsort((items, rows))
        pattern = items[order].astype(np.int32), row_pointers(rows, size)
        rankers.append(
            BasketRanker(
                [sp.csr_matrix((each, *pattern), (size, size)) for each in chances[order].T.copy()], fit.popularity
            )
        )
    return rankers


def _by_block(piece: Piece, blocks: int) -> Iterable[tuple[int, Piece]]:
    (items, ages), destinations = piece.baskets, piece.baskets.items.items % blocks
    senders = sp.csr_matrix((np.ones(len(destinations), bool), (destinations, items.rows)), (blocks, len(items)))
    for index, rows in enumerate(np.split(senders.indices, senders.indptr[1:-1])):
        yield index, Piece(piece.source, Weighted(items[rows], ages[rows]), piece.lateness[rows])


def _joined(index: int, pieces: list[Piece]) -> Piece:
    pieces = sorted(pieces, key=lambda piece: piece.source)
    ages, lateness = (np.concatenate(each) for each in zip(*((piece.baskets.ages, piece.lateness) for piece in pieces)))
    return Piece(index, Weighted(Interactions.stacked([piece.baskets.items for piece in pieces]), ages), lateness)


def _links_of_block(block: Piece, fits: list[Counted], head: int, blocks: int) -> list[list[tuple[Ints, Ints, Floats]]]:
    mine = np.arange(block.source, block.baskets.items.item_count, blocks)
    return [
        [_links(block.before(fit), mine if fit.wanted is None else mine[fit.wanted[mine]], fit, head) for fit in fits]
    ]


def _links(baskets: Weighted, anchors: Ints, fit: Counted, head: int) -> tuple[Ints, Ints, Floats]:
    """The two half-lives are the real and the imaginary part of one product."""
    slow, fast = map(baskets.weights, LINK_HALVINGS)
    contents = baskets.items.pattern()
    holders = sp.csr_matrix(contents[:, anchors].T)
    work, totals = np.cumsum(holders @ baskets.items.counts), holders @ np.column_stack([slow, fast]) + _PRIOR_WEIGHT
    holders, contents = with_values(holders, (slow + 1j * fast)[holders.indices]), contents.astype(np.complex64)
    found = [(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 2), np.float32))]
    for run in np.split(np.arange(len(anchors)), np.flatnonzero(np.diff(work // _PAIRS_PER_RUN)) + 1):
        counts = holders[run] @ contents
        rows = run[row_numbers(counts.indptr)]
        chances = (np.column_stack([counts.data.real, counts.data.imag]) / totals[rows]).astype(np.float32)
        strengths = link_strengths(list(chances.T), counts.indices, fit.popularity) * (counts.indices != anchors[rows])
        kept = _strongest(strengths, counts.indptr, np.where(anchors[run] < head, _LINKS, _TAIL_LINKS))
        found.append((anchors[rows[kept]], counts.indices[kept], chances[kept]))
    items, others, chances = map(np.concatenate, zip(*found))
    return items, others, chances


def _strongest(strengths: Floats, indptr: Ints, widths: Ints) -> Bools:
    kept = strengths > 0
    for row in np.flatnonzero(np.diff(indptr) > widths):
        start, stop = indptr[row : row + 2]
        kept[start + np.argpartition(-strengths[start:stop], widths[row])[widths[row] :]] = False
    return kept
