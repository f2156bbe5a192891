"""Each item's neighbours by shared users, and its transitions to what comes next."""

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats
from sparkcf.ranking.signals.cooccurrence import Groups
from sparkcf.ranking.signals.data import SequenceShard, SignalData
from sparkcf.ranking.signals.link_counting import LinkTable, count_links
from sparkcf.ranking.signals.links import Links

NEIGHBOURS = "neighbours"
TAIL = "tail neighbours"
TRANSITIONS = "transitions"

# Only the nearest are kept, so that the table grows with the items and not with their pairs.
LINKS = 100  # per item of the head
TAIL_LINKS = 10  # the tail has most of the items, and few users for each
# A popular item's neighbours are as well known from this many of its users as from all.
_USERS_PER_ITEM = 1000
_MOST_PAIRS_IN_A_BLOCK = 200_000_000
_GOLDEN_RATIO = 0.6180339887498949


def fit_neighbours(data: SignalData) -> Links:
    return _links(data)[NEIGHBOURS]


def fit_tail(data: SignalData) -> Links | None:
    return _links(data)[TAIL] if data.dataset.has_tail else None


def fit_transitions(data: SignalData) -> Links | None:
    return _links(data)[TRANSITIONS] if data.dataset.clock.ordered else None


def _links(data: SignalData) -> dict[str, Links]:
    if not data.counted_links:
        with_transitions = TRANSITIONS in data.names and data.dataset.clock.ordered
        data.counted_links.update(fit_links(data.shards, data.counts, data.dataset.head, with_transitions))
    return data.counted_links


def fit_links(shards: Shards[SequenceShard], counts: Floats, head: int, with_transitions: bool) -> dict[str, Links]:
    """Returns links that are like cosines. An item of the tail has a few neighbours, and no transitions."""
    target_scales = ((counts + 3) ** -0.5).astype(np.float32)
    source_scales = (np.maximum(counts, 1) ** -0.5 / _sampling_chances(counts)).astype(np.float32)
    tables = {NEIGHBOURS: LinkTable(np.arange(head), LINKS, target_scales, weight_column=0)}
    if with_transitions:
        tables[TRANSITIONS] = LinkTable(np.arange(head), LINKS, target_scales, weight_column=None)
    if head < len(counts):
        tables[TAIL] = LinkTable(np.arange(head, len(counts)), TAIL_LINKS, target_scales, weight_column=0)

    # A long history goes to nearly every block, so there are only as many as the cores, while one can hold them all.
    blocks = shards.count
    if counts.sum() <= _MOST_PAIRS_IN_A_BLOCK:
        blocks = min(shards.backend.parallelism, shards.count)

    links = {}
    for name, (sources, targets, weights) in count_links(shards.map(_histories, counts), tables, blocks).items():
        weights *= source_scales[sources, None]
        links[name] = Links(targets, weights, int(sources[0]))
    return links


def _sampling_chances(counts: Floats) -> Floats:
    return _USERS_PER_ITEM / np.maximum(counts, _USERS_PER_ITEM)


def _histories(shard: SequenceShard, counts: Floats) -> Groups:
    """Returns the users' latest items. A long history counts for less, and a popular item's users are sampled."""
    latest = shard.sequences.kept(shard.sequences.is_latest)
    pairs = latest.pairs
    rows = pairs.rows
    moments = np.cumsum(np.diff(latest.back, prepend=0) != 0).astype(np.uint8)
    weights = np.maximum(pairs.counts, 1).astype(np.float32) ** -0.5
    # The golden ratio spreads the items' samples over different users.
    draws = (shard.draws[rows] + pairs.items * _GOLDEN_RATIO) % 1
    is_anchor = (draws < _sampling_chances(counts)[pairs.items]) & (pairs.counts > 1)[rows]
    return Groups(shard.position, pairs.indptr, pairs.items, moments, weights[:, None], np.flatnonzero(is_anchor))
