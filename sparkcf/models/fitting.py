"""Fitting any model, and making a scorer of it."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.task import EVENTS
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.lineage import Directions, Lineage, WarmStart
from sparkcf.models.long_tail import LongTail
from sparkcf.models.predictor import Fit
from sparkcf.models.registry import FitFunction, entry, fit_function
from sparkcf.models.scorer import MEAN_PRIOR, EventScorer, Scorer, is_described
from sparkcf.models.statistics.fitting import Statistics
from sparkcf.models.validation import validate

log = logging.getLogger(__name__)


def continuable(warm: WarmStart | None, dataset: Dataset, settings: ModelSettings) -> WarmStart | None:
    """Returns the warm start, or None and a warning if the data or the settings have changed too much for it."""
    if warm is None or warm.lineage is None:
        return warm
    reason = warm.lineage.reason_to_start_cold(Lineage.of(dataset, settings), type(settings))
    if reason:
        log.warning(f"{reason}, so this run starts cold.")
        return None
    return warm


def fit_model(
    name: str, dataset: Dataset, statistics: Statistics, settings: ModelSettings, warm: WarmStart | None = None
) -> Fit[WarmStart]:
    """Trains the named model. The fit's `warm` holds all that the next training needs to go on from it."""
    train = _trainer(name, dataset)
    fit = train(dataset, statistics, settings, warm.weights if warm else None)
    if fit.warm is None:
        return fit

    lineage = Lineage.of(dataset, settings)
    if warm and warm.lineage and fit.resumed:
        lineage = replace(lineage, drift=warm.lineage.drift_to(lineage))
    head_items = Vocabulary(dataset.items.ids[: dataset.head])
    directions = Directions(head_items, statistics.spectrum.vectors.astype(np.float16))
    return replace(fit, warm=WarmStart(fit.warm, lineage, directions))


def _trainer(name: str, dataset: Dataset) -> FitFunction:
    model = entry(name)
    if model.fit_ordered_events and dataset.task is EVENTS and dataset.clock.ordered:
        return model.fit_ordered_events
    train = fit_function(name, dataset.task)
    if model.needs_evidence and dataset.has_tail:
        return partial(_fit_on_head, train)
    return train


def _fit_on_head(
    train: FitFunction, dataset: Dataset, statistics: Statistics, settings: ModelSettings, warm: Any
) -> Fit[Any]:
    """Trains on the items that have enough evidence, and makes the predictors answer for the others too."""
    with dataset.without_tail() as head:
        fit = train(head, statistics.of_head(head), settings, warm)
    tail = dataset.items[dataset.head :]
    biases = statistics.tail_biases(dataset.head)
    final = LongTail(fit.predictor, dataset.head, tail.labels, tail.kernel, biases, dataset.scale)
    validated = replace(final, model=fit.validated)
    validation = fit.validation
    if biases is not None and validation is not None:  # it must be of the rows that the baseline was judged on
        validation = validate(dataset.with_states(fit.states), validated)
    return replace(fit, predictor=final, validated=validated, validation=validation)


def scorer_of(dataset: Dataset, fit: Fit[Any], statistics: Statistics) -> Scorer:
    """Returns the fit's predictor with all else that scoring needs to know of the data."""
    totals = dataset.totals
    scorer_class = EventScorer if dataset.task is EVENTS else Scorer
    return scorer_class(
        task_name=dataset.task.name,
        predictor=fit.predictor,
        scale=dataset.scale,
        noise=statistics.noise(fit.validation, dataset.scale),
        catalogue=dataset.items.vocabulary,
        item_counts=totals.counts,
        item_means=(totals.sums + MEAN_PRIOR * dataset.scale.mean) / (totals.counts + MEAN_PRIOR),
        item_described=is_described(dataset.items),
        user_encoding=dataset.user_encoding,
        item_encoding=dataset.item_encoding,
        user_kernel_width=dataset.user_kernel_width,
        item_kernel_width=dataset.items.kernel.shape[1],
        tag_encoding=dataset.tag_encoding,
        clock=dataset.clock,
        goal=dataset.goal,
        item_seen=totals.seen_counts > 0 if totals.unrated_counts.any() else None,
    )
