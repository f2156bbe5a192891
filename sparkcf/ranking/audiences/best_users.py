"""The users who are likeliest to take an item: how active each is, times how well the item suits their history."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.trends import recency
from sparkcf.ranking.audiences.affinity import Affinity
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import PLAIN_HISTORY
from sparkcf.ranking.request import NO_LISTS, Lists, Request
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.rules.rules import NO_RULES, Rules
from sparkcf.ranking.top_k import leading_cells, merged_best

_ITEMS_PER_BLOCK = 8192
_USERS_PER_BLOCK = 512
_ROWS_PER_BLOCK = 500_000
_HALVINGS = 1  # of a row's weight in the activity, over the log's span; a shorter memory finds fewer buyers
_LEAST_ACTIVITY = 0.01
_ROUNDING = 1e-4  # a score may differ by this share when its user is in another block
# Activity multiplies every score, so a rare item's audience is mostly very active users, or those who link to it.
_FEWEST_ACTIVE_USERS = 5000
_ACTIVE_USERS_PER_ROW = 100


def activities(users: Users, scorer: Scorer) -> Floats:
    recent = np.bincount(users.history.distinct().rows, recency(users.history, scorer.clock, _HALVINGS), len(users))
    return (recent + _LEAST_ACTIVITY).astype(np.float32)


def active_users(top_k: int) -> int:
    """Returns how many of the most active users are searched for a rare item."""
    return max(_FEWEST_ACTIVE_USERS, _ACTIVE_USERS_PER_ROW * top_k)


def best_users(
    pipeline: Pipeline,
    users: Users,
    items: Ints,
    request: Request,
    rules: Rules = NO_RULES,
    active_from: float = 0,
    floors: Floats | None = None,
) -> Iterator[Lists]:
    """Yields audiences in blocks. Their rows are positions among `items`, which rise, and their items are users.

    Everyone is scored for the `searched_items` most popular. A rarer item is scored for the users who are at least as
    active as `active_from`, and for those who link to it most. `floors` has for each item a score that
    other users are known to fill its audience with, so that no lower one need be found.
    """
    floors = np.full(len(items), -np.inf) if floors is None else floors
    affinity = Affinity(pipeline, items)
    rules = rules.for_users(users, request.include_seen)
    everyone = _UserGroup(pipeline, users, rules, request)
    active = np.flatnonzero(everyone.activity >= active_from)
    is_rare = np.zeros(len(items), bool)
    if len(active) < len(users):
        by_popularity = np.argsort(-pipeline.exposure.popularity[items], kind="stable")
        is_rare[by_popularity[pipeline.searched_items :]] = True
    items_per_block = int(np.clip(_ROWS_PER_BLOCK // request.top_k, 1, _ITEMS_PER_BLOCK))

    common = np.flatnonzero(~is_rare)
    for part in chunks(len(common), items_per_block):
        yield everyone.best(affinity, common[part], items, floors).renumbered(common[part])
    if not is_rare.any():
        return

    of_active = _UserGroup(pipeline, users[active], rules[active], request)
    linked = everyone.linked(affinity, is_rare, items, everyone.activity < active_from)
    rare = np.flatnonzero(is_rare)
    for part in chunks(len(rare), items_per_block):
        positions = rare[part]
        best = of_active.best(affinity, positions, items, floors)
        others = linked[positions].tocoo()
        may_enter = others.data >= _to_reach(best, floors[positions], request.top_k)[others.row]
        rows = others.row[may_enter]
        other_users = others.col[may_enter]
        scores = others.data[may_enter] * everyone.chance(other_users, items[positions][rows])
        entries = [(best.rows, active[best.items], best.scores), (rows, other_users, scores)]
        yield merged_best(entries, request.top_k).renumbered(positions)


def score_floors(pipeline: Pipeline, users: Users, items: Ints, request: Request, rules: Rules) -> Floats:
    """Returns for each item a score that these users fill its audience with, or minus infinity if they are too few."""
    floors = np.full(len(items), -np.inf, np.float32)
    for lists in best_users(pipeline, users, items, request, rules):
        last = lists.take(lists.ranks == request.top_k)
        floors[last.rows] = last.scores * (1 - _ROUNDING)
    return floors


class _UserGroup:
    """Some users. A score's ceiling is activity times affinity, which the chance of a good rating then multiplies."""

    def __init__(self, pipeline: Pipeline, users: Users, rules: Rules, request: Request) -> None:
        self._scorer = pipeline.scorer
        self._users = users
        self._rules = rules
        self._request = request
        weighting = pipeline.signals.weighting if pipeline.signals else PLAIN_HISTORY
        queries = weighting.of_users(users, pipeline.scorer)
        queries = replace(queries, is_latest=np.ones_like(queries.is_latest))  # the whole history counts
        # Each block keeps its users' vectors from one block of items to the next.
        self._blocks = [(part, queries[part]) for part in chunks(len(users), _USERS_PER_BLOCK)]
        self.activity = activities(users, pipeline.scorer)

    def chance(self, rows: Ints, items: Ints, part: slice | None = None) -> Floats:
        users = self._users if part is None else self._users[part]
        return self._scorer.chance_above(users, rows, items, self._request.good_from).astype(np.float64)

    def best(self, affinity: Affinity, positions: Ints, items: Ints, floors: Floats) -> Lists:
        """Returns the audiences of the items at these positions, among all these users."""
        pool = Pool(items[positions], len(self._scorer.catalogue))
        affinities = affinity.of_items(positions)
        best = NO_LISTS
        for part, queries in self._blocks:
            ceilings = affinities(queries)
            ceilings *= self.activity[part, None]
            self._rules[part].apply(ceilings, pool)
            chance = partial(self.chance, part=part)
            best = _improved(best, ceilings, chance, pool.numbers, floors[positions], part.start, self._request.top_k)
        return best

    def linked(self, affinity: Affinity, is_rare: Bools, items: Ints, is_chosen: Bools) -> Sparse:
        """Returns the chosen users' ceilings for the rare items that they link to most, as (positions, users)."""
        of_linked = affinity.of_linked(is_rare)
        blocks = []
        for part, queries in self._blocks:
            rows, positions, affinities = of_linked(queries)
            rules = self._rules[part]
            boosts = rules.factors(rows, items[positions]).astype(np.float32)
            ceilings = affinities * self.activity[part][rows] * boosts
            kept = is_chosen[part][rows] & rules.admits(rows, items[positions])
            shape = part.stop - part.start, len(items)
            blocks.append(sp.csr_matrix((ceilings[kept], (rows[kept], positions[kept])), shape))
        return sp.vstack(blocks, "csr").T.tocsr()


