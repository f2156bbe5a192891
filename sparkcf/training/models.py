"""The model and its exposure as they would be without the held-out rows."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparkcf.core.arrays import Ints
from sparkcf.core.holdout import Holdout
from sparkcf.core.metrics import NDCG
from sparkcf.core.progress import quietly
from sparkcf.core.setting_groups import ModelSettings, RankerSettings, Settings
from sparkcf.core.task import RATINGS
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.indexing import shard_totals
from sparkcf.dataset.timeline import FEWEST_USERS
from sparkcf.models.fitting import fit_model, scorer_of
from sparkcf.models.lineage import WarmStart
from sparkcf.models.predictor import Fit
from sparkcf.models.statistics.fitting import Statistics, rating_statistics
from sparkcf.ranking.training.holdout_model import HoldoutFit, is_negligible

log = logging.getLogger(__name__)


class Fits(NamedTuple):
    fit: Fit[WarmStart]
    statistics: Statistics
    past: HoldoutFit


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


def fit_past_first(name: str, dataset: Dataset, settings: Settings[Any]) -> Fits | None:
    """For many ratings, where a second fit is dear: the model is the holdout's, and then takes in the held-out rows."""
    if not (fits := _fit_on_past(name, dataset, settings.ranker, settings.model)):
        return None
    fit, statistics, holdout = fits
    if is_negligible(dataset, holdout.counts):
        return fits
    start = fit.warm and replace(fit.warm, lineage=None)
    statistics = rating_statistics(dataset, settings.ranker, start.directions if start else None)
    with quietly():
        continued = fit_model(name, dataset, statistics, settings.model, start)
    return Fits(replace(continued, history=fit.history, resumed=False), statistics, holdout)


def _fitted_again(name: str, dataset: Dataset, settings: Settings[Any]) -> HoldoutFit | None:
    """Trained cold, since earlier weights have seen the held-out rows."""
    log.debug(f"Training {name} again without the held-out rows, for the ranker to learn from")
    ranker = replace(settings.ranker, exposure_rounds=settings.ranker.exposure_rounds or 4)
    with quietly():
        fits = _fit_on_past(name, dataset, ranker, settings.model.cheaper())
    return fits.past if fits else None


def _fit_on_past(name: str, dataset: Dataset, ranker: RankerSettings, model: ModelSettings) -> Fits | None:
    """None if the held-out rows are all the ratings."""
    hashes = dataset.items.vocabulary.hashes
    with dataset.shards.map(_past, dataset.holdout, hashes).cached() as shards:
        totals = shards.aggregate(shard_totals, hashes)
        if not totals.training_counts.any():
            return None
        statistics = rating_statistics(past := replace(dataset, shards=shards, totals=totals), ranker)
        fit = fit_model(name, past, statistics, model)
    counts = totals.training_counts + totals.unrated_counts
    return Fits(fit, statistics, HoldoutFit(scorer_of(past, fit, statistics), statistics.spectrum, counts, fit.states))


def _past(shard: UserShard, holdout: Holdout, item_hashes: Ints) -> UserShard:
    users, history = shard.users, shard.users.history
    kept = ~holdout.rows(history, hash_ids(users.ids), item_hashes)
    return UserShard(
        shard.index, RATINGS.with_history(users, history.kept(kept)), shard.held_out[kept[~np.isnan(history.ratings)]]
    )
