"""The columns that the reranker reads for a user's list: each signal's scores, the item's trend, and the model."""

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.trends import EVER
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.features.ages import launch_columns, repeat_columns
from sparkcf.ranking.features.matrix import ColumnSources, Features
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.signals.repeats import REPEATS
from sparkcf.ranking.signals.signal_set import MODEL, TREND, Signals


def features_of(
    scores: dict[str, Floats], signals: Signals, scorer: Scorer, queries: Queries, candidates: Candidates
) -> tuple[Features, ColumnSources]:
    """Returns the features and what each column comes from. `scores` has each signal's, by name."""
    scores = dict(scores)
    plain = {TREND: _trend_columns(signals, scorer, queries, candidates)}
    if REPEATS in signals.personal and signals.trend.repeats is not None:
        plain[REPEATS] = np.stack(repeat_columns(signals.trend, queries.users.history, scorer.clock, candidates), 1)
    # The conditional RBM is among the signals already. Any other model is asked about the candidates here.
    if signals.uses_model and scorer.task is not EVENTS:
        plain[MODEL] = log_chances(scorer, queries.users, candidates, scorer.goal.good_from or 0)[:, None]
    elif signals.uses_model and MODEL not in scores:
        predictions = scorer.predictor.pairs(queries.users, *candidates.pairs())
        scores[MODEL] = predictions.reshape(len(queries), 1, -1)
    plain |= signals.shop_features.columns(queries.users.features, candidates)
    features = Features.of(list(scores.values()), list(plain.values()), queries.pairs.counts, candidates.filled)
    return features, ColumnSources(_name_per_column(scores), _name_per_column(plain))


def log_chances(scorer: Scorer, users: Users, candidates: Candidates, good_from: float) -> Floats:
    """Returns the log of the chance that each candidate's rating would be good, as (users, slots)."""
    chances = scorer.chance_above(users, *candidates.pairs(), good_from)
    return np.log(chances + 1e-3).reshape(candidates.items.shape)


def _trend_columns(signals: Signals, scorer: Scorer, queries: Queries, candidates: Candidates) -> Floats:
    """Returns the candidates' popularity, how it compares with that of the user's own items, their degrees and ages."""
    popularity = signals.log_popularity
    of_history = np.bincount(queries.rows, popularity[EVER, queries.pairs.items], len(queries))
    usual = (of_history / np.maximum(queries.pairs.counts, 1)).astype(np.float32)[:, None]
    of_candidates = popularity.take(candidates.items, 1)

    columns = list(of_candidates)
    columns.append(np.abs(of_candidates[EVER] - usual))
    columns.append(of_candidates[EVER] * usual)
    if signals.degrees is not None:
        columns.extend(signals.degrees.take(candidates.items, 1))
    if signals.trend.ages is not None:
        columns += launch_columns(signals.trend.ages, queries.users.history, scorer.clock, candidates)
    return np.stack(columns, 1)


def _name_per_column(blocks: dict[str, Floats]) -> list[str]:
    return [name for name, block in blocks.items() for _ in range(block.shape[1])]