def _improved(
    best: Lists,
    ceilings: Floats,
    chance: Callable[[Ints, Ints], Floats],
    items: Ints,
    floors: Floats,
    first_user: int,
    top_k: int,
) -> Lists:
    """Returns the audiences with one more block of users. Only those whose ceilings could enter are scored exactly.

    ceilings: (users, items).
    """

    def with_cells(best: Lists, rows: Ints, users: Ints) -> Lists:
        scores = ceilings[users, rows] * chance(users, items[rows])
        ceilings[users, rows] = -np.inf
        return merged_best([(best.rows, best.items, best.scores), (rows, users + first_user, scores)], top_k)

    unfilled = np.flatnonzero(np.isinf(_to_reach(best, floors, top_k)))
    if len(unfilled):
        rows, users = leading_cells(ceilings.T[unfilled], 2 * top_k)
        best = with_cells(best, unfilled[rows], users)
    to_reach = np.maximum(_to_reach(best, floors, top_k), 0).astype(ceilings.dtype)  # a barred cell is below 0
    users, rows = np.divmod(np.flatnonzero(ceilings >= to_reach), len(items))
    return with_cells(best, rows, users)


def _to_reach(best: Lists, floors: Floats, top_k: int) -> Floats:
    """Returns the score that enters each audience, less a little for rounding."""
    return np.maximum(best.scores_at(top_k, len(floors)) * (1 - 1e-6), floors)
