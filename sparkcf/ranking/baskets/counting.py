"""Which items share baskets. A basket counts for less the larger and the older it is."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import with_values
from sparkcf.ranking.baskets.ranker import LINK_HALVINGS, PRIOR_WEIGHT, TREND_HALVINGS, BasketRanker, target_scales
from sparkcf.ranking.signals.cooccurrence import Groups
from sparkcf.ranking.signals.link_counting import CountedLinks, LinkTable, count_links

# Only the strongest links are kept, so that the tables grow with the items and not with their pairs.
_LINKS = 120  # per item of the head, and half-life
_TAIL_LINKS = 16
_SIZE_POWER = 0.6


class Cutoff(NamedTuple):
    """The moment as of which baskets are counted."""

    since: float  # baskets that are this late or later are left out
    older_by: float  # how long before the log's end it is, as a share of the log's span


END_OF_LOG = Cutoff(np.inf, 0.0)


class DatedBaskets(NamedTuple):
    """One shard's baskets."""

    position: int
    items: Interactions
    ages: Floats  # as shares of the log's span
    lateness: Floats  # any numbers that order them

    def weights(self, cutoff: Cutoff, halvings: float) -> Floats:
        ages = np.clip(self.ages - cutoff.older_by, 0, 1)
        weights = np.exp2(-halvings * ages) / self.items.counts**_SIZE_POWER
        return np.where(self.lateness < cutoff.since, weights, 0).astype(np.float32)


class CountedBaskets(NamedTuple):
    ranker: BasketRanker  # with no reranker yet
    totals: Floats  # (half-lives, items): the summed weight of the baskets that each item's links rest on


class _ItemTotals(NamedTuple):
    """The summed weights of each item's baskets, as (half-lives, items)."""

    for_trend: Floats
    for_links: Floats


def count_baskets(
    shards: Shards[DatedBaskets], cutoffs: list[Cutoff], wanted: list[Bools], head: int
) -> list[CountedBaskets]:
    """Returns the counts as of each cutoff, with links for only its `wanted` items, which are (half-lives, items)."""
    totals = shards.aggregate(_item_totals, tuple(cutoffs))
    popularities = [_with_mean_of_1(each.for_trend) for each in totals]

    tables = {}
    for number, popularity in enumerate(popularities):
        scales = target_scales(popularity).astype(np.float32)
        for half_life in range(len(LINK_HALVINGS)):
            items = np.flatnonzero(wanted[number][half_life] & (popularity[0] > 0))
            column = number * len(LINK_HALVINGS) + half_life
            tables[f"head {column}"] = LinkTable(items[items < head], _LINKS, scales, column)
            tables[f"tail {column}"] = LinkTable(items[items >= head], _TAIL_LINKS, scales, column)
    counted = count_links(shards.map(_as_groups, cutoffs), tables, shards.backend.task_count(shards.count))

    results = []
    for number, popularity in enumerate(popularities):
        chances = []
        for half_life, of_sources in enumerate(totals[number].for_links):
            column = number * len(LINK_HALVINGS) + half_life
            parts = [counted.pop(f"head {column}"), counted.pop(f"tail {column}")]
            chances.append(_chances(parts, of_sources, tables[f"head {column}"].target_scales))
        ranker = BasketRanker(_on_one_pattern(*chances), popularity)
        results.append(CountedBaskets(ranker, totals[number].for_links.astype(np.float32)))
    return results


def _item_totals(baskets: DatedBaskets, cutoffs: tuple[Cutoff, ...]) -> tuple[_ItemTotals, ...]:
    by_item = baskets.items.pattern().T

    def totals(cutoff: Cutoff, every_halvings: tuple[int, ...]) -> Floats:
        return np.array([by_item @ baskets.weights(cutoff, halvings) for halvings in every_halvings])

    return tuple(_ItemTotals(totals(cutoff, TREND_HALVINGS), totals(cutoff, LINK_HALVINGS)) for cutoff in cutoffs)


def _as_groups(baskets: DatedBaskets, cutoffs: list[Cutoff]) -> Groups:
    """Returns the baskets with a column of weights for each cutoff and half-life. Every item is an anchor."""
    weights = np.column_stack([baskets.weights(cutoff, halvings) for cutoff in cutoffs for halvings in LINK_HALVINGS])
    items = baskets.items.items
    at_one_time = np.zeros(len(items), np.uint8)
    return Groups(baskets.position, baskets.items.indptr, items, at_one_time, weights, np.arange(len(items)))


def _chances(parts: list[CountedLinks], source_totals: Floats, scales: Floats) -> Sparse:
    """Returns (items, items): the weighted share of the first item's baskets that hold the second."""
    sources: list[Ints] = []
    targets: list[Ints] = []
    counts = []
    for part in parts:
        is_link = part.weights > 0
        sources.append(np.repeat(part.sources, is_link.sum(1)))
        targets.append(part.targets[is_link])
        counts.append(part.weights[is_link] / scales[targets[-1]])
    rows = np.concatenate(sources)
    shares = np.concatenate(counts) / (source_totals[rows] + np.float32(PRIOR_WEIGHT))
    return sp.csr_matrix((shares, (rows, np.concatenate(targets))), (len(scales), len(scales)), np.float32)


def _on_one_pattern(slow: Sparse, fast: Sparse) -> list[Sparse]:
    """Returns both with an entry wherever either has one, as the parts of one complex matrix do."""
    both = slow + fast * np.complex64(1j)
    return [with_values(both, both.data.real.astype(np.float32)), with_values(both, both.data.imag.astype(np.float32))]


def _with_mean_of_1(popularity: Floats) -> Floats:
    """Returns each half-life's popularity over its mean among the items that are in some basket."""
    items = max((popularity[0] > 0).sum(), 1)
    return (popularity * items / (popularity.sum(1, keepdims=True) + 1e-30)).astype(np.float32)
