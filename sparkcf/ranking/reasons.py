"""For each listed item, the one in the user's history that did most to put it there."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Ints
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import PLAIN_HISTORY, Queries, Weighting
from sparkcf.ranking.rankers.trending import RepeatCountRanker, RepeatRanker
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.reranking.attribution import Credits, reranker_credits
from sparkcf.ranking.reranking.two_stage import TwoStageRanker
from sparkcf.ranking.rules.rules import NO_RULES, Rules
from sparkcf.ranking.rules.selection import admitted_pins
from sparkcf.ranking.signals.svd import LowRank

_USERS_PER_BLOCK = 512
_RANKS_PER_BLOCK = 20


class _Explainer(NamedTuple):
    """How one ranker's scores are traced back to a history."""

    weighting: Weighting
    credits: Callable[[Queries, Candidates], Credits]


def reasons(pipeline: Pipeline, users: Users, lists: Lists, request: Request, rules: Rules = NO_RULES) -> Ints:
    """Returns an item for each row of the lists, and never one that the rules bar or that was not rated well.

    It is `UNKNOWN` where no other item helped, or where a pin, the trend or attributes did most.
    """
    because = np.full(len(lists.rows), UNKNOWN)
    explainer = _explainer(pipeline, request)
    if not explainer:
        return because
    item_count = len(pipeline.scorer.catalogue)
    is_pinned = are_pinned(lists, rules.for_users(users, request.include_seen), request.top_k, item_count)
    can_be_explained = (users.history.counts[lists.rows] > 0) & ~is_pinned
    rules = rules.for_users(users, include_seen=True)

    for skipped in range(0, lists.ranks.max(initial=0), _RANKS_PER_BLOCK):
        slots = lists.ranks - skipped - 1
        entries = np.flatnonzero(can_be_explained & (slots >= 0) & (slots < _RANKS_PER_BLOCK))
        owners, starts, places = np.unique(lists.rows[entries], return_index=True, return_inverse=True)
        bounds = np.append(starts, len(entries))
        for part in chunks(len(owners), _USERS_PER_BLOCK):
            block = slice(bounds[part.start], bounds[part.stop])
            cells = places[block] - part.start, slots[entries[block]]
            items = np.full((part.stop - part.start, cells[1].max() + 1), UNKNOWN, np.int32)
            items[cells] = lists.items[entries[block]]
            listed = Candidates(np.maximum(items, 0), items != UNKNOWN, item_count)
            rows = owners[part]
            found = _reasons_of_block(explainer, pipeline.scorer, users[rows], listed, rules[rows], request.good_from)
            because[entries[block]] = found[cells]
    return because


def _reasons_of_block(
    explainer: _Explainer, scorer: Scorer, users: Users, listed: Candidates, rules: Rules, good_from: float
) -> Ints:
    """Returns the reason for each listed item, as (users, slots). A tie goes to the user's latest item."""
    queries = explainer.weighting.of_users(users, scorer)
    credits, is_personal = explainer.credits(queries, listed)
    may_be_named = rules.admits(queries.rows, queries.pairs.items) & ~_is_rated_badly(users, queries, good_from)
    credits = credits * may_be_named[:, None]

    starts = queries.pairs.indptr[:-1]
    pair_count = len(queries.rows)
    most = np.maximum.reduceat(credits, starts)
    pairs_with_most = np.where(credits == most[queries.rows], np.arange(pair_count)[:, None], pair_count)
    latest = np.minimum.reduceat(pairs_with_most, starts)
    return np.where(is_personal & (most > 0), queries.pairs.items.take(latest, mode="clip"), UNKNOWN)


def are_pinned(lists: Lists, rules: Rules, top_k: int, item_count: int) -> Bools:
    pins = admitted_pins(rules, top_k, item_count)
    return np.isin(lists.rows.astype(np.int64) * item_count + lists.items, pins.rows * item_count + pins.items)


def _is_rated_badly(users: Users, queries: Queries, good_from: float) -> Bools:
    """Returns that for each of the queries' pairs. In a history, a pair's rating stands before its events."""
    ratings = users.history.ratings[np.searchsorted(users.history.keys, queries.pairs.keys)]
    return ratings <= good_from


def _explainer(pipeline: Pipeline, request: Request) -> _Explainer | None:
    ranker = pipeline.ranker(request.rank_by)
    scorer = pipeline.scorer
    if isinstance(ranker, TwoStageRanker):
        return _Explainer(ranker.signals.weighting, partial(reranker_credits, ranker, scorer))
    if isinstance(ranker, RepeatRanker | RepeatCountRanker):
        return _Explainer(PLAIN_HISTORY, _repeat_credits)
    if ranker is pipeline.exposure:
        signal = LowRank(pipeline.exposure.projection, pipeline.exposure.item_factors)
        return _Explainer(PLAIN_HISTORY, partial(_low_rank_credits, signal, scorer.was_seen))
    vectors = scorer.predictor.item_vectors() if request.rank_by == RankBy.RATING else None
    if vectors is None:
        return None
    weighting = PLAIN_HISTORY if scorer.task is EVENTS else Weighting(["liked"], [])
    return _Explainer(weighting, partial(_low_rank_credits, LowRank(vectors, vectors), scorer.was_seen))


def _repeat_credits(queries: Queries, listed: Candidates) -> Credits:
    """Returns credits by which an item that is bought again is its own reason."""
    is_itself = queries.pairs.items[:, None] == listed.items[queries.rows]
    return Credits(is_itself.astype(np.float32), listed.filled)


def _low_rank_credits(signal: LowRank, was_seen: Bools, queries: Queries, listed: Candidates) -> Credits:
    credits = signal.explain(queries, listed).affinities * queries.views
    scores = np.add.reduceat(credits, queries.pairs.indptr[:-1])
    return Credits(credits, was_seen[listed.items] & (scores > 0))
