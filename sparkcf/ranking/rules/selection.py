"""From an order to lists: pins, then reserved places, then the rest. Each takes what the caps still have room for."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import chosen_rows, row_numbers
from sparkcf.ranking.request import NO_LISTS, Lists
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.rules.rules import ItemSets, Ranking, Reserves, Rules
from sparkcf.ranking.top_k import best_per_row, ranks_within

_DEPTH_UNDER_CAPS = 3  # so many lists' worth of an order is read at a time, since some of it will not fit


def select(rankings: Iterable[tuple[slice, Ranking]], history: Interactions, rules: Rules, top_k: int) -> Lists:
    """Returns every query's list, from an order for each block of them. An item in `history` counts as a repeat."""
    blocks = [NO_LISTS]
    for part, ranking in rankings:
        if rules.caps or rules.pins or rules.max_repeats is not None:
            lists = _GreedySelection(history[part], rules[part], top_k).lists(ranking)
        else:
            lists = ranking(np.arange(part.stop - part.start), rules[part], top_k)
        if rules.reserves:
            lists = _with_reserves(lists, rules.reserves, ranking, history[part], rules[part], top_k)
        blocks.append(lists._replace(rows=lists.rows + part.start))
    return Lists.joined(blocks)


def _with_reserves(
    lists: Lists, reserves: Reserves, ranking: Ranking, history: Interactions, rules: Rules, top_k: int
) -> Lists:
    """Returns one block's lists, of which those with too few reserved items are made again with such items first.

    The others stay as they are. Made again, they could give a cap's room to an item that they do not need.
    """
    is_unmet = reserves.are_unmet(lists.rows, lists.items, len(history))
    unmet = np.flatnonzero(is_unmet)
    if not len(unmet):
        return lists

    def ranking_of_unmet(rows: Ints, rules: Rules, count: int) -> Lists:
        return ranking(unmet[rows], rules, count)

    remade = _GreedySelection(history[unmet], rules[unmet], top_k).reserving_lists(ranking_of_unmet, reserves)
    kept = lists.take(~is_unmet[lists.rows])
    return Lists.joined([kept, remade.renumbered(unmet)]).sorted_by_row()


def admitted_pins(rules: Rules, top_k: int, item_count: int) -> Lists:
    """Returns the pins that get their places, unless a cap is full."""
    found = [NO_LISTS]
    for table in rules.pins:
        (rows, items), ranks = table.within(Pool.whole(item_count))
        found.append(Lists(rows, items, ranks.astype(int), np.full(len(rows), np.nan)))
    pins = Lists.joined(found)
    pins = pins.take((pins.ranks <= top_k) & rules.admits(pins.rows, pins.items))
    pins = pins.take(_first_mentions(pins.rows, pins.items))
    pins = pins.take(_first_mentions(pins.rows, pins.ranks))
    return pins.take(np.lexsort((pins.ranks, pins.rows)))


def _first_mentions(rows: Ints, values: Ints) -> Ints:
    """Returns the entries that are the first in their row to have their value."""
    _, firsts = np.unique(rows.astype(np.int64) << 32 | values, return_index=True)
    return np.sort(firsts)


