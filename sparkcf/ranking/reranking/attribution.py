"""How much each item of a history adds to a candidate's logit, to first order."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.features.columns import features_of
from sparkcf.ranking.features.matrix import SHARE_OFFSET, Features, design
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.reranking.two_stage import TwoStageRanker
from sparkcf.ranking.signals.signal import Explanation


class Credits(NamedTuple):
    by_pair: Floats  # (pairs, slots): what each item of a history adds to each slot's score
    is_personal: Bools  # (queries, slots): whether the history did more than the trend or the attributes


class _Sensitivity(NamedTuple):
    slopes: Floats  # (queries, columns, slots): of the logit, in each share
    by_share: Floats  # (queries, columns, slots): how far each share raises the logit
    by_trend: Floats  # (queries, slots): how far the item's popularity raises it


def reranker_credits(ranker: TwoStageRanker, scorer: Scorer, queries: Queries, candidates: Candidates) -> Credits:
    """Returns the reranker's slope in each signal, times what each item of the history adds to that signal."""
    signals = ranker.signals.all_signals(ranker.exposure, scorer)
    explanations = {name: signal.explain(queries, candidates) for name, signal in signals.items()}
    scores = {
        name: _scores(queries, explanation) if explanation else signals[name].score(queries, candidates)
        for name, explanation in explanations.items()
    }
    features, sources = features_of(scores, ranker.signals, scorer, queries, candidates)
    sensitivity = _sensitivity(ranker, features, candidates)

    credits = np.zeros((len(queries.rows), candidates.slots), np.float32)
    by_history = np.zeros(candidates.items.shape, np.float32)
    by_attributes = np.zeros(candidates.items.shape, np.float32)
    for name, explanation in explanations.items():
        columns = np.flatnonzero(np.array(sources.shares) == name)
        if not explanation:
            by_attributes += sensitivity.by_share[:, columns].sum(1)
            continue
        by_history += sensitivity.by_share[:, columns].sum(1)
        peaks = np.abs(scores[name] * candidates.filled[:, None]).max(2, keepdims=True)
        slopes_in_scores = sensitivity.slopes[:, columns] / np.maximum(peaks, np.float32(1e-9))
        credits += explanation.affinities * np.einsum("pv,pvs->ps", explanation.weights, slopes_in_scores[queries.rows])

    by_other_causes = np.maximum(np.maximum(by_attributes, sensitivity.by_trend), 0)
    return Credits(credits, ~ranker.signals.is_new[candidates.items] & (by_history > by_other_causes))


def _scores(queries: Queries, explanation: Explanation) -> Floats:
    """Returns the signal's scores, as (queries, views, slots), which its explanation adds up to."""
    pair_count = len(explanation.weights)
    pairs = np.arange(pair_count, dtype=np.int32)
    by_view = [
        sp.csr_matrix((weights, pairs, queries.pairs.indptr), (len(queries), pair_count)) @ explanation.affinities
        for weights in explanation.weights.T
    ]
    return np.stack(by_view, 1)


def _sensitivity(ranker: TwoStageRanker, features: Features, candidates: Candidates) -> _Sensitivity:
    signals = ranker.signals
    reranker = ranker.reranker
    shares = features.shares
    if reranker is None:
        by_trend = signals.trend_bonuses[candidates.items] * len(signals.weighting.views)
        return _Sensitivity(np.ones_like(shares), shares, by_trend)

    inputs = design(features)
    is_active = reranker.layer(inputs, features.context) > 0
    slopes = reranker.linear[:, None] + reranker.inputs.T @ (is_active * reranker.outputs[:, None])
    width = shares.shape[1]
    in_shares, in_logs, in_plain = np.split(slopes, [width, 2 * width], axis=1)

    logs_above_zero = inputs[:, width : 2 * width] - np.log(SHARE_OFFSET)
    by_share = in_shares * shares + in_logs * logs_above_zero
    popularity = slice(len(signals.log_popularity))  # the first of the plain columns
    by_trend = (in_plain[:, popularity] * features.plain[:, popularity]).sum(1)
    through_logs = in_logs * (shares > 0) / (np.maximum(shares, 0) + SHARE_OFFSET)
    return _Sensitivity(in_shares + through_logs, by_share, by_trend)
