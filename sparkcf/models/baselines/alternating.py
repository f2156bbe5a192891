"""`lcmf`, `lcmc` and `sparse-mf`: the RBM paper's equations 15, 16 and 5, by alternating least squares.

The driver holds every item's normal equations.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Sparse
from sparkcf.core.metrics import RMSE, squared_error
from sparkcf.core.progress import Progress
from sparkcf.core.scale import Scale
from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.settings import Ladder, setting
from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.features.encoding import CHOICE, SWITCH, Encoding, has_labels
from sparkcf.models.baselines.factors import FactorPredictor, LabelFit, normal_equations, solve_each
from sparkcf.models.ladders import RANKS, STRENGTHS
from sparkcf.models.predictor import Fit, with_zero_row
from sparkcf.models.spectral.settings import STRENGTH
from sparkcf.models.statistics.biases import BIAS_RIDGE
from sparkcf.models.statistics.fitting import RatingStatistics, noise_singular_value
from sparkcf.models.validation import judged_ratings

_LASSO_SWEEPS = 20
# Epochs over which the L1 norm comes in: at full weight it would hold the small random start at 0.
_LASSO_RAMP = 6


@dataclass(frozen=True)
class FactorSettings(ModelSettings):
    epochs: int = setting(16, "Alternating passes.", low=1, high=100_000)
    rank: int = setting(10, "Factors.", low=1, high=500, search=RANKS)
    lambda_: float | None = setting(None, "The ridge, for ratings in units of their noise.", float, low=1e-9)
    strength: float = setting(0.55, STRENGTH, low=1e-6, search=STRENGTHS)


@dataclass(frozen=True)
class LcmfSettings(FactorSettings):
    strength: float = setting(0.4, STRENGTH, low=1e-6, search=STRENGTHS)
    delta: float = setting(
        4.0, "The weight of the labels against the ratings.", low=0, search=Ladder(7, (0.0, 1.0, 4.0, 16.0))
    )


@dataclass(frozen=True)
class LcmcSettings(LcmfSettings):
    rank: int = setting(
        40, "The most factors. The nuclear norm decides how many are used.", low=1, high=500, search=RANKS
    )
    strength: float = setting(0.6, STRENGTH, low=1e-6, search=STRENGTHS)


@dataclass(frozen=True)
class SparseSettings(FactorSettings):
    lasso: float = setting(0.15, "The weight of the item factors' L1 norm, over lambda.", low=0)


FactorFindings = TypedDict("FactorFindings", {"lambda": float, "zero_item_factors": float})


class _Sums(NamedTuple):
    items: tuple[Floats, Floats]  # each item's normal equations
    labels: tuple[Floats, Floats] | None
    validation: Floats


def fit_alternating(dataset: Dataset, statistics: RatingStatistics, settings: FactorSettings, _: None) -> Fit[None]:
    strength = settings.lambda_ or settings.strength * noise_singular_value(dataset)
    delta = getattr(settings, "delta", 0.0)
    labels = dataset.items.labels
    factors = np.random.default_rng(settings.seed).normal(0, 0.1, (len(dataset.items), settings.rank))
    items = np.column_stack(
        [factors * (dataset.totals.counts > 0)[:, None], statistics.biases.by_item / statistics.biases.noise]
    )
    model = FactorPredictor(
        statistics.biases.mean,
        statistics.biases.noise,
        items.astype(np.float32),
        np.r_[np.full(settings.rank, strength), BIAS_RIDGE],
        user_labels=_label_fit(dataset.user_encoding, dataset.shards.aggregate(_label_sums), settings.rank, delta),
        item_labels=_label_fit(dataset.item_encoding, _sums(labels), settings.rank, delta),
    )
    finishing = settings.epochs // 6 if dataset.holds_out_much else 0
    progress = Progress("factorisation", settings.epochs, dataset.task.metric)
    validated = model
    error = None
    for epoch in range(settings.epochs):
        everything = epoch >= settings.epochs - finishing
        sums = dataset.shards.aggregate(_round, model, everything, dataset.totals.training_counts > 0, dataset.scale)
        if not everything:
            validated = model
            error = RMSE.value(sums.validation)
        model = _with_new_items(model, sums, labels, settings, strength, epoch)
        progress.epoch(None if everything else error)
    zeros = float(np.mean(model.items[dataset.totals.counts > 0, :-1] == 0))
    return Fit(
        model, validated, error, progress.finish(), FactorFindings({"lambda": strength, "zero_item_factors": zeros})
    )


def driver_bytes(dataset: Dataset, settings: FactorSettings) -> float:
    return 40.0 * dataset.head * (settings.rank + 1) ** 2


def lasso(grams: Floats, rights: Floats, start: Floats, weights: Floats) -> Floats:
    """Minimises x'Gx/2 - b'x + sum(weights * |x|) for each row, by coordinate descent."""
    solution = start.copy()
    for column in list(range(solution.shape[1])) * _LASSO_SWEEPS:
        curvature = grams[:, column, column]
        pull = rights[:, column] - np.einsum("ij,ij->i", grams[:, column], solution) + curvature * solution[:, column]
        solution[:, column] = np.sign(pull) * np.maximum(np.abs(pull) - weights[column], 0) / curvature
    return solution


def _with_new_items(
    model: FactorPredictor, sums: _Sums, labels: Sparse, settings: FactorSettings, strength: float, epoch: int
) -> FactorPredictor:
    grams, rights = sums.items
    if isinstance(settings, SparseSettings):
        # The L1 norm takes the ridge's place; a trace of ridge keeps unrated items defined.
        ridge = np.r_[np.full(settings.rank, 0.25 * strength), BIAS_RIDGE]
        weights = np.r_[np.ones(settings.rank), 0]
        weights *= settings.lasso * strength * min(epoch / _LASSO_RAMP, 1)
        items = lasso(grams + np.diag(ridge), rights, model.items, weights)
        return replace(model, items=items)
    if model.item_labels:
        grams, rights = map(np.add, (grams, rights), model.item_labels.terms(labels))
    items = solve_each(grams + np.diag(model.ridge), rights)
    user_labels = None
    if model.user_labels and sums.labels:
        user_labels = _refitted(model.user_labels, sums.labels, strength)
    item_labels = None
    if model.item_labels:
        item_labels = _refitted(model.item_labels, _moments(model.item_labels, labels, items), strength)
    return replace(model, items=items, user_labels=user_labels, item_labels=item_labels)


def _round(shard: UserShard, model: FactorPredictor, everything: bool, trained: Bools, scale: Scale) -> _Sums:
    users = shard.visible(everything)
    states = model.states(users)
    targets = users.ratings.copy()
    targets.data = (targets.data - model.mean) / model.unit - np.repeat(states[:, -1], users.counts)
    rows, items, ratings = judged_ratings(shard, trained)
    return _Sums(
        normal_equations(targets.T.tocsr(), np.column_stack([states[:, :-1], np.ones(len(states), np.float32)])),
        _moments(model.user_labels, users.labels, states) if model.user_labels else None,
        squared_error(model.pairs(replace(users, states=states), rows, items), ratings, scale),
    )


def _moments(fit: LabelFit, labels: Sparse, rows: Floats) -> tuple[Floats, Floats]:
    factors = rows[:, :-1] * has_labels(labels)[:, None]
    return factors.T @ factors, factors.T @ fit.centred(labels)


def _refitted(fit: LabelFit, moments: tuple[Floats, Floats], strength: float) -> LabelFit:
    gram, right = moments
    return replace(
        fit, loadings=with_zero_row(np.linalg.solve(gram + strength / fit.weight * np.eye(len(gram)), right))
    )


def _label_fit(encoding: Encoding, sums: tuple[Floats, int], rank: int, delta: float) -> LabelFit | None:
    columns = np.flatnonzero(np.isin(encoding.sorts, (CHOICE, SWITCH)))
    if not (delta and len(columns)):
        return None
    return LabelFit(columns, sums[0][columns] / max(sums[1], 1), np.zeros((rank + 1, len(columns))), delta)


def _sums(labels: Sparse) -> tuple[Floats, int]:
    return np.asarray(labels.sum(0)).ravel(), int(has_labels(labels).sum())


def _label_sums(shard: UserShard) -> tuple[Floats, int]:
    return _sums(shard.users.labels)
