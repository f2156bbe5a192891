"""For each listed item, the one in the user's history that did most to put it there."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.rank_by import RankBy
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.trends import EVER
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.features.columns import Features, features_of, personal_signals
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.queries import Queries, Weighting
from sparkcf.ranking.rankers.trending import RepeatRanker
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.reranking.reranker import SHARE_OFFSET, design
from sparkcf.ranking.reranking.two_stage import TwoStageRanker
from sparkcf.ranking.rules.rules import NO_RULES, Rules
from sparkcf.ranking.rules.selection import admitted_pins
from sparkcf.ranking.signals.svd import LowRank

_USERS_PER_BLOCK, _SLOTS_PER_BLOCK = 512, 20
# Gives what each item of a history adds to each slot, and for each slot whether the history did most.
_Credits = Callable[[Users, Queries, Candidates], tuple[Floats, Bools]]


def reasons(pipeline: Pipeline, users: Users, lists: Lists, request: Request, rules: Rules = NO_RULES) -> Ints:
    """An item for each row of the lists, and never one that the rules bar or that was not rated well.

    It is `UNKNOWN` where no other item helped, or where a pin, the trend or attributes did most.
    """
    because, scorer = np.full(len(lists.rows), UNKNOWN), pipeline.scorer
    if not (source := _source(pipeline, request)):
        return because
    weighting, credit = source
    is_pinned = _are_pinned(lists, rules.for_users(users, request.include_seen), request.top_k, len(scorer.catalogue))
    listed = np.flatnonzero((users.history.counts[lists.rows] > 0) & ~is_pinned)
    rules = rules.for_users(users, include_seen=True)
    for page in range(0, lists.ranks.max(initial=0), _SLOTS_PER_BLOCK):
        entries = listed[(lists.ranks[listed] > page) & (lists.ranks[listed] <= page + _SLOTS_PER_BLOCK)]
        chosen, starts, rows = np.unique(lists.rows[entries], return_index=True, return_inverse=True)
        bounds = np.append(starts, len(entries))
        for part in chunks(len(chosen), _USERS_PER_BLOCK):
            some, mine = users[chosen[part]], slice(bounds[part.start], bounds[part.stop])
            cells = rows[mine] - part.start, lists.ranks[entries[mine]] - page - 1
            items = np.full((len(some), cells[1].max() + 1), UNKNOWN, np.int32)
            items[cells] = lists.items[entries[mine]]
            candidates = Candidates(np.maximum(items, 0), items != UNKNOWN, len(scorer.catalogue))
            queries = weighting.of_users(some, scorer)
            credits, personal = credit(some, queries, candidates)
            is_admitted = rules[chosen[part]].admits(queries.rows, queries.pairs.items)
            best = _best(credits, queries, is_admitted & _not_disliked(some, queries, request.good_from))
            because[entries[mine]] = np.where(personal, best, UNKNOWN)[cells]
    return because


def _are_pinned(lists: Lists, rules: Rules, top_k: int, item_count: int) -> Bools:
    pins = admitted_pins(rules, top_k, item_count)
    return np.isin(lists.rows.astype(np.int64) * item_count + lists.items, pins.rows * item_count + pins.items)


def _source(pipeline: Pipeline, request: Request) -> tuple[Weighting, _Credits] | None:
    ranker, exposure, scorer = pipeline.ranker(request.rank_by), pipeline.exposure, pipeline.scorer
    if isinstance(ranker, TwoStageRanker):
        return ranker.signals.weighting, partial(_of_reranker, ranker, scorer)
    if isinstance(ranker, RepeatRanker):
        return Weighting(["all"], []), _of_repeats
    if ranker is exposure:
        return Weighting(["all"], []), partial(
            _of_products, LowRank(exposure.projection, exposure.item_factors), scorer.was_seen
        )
    if request.rank_by == RankBy.RATING and (vectors := scorer.predictor.item_vectors()) is not None:
        view = "all" if scorer.task is EVENTS else "liked"
        return Weighting([view], []), partial(_of_products, LowRank(vectors, vectors), scorer.was_seen)
    return None


def _of_repeats(_: Users, queries: Queries, candidates: Candidates) -> tuple[Floats, Bools]:
    """An item that is bought again is its own reason."""
    is_itself = queries.pairs.items[:, None] == candidates.items[queries.rows]
    return is_itself.astype(np.float32), candidates.filled


def _of_products(
    signal: LowRank, seen: Bools, _: Users, queries: Queries, candidates: Candidates
) -> tuple[Floats, Bools]:
    credits = signal.explain(queries, candidates).affinities * queries.views
    return credits, seen[candidates.items] & (np.add.reduceat(credits, queries.pairs.indptr[:-1]) > 0)


def _of_reranker(
    ranker: TwoStageRanker, scorer: Scorer, users: Users, queries: Queries, candidates: Candidates
) -> tuple[Floats, Bools]:
    """To first order: the reranker's slope in each signal, times what an item adds to that signal."""
    signals, (count, slots) = personal_signals(ranker.signals, ranker.exposure, scorer), candidates.items.shape
    parts = {name: part for name, signal in signals.items() if (part := signal.explain(queries, candidates))}
    scores = {
        name: _summed(queries, *parts[name]) if name in parts else signal.score(queries, candidates)
        for name, signal in signals.items()
    }
    features, owners = features_of(scores, ranker.signals, scorer, users, queries, candidates)
    slopes, pulls, trend = _slopes(ranker, features, candidates)
    credits, by_history = np.zeros((len(queries.rows), slots), np.float32), np.zeros((count, slots), np.float32)
    for name, (affinities, weights) in parts.items():
        columns = np.flatnonzero(np.array(owners.shares) == name)
        peaks = np.maximum(np.abs(scores[name] * candidates.filled[:, None]).max(2, keepdims=True), np.float32(1e-9))
        credits += affinities * np.einsum("pv,pvi->pi", weights, (slopes[:, columns] / peaks)[queries.rows])
        by_history += pulls[:, columns].sum(1)
    described = [column for column, name in enumerate(owners.shares) if name in signals.keys() - parts]
    was_seen = ranker.signals.trend.seen[EVER, candidates.items] > 0
    return credits, was_seen & (by_history > np.maximum(np.maximum(pulls[:, described].sum(1), trend), 0))


