"""`blend`: the spectral model and an RBM, weighted on validation ratings."""

from dataclasses import dataclass, fields, replace
from typing import Any, TypedDict

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.metrics import RMSE
from sparkcf.core.settings import setting
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users, UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.predictor import Fit, Predictor
from sparkcf.models.rbm import sides
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.training import RbmWarmStart
from sparkcf.models.spectral import fitting
from sparkcf.models.spectral.factored.solver import SpectralWarmStart
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.statistics.fitting import RatingStatistics
from sparkcf.models.table_sizes import TableSizes
from sparkcf.models.validation import predict_held_out

_USUAL_WEIGHT = 0.65  # of the spectral model
_PRIOR_RATINGS = 2000  # the usual weight counts as much as this many validation ratings


@dataclass(frozen=True)
class BlendSettings(SpectralSettings, RbmSettings):
    side: Any = setting(None, "The RBM's side. Auto: item, if the driver can hold it.", str, choices=("user", "item"))
    weight: float | None = setting(
        None, "The spectral model's share. Auto: from validation.", float, low=0, high=1, moves_weights=False
    )


class BlendFindings(TypedDict):
    weight: float
    spectral: dict[str, object]
    rbm: dict[str, object]


@stored("blend.warm_start", "spectral rbm")
@dataclass(frozen=True)
class BlendWarmStart:
    spectral: SpectralWarmStart | None
    rbm: RbmWarmStart | None


@stored("blend", "first second weight first_width second_width")
@dataclass(frozen=True)
class Blend(Predictor):
    """A user's state is the two models' states, side by side."""

    first: Predictor
    second: Predictor
    weight: float
    first_width: int
    second_width: int

    def _halves(self, users: Users) -> tuple[Users, Users]:
        if users.states is None:
            return users, users
        first, second = np.split(users.states, [self.first_width], axis=1)
        return replace(users, states=first), replace(users, states=second)

    def _mixed(self, first: Floats, second: Floats) -> Floats:
        return self.weight * first + (1 - self.weight) * second

    def states(self, users: Users) -> Floats:
        first, second = self._halves(users)
        return np.hstack([self.first.states(first), self.second.states(second)])

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        first, second = self._halves(users)
        return self._mixed(self.first.pairs(first, rows, items), self.second.pairs(second, rows, items))

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        first, second = self._halves(users)
        return self._mixed(self.first.matrix(first, items), self.second.matrix(second, items))

    def matrix_error(self) -> float:
        return self.weight * self.first.matrix_error() + (1 - self.weight) * self.second.matrix_error()

    def with_items(self, items: Items) -> Predictor:
        return replace(self, first=self.first.with_items(items), second=self.second.with_items(items))

    def average_item(self) -> Predictor:
        return replace(self, first=self.first.average_item(), second=self.second.average_item())

    def average_state(self) -> Floats | None:
        states = self.first.average_state(), self.second.average_state()
        if states[0] is None and states[1] is None:
            return None
        widths = self.first_width, self.second_width
        return np.concatenate([np.zeros(width) if state is None else state for state, width in zip(states, widths)])

    def reads_item_attributes(self) -> bool:
        return self.first.reads_item_attributes() or self.second.reads_item_attributes()

    def item_vectors(self) -> Floats | None:
        return self.first.item_vectors()


def fit_blend(
    dataset: Dataset, statistics: RatingStatistics, settings: BlendSettings, warm: BlendWarmStart | None
) -> Fit[BlendWarmStart]:
    if settings.loss_function.two_valued:
        raise InputError("blend takes the squared or huber loss. For a two-valued loss, train spectral.")
    warm = warm or BlendWarmStart(None, None)
    spectral = fitting.fit_spectral(dataset, statistics, settings, warm.spectral)
    rbm = sides.fit_rbm(dataset, statistics, _rbm_settings(dataset, settings), warm.rbm)
    trained = dataset.totals.training_counts > 0
    moments, count, empty_tables = dataset.shards.aggregate(_error_moments, spectral.validated, rbm.validated, trained)
    weight = settings.weight
    if weight is None:
        # Least squares, drawn towards the usual weight when there are few validation ratings.
        best = (moments[1, 1] - moments[0, 1]) / max(moments[0, 0] + moments[1, 1] - 2 * moments[0, 1], 1e-30)
        weight = float((count * np.clip(best, 0, 1) + _PRIOR_RATINGS * _USUAL_WEIGHT) / (count + _PRIOR_RATINGS))
    shares = np.array([weight, 1 - weight])
    final = _blend_of(spectral.predictor, rbm.predictor, weight, empty_tables[0])
    validated = _blend_of(spectral.validated, rbm.validated, weight, empty_tables[0])
    findings = BlendFindings(
        weight=weight,
        spectral={**spectral.findings, "warm_start": spectral.resumed},
        rbm={**rbm.findings, "warm_start": rbm.resumed, "history": rbm.history},
    )
    error = RMSE.value(np.array([count, shares @ moments @ shares]))
    to_keep = BlendWarmStart(spectral.warm, rbm.warm)
    return Fit(final, validated, error, spectral.history, findings, to_keep, spectral.resumed or rbm.resumed)


def _blend_of(first: Predictor, second: Predictor, weight: float, nobody: Users) -> Blend:
    # The exact solver's rank can change in the finishing epochs, so each blend has widths of its own.
    return Blend(first, second, weight, first.states(nobody).shape[1], second.states(nobody).shape[1])


def driver_bytes(dataset: Dataset, settings: BlendSettings) -> float:
    return max(fitting.driver_bytes(dataset, settings), sides.driver_bytes(dataset, _rbm_settings(dataset, settings)))


def table_sizes(dataset: Dataset, settings: BlendSettings) -> TableSizes:
    halves = fitting.table_sizes(dataset, settings), sides.table_sizes(dataset, _rbm_settings(dataset, settings))
    return TableSizes(*map(max, *halves))


def _rbm_settings(dataset: Dataset, settings: BlendSettings) -> RbmSettings:
    values = {each.name: getattr(settings, each.name) for each in fields(RbmSettings)}
    values.update(epochs=settings.epochs or RbmSettings.epochs, side=settings.side or "item", user_weights="driver")
    chosen = RbmSettings(**values)
    too_large = sides.driver_bytes(dataset, chosen) > 1e9 * settings.max_driver_gb / 4
    return replace(chosen, side="user") if settings.side is None and too_large else chosen


def _error_moments(
    shard: UserShard, first: Predictor, second: Predictor, trained: Bools
) -> tuple[Floats, int, list[Users]]:
    """Returns the Gram matrix of the two models' errors, their number, and a table with no users.

    The states of that table show a model's width.
    """
    errors = np.array([np.subtract(*predict_held_out(shard, each, trained)) for each in (first, second)], np.float64)
    return errors @ errors.T, errors.shape[1], [shard.users[:0]]
