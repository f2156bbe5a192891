"""From a dataset to a scorer, for any model."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from sparkcf.core.setting_groups import ModelSettings
from sparkcf.data.dataset import Dataset
from sparkcf.models.lineage import Lineage, WarmStart
from sparkcf.models.predictor import Fit
from sparkcf.models.registry import entry
from sparkcf.models.scorer import MEAN_PRIOR, Scorer, is_described
from sparkcf.models.statistics import Statistics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    scorer: Scorer
    fit: Fit[Any]
    warm: WarmStart | None


def fit_model(
    name: str, dataset: Dataset, statistics: Statistics, settings: ModelSettings, warm: WarmStart | None = None
) -> Fitted:
    old, new = warm.lineage if warm else None, Lineage.of(dataset, settings)
    if old and (reason := old.reason_to_start_cold(new, type(settings))):
        log.warning(f"{reason}, so this run starts cold.")
        warm = None
    fit = entry(name).fit(dataset, statistics, settings, warm.weights if warm else None)
    if warm and not fit.resumed:
        reason = fit.cold_because or "the served version's weights do not fit these settings"
        log.warning(f"{reason}, so this run started cold.")
    if old and fit.resumed:
        new = replace(new, drift=old.drift_to(new))
    return Fitted(_scorer(dataset, fit, statistics), fit, None if fit.warm is None else WarmStart(fit.warm, new))


def _scorer(dataset: Dataset, fit: Fit[Any], statistics: Statistics) -> Scorer:
    counts, sums = dataset.totals.counts, dataset.totals.sums
    return Scorer(
        dataset.task.name,
        fit.predictor,
        dataset.scale,
        max(fit.validation or statistics.biases.noise, 0.1 * dataset.scale.deviation),
        dataset.items.vocabulary,
        counts,
        (sums + MEAN_PRIOR * dataset.scale.mean) / (counts + MEAN_PRIOR),
        is_described(dataset.items),
        dataset.user_encoding,
        dataset.item_encoding,
        dataset.user_kernel_width,
        dataset.items.kernel.shape[1],
    )
