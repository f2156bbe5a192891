"""From an order to lists: pins first, then a greedy pass that takes each item which the caps still have room for."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Ints
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.ranking.request import NO_LISTS, Lists
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.rules.rules import ItemSets, Order, Rules
from sparkcf.ranking.top_k import ranks_within


def select(orders: Iterable[tuple[slice, Order]], history: Interactions, rules: Rules, top_k: int) -> Lists:
    """`orders` are by block of queries. `history` has what would be a repeat."""
    blocks = [NO_LISTS]
    for part, order in orders:
        if rules.caps or rules.pins or rules.max_repeats is not None:
            lists = _Greedy(history[part], rules[part], top_k).lists(order)
        else:
            lists = order(np.arange(part.stop - part.start), rules[part], top_k)
        blocks.append(lists._replace(rows=lists.rows + part.start))
    return Lists.joined(blocks)


def admitted_pins(rules: Rules, top_k: int, item_count: int) -> Lists:
    """The pins that get their places, unless a cap is full."""
    found = [NO_LISTS]
    for table in rules.pins:
        (rows, items), ranks = table.within(Pool.whole(item_count))
        found.append(Lists(rows, items, ranks.astype(int), np.full(len(rows), np.nan)))
    pins = Lists.joined(found)
    pins = pins.take((pins.ranks <= top_k) & rules.admits(pins.rows, pins.items))
    for name in ("items", "ranks"):
        pairs = pins.rows.astype(np.int64) << 32 | getattr(pins, name)
        pins = pins.take(np.sort(np.unique(pairs, return_index=True)[1]))
    return pins.take(np.lexsort((pins.ranks, pins.rows)))


class _Greedy:
    def __init__(self, history: Interactions, rules: Rules, top_k: int) -> None:
        self._rules, self._top_k, self._shape = rules, top_k, history.shape
        self._had = ItemSets.per_query(history.pattern())
        self._used = np.zeros((len(history), len(rules.caps.limits) if rules.caps else 0), np.int16)
        if rules.caps and rules.page_items is not None:
            self._used[rules.caps.members[rules.page_items].nonzero()] = 1
        self._filled, self._repeats = np.zeros(len(history), int), np.zeros(len(history), int)
        self._most_repeats = top_k if rules.max_repeats is None else rules.max_repeats

    def lists(self, order: Order) -> Lists:
        """Whatever was passed over stays barred, so asking again without it lets the order go on where it ended."""
        pinned, taken = self._take(admitted_pins(self._rules, self._top_k, self._shape[1])), NO_LISTS
        rows = np.flatnonzero(self._filled < self._top_k)
        depth = self._top_k * (3 if self._rules.caps or self._rules.max_repeats else 1)
        while len(rows):
            found = order(rows, self._still_open(Lists.joined([pinned, taken]))[rows], depth)
            taken = Lists.joined([taken, self._take(found := found._replace(rows=rows[found.rows]))])
            rows = found.rows[(found.ranks == depth) & (self._filled[found.rows] < self._top_k)]
        return _interleaved(pinned, taken.take(np.argsort(taken.rows, kind="stable")))

    def _still_open(self, listed: Lists) -> Rules:
        pairs = sp.csr_matrix((np.ones(len(listed.rows), bool), (listed.rows, listed.items)), self._shape)
        spent = replace(self._had, groups=np.where(self._repeats >= self._most_repeats, self._had.groups, -1))
        rules = replace(self._rules, denied=(*self._rules.denied, spent)).denying(pairs)
        if rules.caps and (full := self._used >= rules.caps.limits).any():
            return replace(rules, full=sp.csr_matrix(full))
        return rules

    def _take(self, order: Lists) -> Lists:
        """Those that fit. It goes place by place, for all the queries at once."""
        entries, chosen = np.flatnonzero(np.diff(order.rows, prepend=-1)), np.zeros(len(order.rows), bool)
        ends: Ints = np.append(entries[1:], len(order.rows))[: len(entries)]
        is_repeat, caps = self._had.values(order.rows, order.items) != 0, self._rules.caps
        while len(entries):
            rows = order.rows[entries]
            fits = ~is_repeat[entries] | (self._repeats[rows] < self._most_repeats)
            if caps:
                members = caps.members[order.items[entries]]
                owners, values = row_numbers(members.indptr), members.indices
                fits &= np.bincount(owners, self._used[rows[owners], values] >= caps.limits[values], len(rows)) == 0
                self._used[rows[owners], values] += fits[owners]
            self._filled[rows] += fits
            self._repeats[rows] += fits & is_repeat[entries]
            chosen[entries] = fits
            goes_on = (entries + 1 < ends) & (self._filled[rows] < self._top_k)
            entries, ends = entries[goes_on] + 1, ends[goes_on]
        return order.take(chosen)


def _interleaved(pinned: Lists, others: Lists) -> Lists:
    """A pin has the score of the item that it pushes down, so that scores never rise along a list."""
    if not len(pinned.rows):
        return others._replace(ranks=ranks_within(others.rows))
    others_before = np.r_[pinned.ranks - ranks_within(pinned.rows) + 0.5, ranks_within(others.rows)]
    lists = Lists.joined([pinned, others])
    lists = lists.take(np.lexsort((others_before, lists.rows)))
    scores = pd.Series(lists.scores).groupby(lists.rows).bfill().groupby(lists.rows).ffill().fillna(1)
    return lists._replace(ranks=ranks_within(lists.rows), scores=scores.to_numpy())
