"""Fitting the model that is served, and the same model as it was before the holdout, which the reranker learns from.

On events one fit gives both, since it is validated on the held-out rows before it takes them in. On ratings the model
stops early by a validation slice of its own, so the model before the holdout is a fit apart. In a cold training it
comes first, and the served model continues from it.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparkcf.backends.resume import remembered_phase
from sparkcf.core.arrays import Ints
from sparkcf.core.holdout import Holdout
from sparkcf.core.progress import quietly
from sparkcf.core.setting_groups import ModelSettings, RankerSettings, Settings
from sparkcf.core.task import EVENTS, RATINGS
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.indexing import shard_totals
from sparkcf.dataset.timeline import FEWEST_USERS
from sparkcf.models.fitting import fit_model, scorer_of
from sparkcf.models.lineage import WarmStart
from sparkcf.models.predictor import Fit
from sparkcf.models.statistics.fitting import Statistics, fit_statistics, rating_statistics
from sparkcf.models.statistics.kind_weights import learn_kind_weights
from sparkcf.ranking.training.holdout_model import ModelBeforeHoldout

log = logging.getLogger(__name__)


class Models(NamedTuple):
    dataset: Dataset  # with the weights that were learnt for the kinds of event
    statistics: Statistics
    fit: Fit[WarmStart]  # of the model that is served
    before_holdout: Callable[[], ModelBeforeHoldout | None]  # gives None if too few rows are held out


class _FitOnPast(NamedTuple):
    fit: Fit[WarmStart]
    statistics: Statistics
    model: ModelBeforeHoldout


def fit_models(
    name: str,
    dataset: Dataset,
    settings: Settings[Any],
    warm: WarmStart | None,
    statistics: Statistics | None,
    for_ranker: bool,
) -> Models:
    """Returns both models. `statistics` saves fitting those again, where several models are tried on one dataset."""
    if dataset.task is EVENTS:
        dataset, statistics, fit = _fit_on_all_rows(name, dataset, settings, warm, statistics)
        return Models(dataset, statistics, fit, partial(_as_validated, dataset, fit, statistics))

    if for_ranker and not warm:
        past = remembered_phase("holdout", partial(_fit_on_past, name, dataset, settings.ranker, settings.model))
        if past:
            return _continued_from(past, name, dataset, settings)
    dataset, statistics, fit = _fit_on_all_rows(name, dataset, settings, warm, statistics)
    return Models(dataset, statistics, fit, partial(_fit_cheaply_on_past, name, dataset, settings))


def _fit_on_all_rows(
    name: str, dataset: Dataset, settings: Settings[Any], warm: WarmStart | None, statistics: Statistics | None
) -> tuple[Dataset, Statistics, Fit[WarmStart]]:
    """Fits the statistics, the weights of the kinds of event, and the model."""
    if not statistics:
        directions = warm.directions if warm else None
        statistics = remembered_phase("statistics", partial(fit_statistics, dataset, settings.ranker, directions))
    dataset = _with_kind_weights(dataset, statistics)
    fit = remembered_phase("model", partial(fit_model, name, dataset, statistics, settings.model, warm))
    if warm and not fit.resumed:
        reason = fit.cold_because or "the served version's weights do not fit these settings"
        log.warning(f"{reason}, so this run started cold.")
    return dataset, statistics, fit


def _with_kind_weights(dataset: Dataset, statistics: Statistics) -> Dataset:
    return replace(dataset, goal=learn_kind_weights(dataset, statistics.spectrum))


def _as_validated(dataset: Dataset, fit: Fit[WarmStart], statistics: Statistics) -> ModelBeforeHoldout:
    """Returns a model of events as it was before it took in the held-out rows."""
    counts = dataset.totals.training_counts
    scorer = replace(scorer_of(dataset, fit, statistics), predictor=fit.validated, item_counts=counts)
    return ModelBeforeHoldout(scorer, statistics.spectrum, counts)


def _continued_from(past: _FitOnPast, name: str, dataset: Dataset, settings: Settings[Any]) -> Models:
    """Returns a model of ratings that has taken in the held-out rows, as a warm start would."""

    def take_in() -> tuple[Fit[WarmStart], Statistics]:
        start = replace(past.fit.warm, lineage=None) if past.fit.warm else None
        statistics = rating_statistics(dataset, settings.ranker, start.directions if start else None)
        with quietly():
            fit = fit_model(name, dataset, statistics, settings.model, start)
        history = past.fit.history if fit.resumed else fit.history  # a model with no warm start was fitted afresh
        return replace(fit, history=history, resumed=False), statistics

    if past.model.lacks_little(dataset):
        fit, statistics = past.fit, past.statistics
    else:
        fit, statistics = remembered_phase("model", take_in)
    return Models(_with_kind_weights(dataset, statistics), statistics, fit, lambda: past.model)


def _fit_cheaply_on_past(name: str, dataset: Dataset, settings: Settings[Any]) -> ModelBeforeHoldout | None:
    """Returns the model before the holdout for a warm night. It starts cold, since warm weights saw those rows."""
    log.debug(f"Training {name} again without the held-out rows, for the ranker to learn from")
    with quietly():
        past = remembered_phase(
            "holdout", partial(_fit_on_past, name, dataset, settings.ranker, settings.model.cheaper())
        )
    return past.model if past else None


def _fit_on_past(name: str, dataset: Dataset, ranker: RankerSettings, settings: ModelSettings) -> _FitOnPast | None:
    """Fits ratings without the held-out rows. Returns None if those have too few users, or are all the ratings."""
    if dataset.holdout.users < FEWEST_USERS:
        return None
    item_hashes = dataset.items.vocabulary.hashes
    with dataset.shards.map(_without_holdout, dataset.holdout, item_hashes).cached() as shards:
        totals = shards.aggregate(shard_totals, item_hashes)
        if not totals.training_counts.any():
            return None
        past = replace(dataset, shards=shards, totals=totals)
        statistics = rating_statistics(past, ranker)
        fit = fit_model(name, past, statistics, settings)
    counts = totals.training_counts + totals.unrated_counts
    model = ModelBeforeHoldout(scorer_of(past, fit, statistics), statistics.spectrum, counts, fit.states)
    return _FitOnPast(fit, statistics, model)


def _without_holdout(shard: UserShard, holdout: Holdout, item_hashes: Ints) -> UserShard:
    history = shard.users.history
    is_past = ~holdout.rows(history, hash_ids(shard.users.ids), item_hashes)
    users = RATINGS.with_history(shard.users, history.kept(is_past))
    is_rating = ~np.isnan(history.ratings)
    return UserShard(shard.index, users, shard.held_out[is_past[is_rating]])