class _GreedySelection:
    """Fills the lists of one block of queries, and counts what each list holds so far."""

    def __init__(self, history: Interactions, rules: Rules, top_k: int) -> None:
        self._rules = rules
        self._top_k = top_k
        self._shape = history.shape
        self._seen = ItemSets.per_query(history.pattern())
        self._most_repeats = top_k if rules.max_repeats is None else rules.max_repeats

        self._lengths = np.zeros(len(history), int)
        self._repeats = np.zeros(len(history), int)
        self._per_value = np.zeros((len(history), len(rules.caps.limits) if rules.caps else 0), np.int16)
        if rules.caps and rules.page_items is not None:
            self._per_value[rules.caps.members[rules.page_items].nonzero()] = 1

    def lists(self, ranking: Ranking) -> Lists:
        """Returns lists of the pins and of the best other items that fit."""
        pinned = self._take_pins()
        others = self._take_best(ranking, pinned, self._free_places())
        return _interleaved(pinned, others.sorted_by_row())

    def reserving_lists(self, ranking: Ranking, reserves: Reserves) -> Lists:
        """Returns lists in which each reserve in turn takes its places after the pins. All but the pins go by score."""
        queries, _ = self._shape
        pinned = self._take_pins()
        others = NO_LISTS
        for reserve in range(len(reserves.places)):
            listed = Lists.joined([pinned, others])
            open_places = reserves.open_places(reserve, listed.rows, listed.items, queries)
            counts = np.minimum(open_places, self._free_places())
            reserved = self._take_best(ranking, listed, counts, among=reserves.item_sets(reserve, queries))
            others = Lists.joined([others, reserved])
        rest = self._take_best(ranking, Lists.joined([pinned, others]), self._free_places())
        others = Lists.joined([others, rest])
        return _interleaved(pinned, best_per_row(others.rows, others.items, others.scores, self._top_k))

    def _free_places(self) -> Ints:
        return self._top_k - self._lengths

    def _take_pins(self) -> Lists:
        pins = admitted_pins(self._rules, self._top_k, self._shape[1])
        return self._take(pins, np.full_like(self._lengths, self._top_k))

    def _take_best(self, ranking: Ranking, listed: Lists, counts: Ints, among: ItemSets | None = None) -> Lists:
        """Returns so many more items for each list, or as many as fit.

        It reads the order a stretch at a time. What was passed over stays barred, so each stretch goes further.
        """
        depth = self._top_k
        if self._rules.caps or self._rules.max_repeats:
            depth *= _DEPTH_UNDER_CAPS

        wanted_lengths = self._lengths + counts
        taken = NO_LISTS
        unfinished = np.flatnonzero(counts)
        while len(unfinished):
            rules = self._rules_after(Lists.joined([listed, taken]))
            if among:
                rules = replace(rules, allowed=(*rules.allowed, among))
            stretch = ranking(unfinished, rules[unfinished], depth).renumbered(unfinished)
            taken = Lists.joined([taken, self._take(stretch, wanted_lengths)])
            may_have_more = stretch.rows[stretch.ranks == depth]
            unfinished = may_have_more[self._lengths[may_have_more] < wanted_lengths[may_have_more]]
        return taken

    def _rules_after(self, listed: Lists) -> Rules:
        """Returns rules that also bar what is listed already, and whatever a list has no more room for."""
        has_enough_repeats = self._repeats >= self._most_repeats
        further_repeats = replace(self._seen, groups=np.where(has_enough_repeats, self._seen.groups, -1))
        rules = replace(self._rules, denied=(*self._rules.denied, further_repeats))
        if len(listed.rows):
            is_listed = np.ones(len(listed.rows), bool)
            rules = rules.denying(sp.csr_matrix((is_listed, (listed.rows, listed.items)), self._shape))
        if rules.caps:
            is_full = self._per_value >= rules.caps.limits
            if is_full.any():
                rules = replace(rules, full=is_full)
        return rules

    def _take(self, offered: Lists, wanted_lengths: Ints) -> Lists:
        """Returns the offered items that fit, and counts them. It goes place by place, for all the queries at once."""
        caps = self._rules.caps
        is_repeat = self._seen.values(offered.rows, offered.items) != 0
        is_taken = np.zeros(len(offered.rows), bool)
        entries = np.flatnonzero(np.diff(offered.rows, prepend=-1))  # each query's next entry
        ends: Ints = np.append(entries[1:], len(offered.rows))[: len(entries)]
        while len(entries):
            rows = offered.rows[entries]
            fits = ~is_repeat[entries] | (self._repeats[rows] < self._most_repeats)
            if caps:
                members = chosen_rows(caps.members, offered.items[entries])
                owners = row_numbers(members.indptr)
                values = members.indices
                is_full = self._per_value[rows[owners], values] >= caps.limits[values]
                fits &= np.bincount(owners, is_full, len(rows)) == 0
                self._per_value[rows[owners], values] += fits[owners]
            self._lengths[rows] += fits
            self._repeats[rows] += fits & is_repeat[entries]
            is_taken[entries] = fits

            goes_on = (entries + 1 < ends) & (self._lengths[rows] < wanted_lengths[rows])
            entries = entries[goes_on] + 1
            ends = ends[goes_on]
        return offered.take(is_taken)


def _interleaved(pinned: Lists, others: Lists) -> Lists:
    """Returns the pins among the others. A pin has the score of the item that it pushes down, so scores never rise."""
    if not len(pinned.rows):
        return others._replace(ranks=ranks_within(others.rows))
    others_before_pin = pinned.ranks - ranks_within(pinned.rows)
    places = np.r_[others_before_pin + 0.5, ranks_within(others.rows)]
    lists = Lists.joined([pinned, others])
    lists = lists.take(np.lexsort((places, lists.rows)))
    return lists._replace(ranks=ranks_within(lists.rows), scores=_with_pins_scored(lists))


def _with_pins_scored(lists: Lists) -> Floats:
    """Returns the scores, with the next one in its list for each pin. Failing that it has the last, or else 1."""
    scores = np.where(np.isnan(lists.scores), 1, lists.scores)
    scored = np.flatnonzero(~np.isnan(lists.scores))
    pins = np.flatnonzero(np.isnan(lists.scores))
    if not len(scored):
        return scores
    following = scored.searchsorted(pins)
    for places in (following - 1, following):
        neighbours = scored.take(places, mode="clip")
        is_same_list = lists.rows[neighbours] == lists.rows[pins]
        scores[pins[is_same_list]] = scores[neighbours[is_same_list]]
    return scores
