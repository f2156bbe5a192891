"""Fitting any model, and making a scorer of it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.task import EVENTS, RATINGS
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.lineage import Directions, Lineage, WarmStart
from sparkcf.models.long_tail import LongTail
from sparkcf.models.predictor import Fit
from sparkcf.models.registry import entry, fit_function
from sparkcf.models.scorer import MEAN_PRIOR, EventScorer, Scorer, is_described
from sparkcf.models.statistics.fitting import Statistics
from sparkcf.models.validation import validate

log = logging.getLogger(__name__)


def continuable(warm: WarmStart | None, dataset: Dataset, settings: ModelSettings) -> WarmStart | None:
    if (
        warm
        and warm.lineage
        and (reason := warm.lineage.reason_to_start_cold(Lineage.of(dataset, settings), type(settings)))
    ):
        log.warning(f"{reason}, so this run starts cold.")
        return None
    return warm


def fit_model(
    name: str, dataset: Dataset, statistics: Statistics, settings: ModelSettings, warm: WarmStart | None = None
) -> Fit[WarmStart]:
    old, new = warm.lineage if warm else None, Lineage.of(dataset, settings)
    fit_on: Callable[..., Fit[Any]] = fit_function(name, dataset.task)
    if (in_order := entry(name).in_order) and dataset.task is EVENTS and dataset.clock.ordered:
        fit_on = in_order
    elif dataset.has_tail and entry(name).needs_evidence:
        fit_on = partial(_fit_on_head, name)
    fit = fit_on(dataset, statistics, settings, warm.weights if warm else None)
    if warm and not fit.resumed:
        reason = fit.cold_because or "the served version's weights do not fit these settings"
        log.warning(f"{reason}, so this run started cold.")
    if old and fit.resumed:
        new = replace(new, drift=old.drift_to(new))
    directions = Directions(
        Vocabulary(dataset.items.ids[: dataset.head]), statistics.spectrum.vectors.astype(np.float16)
    )
    return replace(fit, warm=None if fit.warm is None else WarmStart(fit.warm, new, directions))


def _fit_on_head(name: str, dataset: Dataset, statistics: Statistics, settings: ModelSettings, warm: Any) -> Fit[Any]:
    tail, biases = dataset.items[dataset.head :], statistics.tail_biases(dataset.head)
    with dataset.without_tail() as head:
        fit = fit_function(name, dataset.task)(head, statistics.of_head(head), settings, warm)
    final, validated = (
        LongTail(each, dataset.head, tail.labels, tail.kernel, biases, dataset.scale)
        for each in (fit.predictor, fit.validated)
    )
    if biases is not None and fit.validation is not None:  # on the rows that the baseline was judged on
        fit = replace(fit, validation=validate(dataset.with_states(fit.states), validated))
    return replace(fit, predictor=final, validated=validated)


def scorer_of(dataset: Dataset, fit: Fit[Any], statistics: Statistics) -> Scorer:
    counts, sums = dataset.totals.counts, dataset.totals.sums
    return {RATINGS: Scorer, EVENTS: EventScorer}[dataset.task](
        dataset.task.name,
        fit.predictor,
        dataset.scale,
        statistics.noise(fit.validation, dataset.scale),
        dataset.items.vocabulary,
        counts,
        (sums + MEAN_PRIOR * dataset.scale.mean) / (counts + MEAN_PRIOR),
        is_described(dataset.items),
        dataset.user_encoding,
        dataset.item_encoding,
        dataset.user_kernel_width,
        dataset.items.kernel.shape[1],
        dataset.tag_encoding,
        dataset.clock,
        dataset.goal,
        dataset.totals.seen_counts > 0 if dataset.totals.unrated_counts.any() else None,
    )
