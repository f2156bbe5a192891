"""The users who are likeliest to take an item: how active each is, times how well the item suits their history."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.trends import recency
from sparkcf.ranking.audiences.affinity import Appeal
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import Weighting
from sparkcf.ranking.request import NO_LISTS, Lists, Request
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.retrieval.search import COMMON_ITEMS
from sparkcf.ranking.rules.rules import NO_RULES, Rules
from sparkcf.ranking.top_k import best_per_row, cells_from, leading_cells

_ITEMS_PER_BLOCK, _USERS_PER_BLOCK, _ROWS_PER_BLOCK = 8192, 512, 500_000
_HALVINGS = 1  # of a row's weight in the activity, over the log's span; a shorter memory finds fewer buyers
_LEAST_ACTIVITY = 0.01
_FEWEST_ACTIVE_USERS, _ACTIVE_USERS_PER_ROW = 5000, 100
_Chance = Callable[[Ints, Ints], Floats]


def activities(users: Users, scorer: Scorer) -> Floats:
    recent = np.bincount(users.history.distinct().rows, recency(users.history, scorer.clock, _HALVINGS), len(users))
    return (recent + _LEAST_ACTIVITY).astype(np.float32)


def active_users(top_k: int) -> int:
    """How many of the most active are searched for a rare item."""
    return max(_FEWEST_ACTIVE_USERS, _ACTIVE_USERS_PER_ROW * top_k)


def best_users(
    pipeline: Pipeline, users: Users, items: Ints, request: Request, rules: Rules = NO_RULES, active_from: float = 0
) -> Iterator[Lists]:
    """In blocks, with the positions among `items`, which rise, as their rows, and the users' numbers as their items.

    A user who is less active than `active_from` is scored for the common items, and for those that they link to most.
    """
    appeal, everyone = Appeal(pipeline, items), np.arange(len(users))
    scored = partial(_Scored, pipeline, users, rules.for_users(users, request.include_seen), request)
    is_active, is_rare = activities(users, pipeline.scorer) >= active_from, np.zeros(len(items), bool)
    if not is_active.all():
        is_rare[np.argsort(-pipeline.exposure.popularity[items], kind="stable")[COMMON_ITEMS:]] = True
    size = int(np.clip(_ROWS_PER_BLOCK // request.top_k, 1, _ITEMS_PER_BLOCK))
    group, positions = scored(everyone), np.flatnonzero(~is_rare)
    for part in chunks(len(positions), size):
        best = group.best(appeal, positions[part], items)
        yield best._replace(rows=positions[part][best.rows])
    if not is_rare.any():
        return
    linked = group.linked(appeal, is_rare, items, ~is_active)
    active, positions = scored(everyone[is_active]), np.flatnonzero(is_rare)
    for part in chunks(len(positions), size):
        best, others = active.best(appeal, positions[part], items), linked[positions[part]].tocoo()
        best = best._replace(items=everyone[is_active][best.items])
        may_enter = others.data >= _to_beat(best, part.stop - part.start, request.top_k)[others.row]
        rows, theirs, ceilings = (each[may_enter] for each in (others.row, others.col, others.data))
        best = _merged(best, rows, theirs, ceilings * group.chance(theirs, items[positions[part]][rows]), request.top_k)
        yield best._replace(rows=positions[part][best.rows])


class _Scored:
    """Some of the users."""

    def __init__(self, pipeline: Pipeline, users: Users, rules: Rules, request: Request, chosen: Ints) -> None:
        scorer, signals = pipeline.scorer, pipeline.signals
        if len(chosen) < len(users):
            users, rules = users[chosen], rules[chosen]
        self._scorer, self._users, self._rules, self._request = scorer, users, rules, request
        self._queries = (signals.weighting if signals else Weighting(["all"], [])).of_users(users, scorer)
        self._activity = activities(users, scorer)

    def chance(self, rows: Ints, items: Ints, part: slice | None = None) -> Floats:
        users = self._users if part is None else self._users[part]
        return self._scorer.chance_above(users, rows, items, self._request.good_from).astype(np.float64)

    def best(self, appeal: Appeal, positions: Ints, items: Ints) -> Lists:
        pool, of_items, best = Pool(items[positions], len(self._scorer.catalogue)), appeal.of_items(positions), NO_LISTS
        for part in chunks(len(self._users), _USERS_PER_BLOCK):
            ceilings = of_items(self._queries[part]) * self._activity[part, None]
            self._rules[part].apply(ceilings, pool)
            chance = partial(self.chance, part=part)
            best = _improved(best, ceilings.T.copy(), chance, items[positions], part.start, self._request.top_k)
        return best

    def linked(self, appeal: Appeal, is_rare: Bools, items: Ints, chosen: Bools) -> Sparse:
        """(positions, users): the scores before the chance of a good rating."""
        of_linked, blocks = appeal.of_linked(is_rare), []
        for part in chunks(len(self._users), _USERS_PER_BLOCK):
            (rows, positions, appeals), rules = of_linked(self._queries[part]), self._rules[part]
            ceilings = appeals * self._activity[part][rows] * rules.factors(rows, items[positions]).astype(np.float32)
            kept = chosen[part][rows] & rules.admits(rows, items[positions])
            shape = part.stop - part.start, len(items)
            blocks.append(sp.csr_matrix((ceilings[kept], (rows[kept], positions[kept])), shape))
        return sp.vstack(blocks, "csr").T.tocsr()


def _improved(best: Lists, ceilings: Floats, chance: _Chance, items: Ints, first: int, top_k: int) -> Lists:
    """`ceilings` is (items, users). The chance of a good rating is asked only of those who could enter an audience."""
    for likeliest in (True, False):
        to_beat = _to_beat(best, len(items), top_k)
        if likeliest and np.isfinite(to_beat).all():
            continue
        rows, users = cells = leading_cells(ceilings, 2 * top_k) if likeliest else cells_from(ceilings, to_beat)
        scores, ceilings[cells] = ceilings[cells] * chance(users, items[rows]), -np.inf
        best = _merged(best, rows, users + first, scores, top_k)
    return best


def _to_beat(best: Lists, items: int, top_k: int) -> Floats:
    to_beat, last = np.full(items, -np.inf), best.take(best.ranks == top_k)
    to_beat[last.rows] = last.scores * (1 - 1e-6)
    return to_beat


def _merged(best: Lists, rows: Ints, users: Ints, scores: Floats, top_k: int) -> Lists:
    return best_per_row(np.r_[best.rows, rows], np.r_[best.items, users], np.r_[best.scores, scores], top_k)
