"""For each listed item, the one in the user's history that did most to put it there."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.batches import chunks
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN, hash_ids
from sparkcf.models.trends import EVER
from sparkcf.ranking.histories import Histories, Weighing
from sparkcf.ranking.learnt import MixRanker
from sparkcf.ranking.mix import SHARE_FLOOR, design
from sparkcf.ranking.places import Shortlist
from sparkcf.ranking.recommender import Recommender
from sparkcf.ranking.request import Lists, Request
from sparkcf.ranking.shortlist import Features
from sparkcf.ranking.signals import Directions

_USERS_PER_BLOCK, _PLACES_PER_BLOCK = 512, 20
# Gives what each item of a history adds to each place, and for each place whether the history did most.
_Credits = Callable[[Users, Histories, Shortlist], tuple[Floats, Bools]]


def reasons(recommender: Recommender, users: Users, lists: Lists, request: Request) -> Ints:
    """`UNKNOWN` where trend or attributes did most, or only items that were not rated well."""
    because, scorer = np.full(len(lists.rows), UNKNOWN), recommender.scorer
    if not (source := _source(recommender, request)):
        return because
    (weighing, credit), listed = source, np.flatnonzero(users.history.counts[lists.rows] > 0)
    for page in range(0, lists.ranks.max(initial=0), _PLACES_PER_BLOCK):
        entries = listed[(lists.ranks[listed] > page) & (lists.ranks[listed] <= page + _PLACES_PER_BLOCK)]
        chosen, starts, rows = np.unique(lists.rows[entries], return_index=True, return_inverse=True)
        bounds = np.append(starts, len(entries))
        for part in chunks(len(chosen), _USERS_PER_BLOCK):
            some, mine = users[chosen[part]], slice(bounds[part.start], bounds[part.stop])
            cells = rows[mine] - part.start, lists.ranks[entries[mine]] - page - 1
            items = np.full((len(some), cells[1].max() + 1), UNKNOWN, np.int32)
            items[cells] = lists.items[entries[mine]]
            shortlist = Shortlist(np.maximum(items, 0), items != UNKNOWN, len(scorer.catalogue))
            histories = weighing.histories(some.history, hash_ids(some.ids), scorer.clock, scorer.goal)
            credits, personal = credit(some, histories, shortlist)
            best = _best(credits, histories, _not_disliked(some, histories, request.good_from))
            because[entries[mine]] = np.where(personal, best, UNKNOWN)[cells]
    return because


def _source(recommender: Recommender, request: Request) -> tuple[Weighing, _Credits] | None:
    ranker, exposure, scorer = recommender.ranker(request.rank_by), recommender.exposure, recommender.scorer
    if isinstance(ranker, MixRanker):
        return ranker.shortlister.signals.weighing, partial(_of_mix, ranker)
    if ranker is exposure:
        return Weighing(["all"], []), partial(_of_products, Directions(exposure.taste, exposure.reach), scorer.was_met)
    if request.rank_by == "rating" and (vectors := scorer.predictor.item_vectors()) is not None:
        view = "all" if scorer.task is EVENTS else "liked"
        return Weighing([view], []), partial(_of_products, Directions(vectors, vectors), scorer.was_met)
    return None


def _of_products(
    signal: Directions, met: Bools, _: Users, histories: Histories, shortlist: Shortlist
) -> tuple[Floats, Bools]:
    credits = signal.affinities(histories, shortlist) * histories.views
    return credits, met[shortlist.items] & (np.add.reduceat(credits, histories.pairs.indptr[:-1]) > 0)


def _of_mix(ranker: MixRanker, users: Users, histories: Histories, shortlist: Shortlist) -> tuple[Floats, Bools]:
    """To first order: the mix's slope in each signal, times what an item adds to that signal."""
    shortlister, (count, places) = ranker.shortlister, shortlist.items.shape
    parts = {
        name: (affinities, signal.weights_of(histories))
        for name, signal in shortlister.personal.items()
        if (affinities := signal.affinities(histories, shortlist)) is not None
    }
    scores = {name: _summed(histories, *part) for name, part in parts.items()}
    features, owners = shortlister.features(users, histories, shortlist, scores)
    slopes, pulls, trend = _slopes(ranker, features, shortlist)
    credits, by_history = np.zeros((len(histories.rows), places), np.float32), np.zeros((count, places), np.float32)
    for name, (affinities, weights) in parts.items():
        columns = np.flatnonzero(np.array(owners.shares) == name)
        peaks = np.maximum(np.abs(scores[name] * shortlist.real[:, None]).max(2, keepdims=True), np.float32(1e-9))
        credits += affinities * np.einsum("pv,pvi->pi", weights, (slopes[:, columns] / peaks)[histories.rows])
        by_history += pulls[:, columns].sum(1)
    described = [column for column, name in enumerate(owners.shares) if name in shortlister.personal.keys() - parts]
    was_met = shortlister.signals.trend.met[EVER, shortlist.items] > 0
    return credits, was_met & (by_history > np.maximum(np.maximum(pulls[:, described].sum(1), trend), 0))


def _summed(histories: Histories, affinities: Floats, weights: Floats) -> Floats:
    """(users, views, places)."""
    entries, shape = np.arange(len(weights), dtype=np.int32), (len(histories), len(weights))
    return np.stack(
        [sp.csr_matrix((view, entries, histories.pairs.indptr), shape) @ affinities for view in weights.T], 1
    )


def _slopes(ranker: MixRanker, features: Features, shortlist: Shortlist) -> tuple[Floats, Floats, Floats]:
    """Per share, the logit's slope, and how far that share raises it; and how far it is raised by being in fashion."""
    signals, mix, shares = ranker.shortlister.signals, ranker.mix, features.shares
    if mix is None:
        return np.ones_like(shares), shares, signals.rough_terms[0][shortlist.items] * len(signals.weighing.views)
    inputs, width, fame = design(features), shares.shape[1], len(signals.item_features)
    slopes = mix.linear[:, None] + mix.inputs.T @ ((mix.layer(inputs, features.context) > 0) * mix.outputs[:, None])
    plain, of_logs, of_fame = slopes[:, :width], slopes[:, width : 2 * width], slopes[:, 2 * width : 2 * width + fame]
    pulls = plain * shares + of_logs * (inputs[:, width : 2 * width] - np.log(SHARE_FLOOR))
    trend = (of_fame * features.plain[:, :fame]).sum(1)
    return plain + of_logs * (shares > 0) / (np.maximum(shares, 0) + SHARE_FLOOR), pulls, trend


def _not_disliked(users: Users, histories: Histories, good_from: float) -> Bools:
    """Per pair. A pair's rating stands before its events."""
    ratings = users.history.ratings[np.searchsorted(users.history.keys, histories.pairs.keys)]
    return ~(ratings <= good_from)


def _best(credits: Floats, histories: Histories, may_be_named: Bools) -> Ints:
    """(users, places). A tie goes to the latest item."""
    rows, starts = histories.rows, histories.pairs.indptr[:-1]
    credits = credits * may_be_named[:, None]
    most = np.maximum.reduceat(credits, starts)
    firsts = np.minimum.reduceat(np.where(credits == most[rows], np.arange(len(rows))[:, None], len(rows)), starts)
    return np.where(most > 0, histories.pairs.items.take(firsts, mode="clip"), UNKNOWN)
