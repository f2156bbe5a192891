"""`implicit-als`: Spark's ALS with implicitPrefs, on whether each user has seen each item."""

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.progress import Progress
from sparkcf.core.settings import setting
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.baselines.als import AlsSettings, item_factors
from sparkcf.models.baselines.factors import normal_equations, solve_each
from sparkcf.models.ladders import RANKS
from sparkcf.models.predictor import Fit, Predictor, extended, paired_dots
from sparkcf.models.statistics.fitting import Statistics
from sparkcf.models.validation import validate_lists

# The search starts in the middle of each.
_ALPHAS = (3.0, 10.0, 40.0)
_RIDGES = (0.02, 0.1, 0.5)

ImplicitAlsFindings = TypedDict("ImplicitAlsFindings", {"alpha": float, "lambda": float})


@dataclass(frozen=True)
class ImplicitAlsSettings(AlsSettings):
    rank: int = setting(32, "Factors.", low=1, high=500, search=RANKS)
    alpha: float | None = setting(None, "ALS's confidence in an event. Auto: searched on validation.", float, low=0)


@stored("implicit_als", "items gram alpha ridge")
@dataclass(frozen=True)
class ImplicitFactors(Predictor):
    items: Floats
    gram: Floats
    alpha: float
    ridge: float  # per event, as Spark scales it

    def states(self, users: Users) -> Floats:
        width = len(self.gram)
        states = np.empty((len(users), width), np.float32)
        for part in chunks(len(users), max(1, 4_000_000 // width**2)):
            pairs = users.interactions[part]
            grams, rights = normal_equations(pairs.pattern(), self.items)
            ridges = self.ridge * np.maximum(pairs.counts, 1)[:, None, None] * np.eye(width)
            states[part] = solve_each(self.gram + self.alpha * grams + ridges, (1 + self.alpha) * rights)
        return states

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        return np.tanh(paired_dots(users.state, rows, self.items, items))  # unlike clipping, it keeps the order

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        return np.tanh(users.state @ self.items[items].T)

    def with_items(self, items: Items) -> Predictor:
        return replace(self, items=extended(self.items, len(items)))

    def average_item(self) -> Predictor:
        return replace(self, items=np.zeros_like(self.items[:1]))

    def item_vectors(self) -> Floats:
        return self.items


def fit_implicit_als(dataset: Dataset, _: Statistics, settings: ImplicitAlsSettings, warm: None) -> Fit[None]:
    """Alpha is searched first, and then the ridge."""
    alphas = _ALPHAS if settings.alpha is None else (settings.alpha,)
    ridges = (settings.lambda_,) if settings.lambda_ else _RIDGES
    progress = Progress("ALS search", len(alphas) + len(ridges) - 1, dataset.task.metric)

    def tried(alpha: float, ridge: float) -> tuple[float | None, ImplicitFactors]:
        predictor = _fit_once(dataset, settings, alpha, ridge, everything=False)
        figure = validate_lists(dataset, [predictor])[0]
        progress.epoch(figure, alpha=alpha, ridge=ridge)
        return figure, predictor

    def better(*trials: tuple[float | None, ImplicitFactors]) -> tuple[float | None, ImplicitFactors]:
        return max(trials, key=lambda trial: trial[0] or 0)

    figure, best = tried(alphas[len(alphas) // 2], ridges[len(ridges) // 2])
    if figure is not None:
        figure, best = better((figure, best), *[tried(each, best.ridge) for each in alphas if each != best.alpha])
        figure, best = better((figure, best), *[tried(best.alpha, each) for each in ridges if each != best.ridge])
    final = _fit_once(dataset, settings, best.alpha, best.ridge, everything=True) if dataset.holds_out_much else best
    progress.finish()  # its steps are trials, and no epochs of the model
    return Fit(final, best, figure, findings=ImplicitAlsFindings({"alpha": best.alpha, "lambda": best.ridge}))


def _fit_once(dataset: Dataset, settings: AlsSettings, alpha: float, ridge: float, everything: bool) -> ImplicitFactors:
    items = item_factors(dataset, settings, everything, implicitPrefs=True, alpha=alpha, regParam=ridge)
    return ImplicitFactors(items, items.T @ items, alpha, ridge)
