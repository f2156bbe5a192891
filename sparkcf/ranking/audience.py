"""The users who are likeliest to take an item: how active each is, times how well the item suits their history."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.batches import chunks
from sparkcf.core.interactions import Interactions
from sparkcf.core.users import Users
from sparkcf.models.trends import recency
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.pool import Pool
from sparkcf.ranking.queries import Queries, Weighting
from sparkcf.ranking.request import NO_LISTS, Lists, Request
from sparkcf.ranking.rules import NO_RULES, Rules
from sparkcf.ranking.signals.repeats import REPEATS
from sparkcf.ranking.signals.signal import Signal, dense_scores
from sparkcf.ranking.signals.svd import LowRank
from sparkcf.ranking.top_k import best_per_row, cells_from, leading_cells

_ITEMS_PER_BLOCK, _USERS_PER_BLOCK = 8192, 512
_HALVINGS = 1  # of a row's weight in the activity, over the log's span; a shorter memory finds fewer buyers
_LEAST_ACTIVITY, _LEAST_APPEAL = 0.01, 0.05
_Pull = Callable[[Queries], Floats]


def best_users(pipeline: Pipeline, users: Users, items: Ints, request: Request, rules: Rules = NO_RULES) -> Lists:
    """With the positions among `items`, which rise, as its rows, and the users' numbers as its items."""
    scorer, signals, blocks = pipeline.scorer, pipeline.signals, [NO_LISTS]
    weighting = signals.weighting if signals else Weighting(["all"], [])
    queries, rules = weighting.of_users(users, scorer), rules.for_users(users, request.include_seen)
    recent = np.bincount(queries.rows, recency(users.history, scorer.clock, _HALVINGS), len(users))
    activity = (recent + _LEAST_ACTIVITY).astype(np.float32)
    for chosen in chunks(len(items), _ITEMS_PER_BLOCK):
        appeal, best = _Appeal(pipeline, items[chosen]), NO_LISTS
        for part in chunks(len(users), _USERS_PER_BLOCK):
            ceilings = appeal.of(queries[part]) * activity[part, None]
            rules[part].apply(ceilings, appeal.pool)
            chance = partial(scorer.chance_above, users[part], threshold=request.good_from)
            best = _improved(best, ceilings.T.copy(), chance, appeal.items, part.start, request.top_k)
        blocks.append(best._replace(rows=best.rows + chosen.start))
    return Lists.joined(blocks)


def _improved(
    best: Lists, ceilings: Floats, chance: Callable[[Ints, Ints], Floats], items: Ints, first: int, top_k: int
) -> Lists:
    """`ceilings` is (items, users). The chance of a good rating is asked only of those who could enter an audience."""
    for likeliest in (True, False):
        to_beat, last = np.full(len(items), -np.inf), best.take(best.ranks == top_k)
        to_beat[last.rows] = last.scores * (1 - 1e-6)
        if likeliest and len(last.rows) == len(items):
            continue
        rows, users = cells = leading_cells(ceilings, 2 * top_k) if likeliest else cells_from(ceilings, to_beat)
        scores, ceilings[cells] = ceilings[cells] * chance(users, items[rows]).astype(np.float64), -np.inf
        best = best_per_row(np.r_[best.rows, rows], np.r_[best.items, users + first], np.r_[best.scores, scores], top_k)
    return best


class _Appeal:
    """Each signal counts as a multiple of what it gives the average history, so users and signals can be compared."""

    def __init__(self, pipeline: Pipeline, items: Ints) -> None:
        exposure, signals, self.items = pipeline.exposure, pipeline.signals, items
        directions, item_factors = LowRank(exposure.projection, exposure.item_factors), exposure.factors_of(items)
        self.pool = pool = Pool(items, len(pipeline.scorer.catalogue), is_closed=True)
        pulls: list[_Pull] = [lambda queries: directions.vectors(queries) @ item_factors.T]
        for name, signal in signals.personal.items() if signals else ():
            if name != REPEATS:
                pulls.append(partial(_retrieved, signal, pool))
        everyone = _average_history(exposure.popularity * pipeline.scorer.was_seen)
        usual = np.array([np.maximum(pull(everyone)[0], 0) for pull in pulls]) / everyone.overall.sum()
        counted = usual > 1e-12
        scales = counted / np.maximum(usual, 1e-12) / np.maximum(counted.sum(0), 1)
        self._pulls = [(pull, scale.astype(np.float32)) for pull, scale in zip(pulls, scales) if scale.any()]

    def of(self, queries: Queries) -> Floats:
        """(users, items): about 1 for the average user."""
        total = np.zeros((len(queries), len(self.items)), np.float32)
        for pull, scale in self._pulls:
            total += np.maximum(pull(queries), 0) * scale
        weights = np.bincount(queries.rows, np.abs(queries.overall), len(queries)).astype(np.float32)
        return total / np.maximum(weights, 1e-9)[:, None] + np.float32(_LEAST_APPEAL)


def _retrieved(signal: Signal, pool: Pool, queries: Queries) -> Floats:
    return dense_scores(signal, replace(queries, is_latest=np.ones_like(queries.is_latest)), pool)


def _average_history(popularity: Floats) -> Queries:
    items, weights = np.arange(count := len(popularity), dtype=np.int32), popularity.astype(np.float32)[:, None]
    pairs = Interactions(np.array([0, count], np.int32), items, count, np.full(count, np.nan, np.float32))
    return Queries(pairs, weights, weights[:, :0], np.ones(count, bool))
