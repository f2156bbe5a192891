"""The model and its exposure as they would be without the held-out rows."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.holdout import Holdout
from sparkcf.core.metrics import NDCG
from sparkcf.core.progress import quietly
from sparkcf.core.setting_groups import Settings
from sparkcf.core.task import RATINGS
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.indexing import shard_totals
from sparkcf.dataset.timeline import FEWEST_USERS
from sparkcf.models.fitting import fit_model, scorer_of
from sparkcf.models.predictor import Fit
from sparkcf.models.scorer import Scorer
from sparkcf.models.spectrum import Spectrum
from sparkcf.models.statistics import Statistics, rating_statistics

log = logging.getLogger(__name__)


class HoldoutFit(NamedTuple):
    scorer: Scorer
    spectrum: Spectrum
    counts: Floats  # per item, of the pairs that it has seen
    states: Shards[Floats] | None = None


def holdout_fit(
    name: str, dataset: Dataset, settings: Settings[Any], fit: Fit[Any], statistics: Statistics
) -> HoldoutFit | None:
    """None if there are too few rows for one."""
    if dataset.task.metric is not NDCG:
        return _fitted_again(name, dataset, settings) if dataset.holdout.users >= FEWEST_USERS else None
    # A model that is judged by its lists was validated on that very holdout.
    counts = dataset.totals.training_counts
    scorer = replace(scorer_of(dataset, fit, statistics), predictor=fit.validated, item_counts=counts)
    return HoldoutFit(scorer, statistics.spectrum, counts)


def _fitted_again(name: str, dataset: Dataset, settings: Settings[Any]) -> HoldoutFit | None:
    """Trained cold, since earlier weights have seen the held-out rows. None if they are all the ratings."""
    hashes = dataset.items.vocabulary.hashes
    with dataset.shards.map(_past, dataset.holdout, hashes).cached() as shards:
        totals = shards.aggregate(shard_totals, hashes)
        if not totals.training_counts.any():
            return None
        log.debug(f"Training {name} again without the held-out rows, for the ranker to learn from")
        past = replace(dataset, shards=shards, totals=totals)
        statistics = rating_statistics(
            past, replace(settings.ranker, exposure_rounds=settings.ranker.exposure_rounds or 4)
        )
        with quietly():
            fit = fit_model(name, past, statistics, settings.model.cheaper())
    counts = totals.training_counts + totals.unrated_counts
    return HoldoutFit(scorer_of(past, fit, statistics), statistics.spectrum, counts, fit.states)


def _past(shard: UserShard, holdout: Holdout, item_hashes: Ints) -> UserShard:
    users, history = shard.users, shard.users.history
    kept = ~holdout.rows(history, hash_ids(users.ids), item_hashes)
    return UserShard(
        shard.index, RATINGS.with_history(users, history.kept(kept)), shard.held_out[kept[~np.isnan(history.ratings)]]
    )
