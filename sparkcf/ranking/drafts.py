"""The model and its exposure as they would be without the held-out rows."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.holdout import Holdout
from sparkcf.core.progress import quietly
from sparkcf.core.setting_groups import Settings
from sparkcf.core.task import RATINGS
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.indexing import shard_totals
from sparkcf.models.fitting import Fitted, fit_model
from sparkcf.models.scorer import Scorer
from sparkcf.models.spectrum import Spectrum
from sparkcf.models.statistics import EventStatistics, rating_statistics

log = logging.getLogger(__name__)


class Draft(NamedTuple):
    scorer: Scorer
    spectrum: Spectrum
    counts: Floats  # per item, of the pairs that it has seen
    states: Shards[Floats] | None = None


def event_draft(dataset: Dataset, fitted: Fitted, statistics: EventStatistics) -> Draft:
    """A model of events is validated on that very holdout, so its draft exists already."""
    scorer = replace(fitted.scorer, predictor=fitted.fit.validated, item_counts=dataset.totals.training_counts)
    return Draft(scorer, statistics.spectrum, dataset.totals.training_counts)


def rating_draft(name: str, dataset: Dataset, settings: Settings[Any]) -> Draft | None:
    """Trained cold, since earlier weights have seen the held-out rows. None if they are all the ratings."""
    hashes = dataset.items.vocabulary.hashes
    with dataset.shards.map(_past, dataset.holdout, hashes).cached() as shards:
        totals = shards.aggregate(shard_totals, hashes)
        if not totals.training_counts.any():
            return None
        log.debug(f"Training a draft of {name} without the held-out rows, for the ranker to learn from")
        past = replace(dataset, shards=shards, totals=totals)
        statistics = rating_statistics(
            past, replace(settings.ranker, exposure_rounds=settings.ranker.exposure_rounds or 4)
        )
        with quietly():
            fitted = fit_model(name, past, statistics, settings.model.draft())
    return Draft(fitted.scorer, statistics.spectrum, totals.training_counts + totals.unrated_counts, fitted.fit.states)


def _past(shard: UserShard, holdout: Holdout, item_hashes: Ints) -> UserShard:
    users, history = shard.users, shard.users.history
    kept = ~holdout.rows(history, hash_ids(users.ids), item_hashes)
    return UserShard(
        shard.index, RATINGS.with_history(users, history.kept(kept)), shard.held_out[kept[~np.isnan(history.ratings)]]
    )
