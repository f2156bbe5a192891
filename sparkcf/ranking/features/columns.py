"""What the reranker reads of each candidate."""

from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users
from sparkcf.models.rbm.conditional.machine import ConditionalRbm
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.trends import EVER
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.rankers.exposure import ExposureRanker
from sparkcf.ranking.signals.next_item import NextItem
from sparkcf.ranking.signals.signal import Signal
from sparkcf.ranking.signals.signal_set import Signals
from sparkcf.ranking.signals.svd import LowRank

EXPOSURE, TREND, MODEL = "exposure", "trend", "model"


class Features(NamedTuple):
    """Shares and ratios, never raw counts, so that they mean the same while learning and while serving."""

    shares: Floats  # (users, columns, slots): each score over the user's largest
    plain: Floats  # (users, columns, slots)
    context: Floats  # (users, columns + 1): the log of that largest score, and of the history's length
    filled: Bools  # (users, slots)

    @classmethod
    def of(cls, scores: list[Floats], plain: list[Floats], lengths: Ints, filled: Bools) -> "Features":
        shares = np.concatenate(scores, 1, dtype=np.float32)
        shares *= filled[:, None].astype(np.float32)
        peaks = np.maximum(np.abs(shares).max(2), np.float32(1e-9))
        shares /= peaks[:, :, None]
        context = np.column_stack([np.log(peaks + np.float32(1e-3)), np.log1p(lengths, dtype=np.float32)])
        return cls(shares, np.concatenate(plain, 1, dtype=np.float32), context, filled)

    def take(self, rows: slice | Ints) -> "Features":
        return Features(*(each[rows] for each in self))


class Owners(NamedTuple):
    """The signal behind each column."""

    shares: list[str]
    plain: list[str]


def personal_signals(signals: Signals, exposure: ExposureRanker, scorer: Scorer) -> dict[str, Signal]:
    personal = {EXPOSURE: LowRank(exposure.projection, exposure.item_factors), **signals.personal}
    if signals.uses_model and isinstance(scorer.predictor, ConditionalRbm):
        personal[MODEL] = NextItem(scorer.predictor, signals.follows_time)
    return personal


def features_of(
    scores: dict[str, Floats], signals: Signals, scorer: Scorer, users: Users, queries: Queries, candidates: Candidates
) -> tuple[Features, Owners]:
    """`scores` are the personal signals', by name."""
    plain = {TREND: _trend_features(signals, queries, candidates)}
    if signals.uses_model and scorer.task is not EVENTS:
        plain[MODEL] = log_chances(scorer, users, candidates, scorer.goal.good_from or 0)[:, None]
    elif signals.uses_model and MODEL not in scores:
        scores = {**scores, MODEL: scorer.predictor.pairs(users, *_pairs(candidates)).reshape(len(users), 1, -1)}
    features = Features.of(list(scores.values()), list(plain.values()), queries.pairs.counts, candidates.filled)
    owners = ([name for name, each in group.items() for _ in range(each.shape[1])] for group in (scores, plain))
    return features, Owners(*owners)


def log_chances(scorer: Scorer, users: Users, candidates: Candidates, good_from: float) -> Floats:
    """(users, slots): that the rating would be good."""
    return np.log(scorer.chance_above(users, *_pairs(candidates), good_from) + 1e-3).reshape(candidates.items.shape)


def _pairs(candidates: Candidates) -> tuple[Ints, Ints]:
    return np.repeat(np.arange(len(candidates.items)), candidates.items.shape[1]), candidates.items.ravel()


def _trend_features(signals: Signals, queries: Queries, candidates: Candidates) -> Floats:
    """The items' shares, how those compare with the popularity of what the user usually picks, and their degrees."""
    shares, counts = signals.item_features, np.maximum(queries.pairs.counts, 1)
    means = np.bincount(queries.rows, shares[EVER, queries.pairs.items], len(counts)) / counts
    listed, usual = shares.take(candidates.items, 1), means.astype(np.float32)[:, None]
    degrees = listed[:0] if signals.degrees is None else signals.degrees.take(candidates.items, 1)
    return np.stack([*listed, np.abs(listed[EVER] - usual), listed[EVER] * usual, *degrees], 1)
