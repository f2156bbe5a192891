"""From a dataset to a recommender: the model, and then its ranker."""

from dataclasses import dataclass
from typing import Any

from sparkcf.core.setting_groups import Settings
from sparkcf.data.dataset import Dataset
from sparkcf.models.fitting import fit_model
from sparkcf.models.lineage import WarmStart
from sparkcf.models.memory import require_memory
from sparkcf.models.predictor import Fit
from sparkcf.models.statistics import Statistics, fit_statistics
from sparkcf.ranking.exposure import fit_exposure
from sparkcf.ranking.recommender import Recommender


@dataclass(frozen=True)
class Trained:
    recommender: Recommender
    fit: Fit[Any]
    baseline: float | None  # the task's baseline on the validation rows
    warm: WarmStart | None


def fit_recommender(
    name: str,
    dataset: Dataset,
    settings: Settings[Any],
    warm: WarmStart | None = None,
    statistics: Statistics | None = None,
) -> Trained:
    dataset.scale.good_from(settings.lists.good_rating)  # refused now, not after the training
    require_memory(name, dataset, settings)
    statistics = statistics or fit_statistics(dataset, settings.ranker)
    fitted = fit_model(name, dataset, statistics, settings.model, warm)
    recommender = Recommender(fitted.scorer, fit_exposure(dataset, statistics.spectrum))
    return Trained(recommender, fitted.fit, statistics.biases.validation, fitted.warm)
