"""Lists with at most so many items of one value: a greedy pass over the ranker's whole order."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Ints
from sparkcf.core.batches import chunks
from sparkcf.core.sparse import row_numbers
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.ranker import Ranker
from sparkcf.ranking.request import NO_LISTS, Lists, Request
from sparkcf.ranking.rules import Caps, Rules

_COUNTS_PER_BLOCK, _SLOTS_PER_BLOCK = 16_000_000, 1_000_000


def capped_lists(ranker: Ranker, scorer: Scorer, users: Users, request: Request, rules: Rules, caps: Caps) -> Lists:
    deep, blocks = replace(request, top_k=max(ranker.cheap_length, 3 * request.top_k)), [NO_LISTS]
    size = max(min(_COUNTS_PER_BLOCK // (len(caps.limits) + 1), _SLOTS_PER_BLOCK // deep.top_k), 1)
    for part in chunks(len(users), size):
        greedy = _Greedy(caps, part.stop - part.start, request.top_k)
        greedy.fill(ranker, scorer, users[part], deep, rules[part])
        blocks.append(greedy.taken._replace(rows=greedy.taken.rows + part.start))
    lists = Lists.joined(blocks)
    return lists.take(np.lexsort((lists.ranks, lists.rows)))


class _Greedy:
    def __init__(self, caps: Caps, users: int, top_k: int) -> None:
        self._caps, self._top_k, self.taken = caps, top_k, NO_LISTS
        self._used, self._filled = np.zeros((users, len(caps.limits)), np.int16), np.zeros(users, int)

    def fill(self, ranker: Ranker, scorer: Scorer, users: Users, deep: Request, rules: Rules) -> None:
        """Whatever was passed over has a value that is full, so barring those lets the order go on where it ended."""
        rows, order = np.arange(len(users)), ranker.top_items(scorer, users, deep, rules)
        while True:
            self._take(order := order._replace(rows=rows[order.rows]))
            ends = order.take((order.ranks == deep.top_k) & (self._filled[order.rows] < self._top_k))
            if not len(rows := ends.rows):
                return
            pairs = self.taken.rows, self.taken.items
            listed = sp.csr_matrix((np.ones(len(pairs[0]), bool), pairs), users.history.shape)[rows]
            theirs = replace(rules[rows].denying(listed), full=sp.csr_matrix(self._used[rows] >= self._caps.limits))
            order = ranker.continued(scorer, users[rows], deep, theirs, ends.scores)

    def _take(self, order: Lists) -> None:
        """Rank by rank, for all the users at once."""
        entries, chosen = np.flatnonzero(order.ranks == 1), [self.taken]
        ends: Ints = np.append(entries[1:], len(order.rows))[: len(entries)]
        while len(entries):
            rows, members = order.rows[entries], self._caps.members[order.items[entries]]
            owners, values = row_numbers(members.indptr), members.indices
            fits = np.bincount(owners, self._used[rows[owners], values] >= self._caps.limits[values], len(rows)) == 0
            self._used[rows[owners], values] += fits[owners]
            self._filled[rows] += fits
            chosen.append(order.take(entries[fits])._replace(ranks=self._filled[rows[fits]]))
            goes_on = (entries + 1 < ends) & (self._filled[rows] < self._top_k)
            entries, ends = entries[goes_on] + 1, ends[goes_on]
        self.taken = Lists.joined(chosen)