def _summed(queries: Queries, affinities: Floats, weights: Floats) -> Floats:
    """(users, views, slots)."""
    entries, shape = np.arange(len(weights), dtype=np.int32), (len(queries), len(weights))
    return np.stack([sp.csr_matrix((view, entries, queries.pairs.indptr), shape) @ affinities for view in weights.T], 1)


def _slopes(ranker: TwoStageRanker, features: Features, candidates: Candidates) -> tuple[Floats, Floats, Floats]:
    """Per share, the logit's slope, and how far that share raises it; and how far it is raised by being in fashion."""
    signals, reranker, shares = ranker.signals, ranker.reranker, features.shares
    if reranker is None:
        return np.ones_like(shares), shares, signals.retrieval_terms[0][candidates.items] * len(signals.weighting.views)
    inputs, width, popularity = design(features), shares.shape[1], len(signals.item_features)
    slopes = reranker.linear[:, None] + reranker.inputs.T @ (
        (reranker.layer(inputs, features.context) > 0) * reranker.outputs[:, None]
    )
    plain, of_logs, of_popularity = (
        slopes[:, :width],
        slopes[:, width : 2 * width],
        slopes[:, 2 * width : 2 * width + popularity],
    )
    pulls = plain * shares + of_logs * (inputs[:, width : 2 * width] - np.log(SHARE_OFFSET))
    trend = (of_popularity * features.plain[:, :popularity]).sum(1)
    return plain + of_logs * (shares > 0) / (np.maximum(shares, 0) + SHARE_OFFSET), pulls, trend


def _not_disliked(users: Users, queries: Queries, good_from: float) -> Bools:
    """Per pair. A pair's rating stands before its events."""
    ratings = users.history.ratings[np.searchsorted(users.history.keys, queries.pairs.keys)]
    return ~(ratings <= good_from)


def _best(credits: Floats, queries: Queries, may_be_named: Bools) -> Ints:
    """(users, slots). A tie goes to the latest item."""
    rows, starts = queries.rows, queries.pairs.indptr[:-1]
    credits = credits * may_be_named[:, None]
    most = np.maximum.reduceat(credits, starts)
    firsts = np.minimum.reduceat(np.where(credits == most[rows], np.arange(len(rows))[:, None], len(rows)), starts)
    return np.where(most > 0, queries.pairs.items.take(firsts, mode="clip"), UNKNOWN)
