"""`blend`: the spectral model and an RBM, weighted on validation ratings."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from sparkcf.arrays import Bools, Floats, Ints
from sparkcf.data.dataset import Dataset
from sparkcf.data.users import Items, Users, UserShard
from sparkcf.errors import InputError
from sparkcf.models.groundwork import Groundwork
from sparkcf.models.predictor import Fit, Predictor
from sparkcf.models.rbm import sides
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.spectral import fitting
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.validation import predict_held_out, rmse
from sparkcf.settings import setting

_USUAL_WEIGHT, _PRIOR_RATINGS = 0.65, 2000


@dataclass(frozen=True)
class BlendSettings(SpectralSettings, RbmSettings):
    side: Any = setting(None, "The RBM's side. Auto: item, if the driver can hold it.", str, choices=("user", "item"))
    weight: float | None = setting(None, "The spectral model's share. Auto: from validation.", float, low=0, high=1)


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

    def states(self, users: Users) -> Floats:
        first, second = self._halves(users)
        return np.hstack([self.first.states(first), self.second.states(second)])

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        first, second = self._halves(users)
        return self.weight * self.first.pairs(first, rows, items) + (1 - self.weight) * self.second.pairs(
            second, rows, items
        )

    def matrix(self, users: Users) -> Floats:
        first, second = self._halves(users)
        return self.weight * self.first.matrix(first) + (1 - self.weight) * self.second.matrix(second)

    def matrix_error(self) -> float:
        return self.weight * self.first.matrix_error() + (1 - self.weight) * self.second.matrix_error()

    def with_items(self, items: Items) -> Predictor:
        return replace(self, first=self.first.with_items(items), second=self.second.with_items(items))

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


def fit_blend(dataset: Dataset, ground: Groundwork, settings: BlendSettings, warm: dict[str, Any] | None) -> Fit:
    if settings.loss_function.two_valued:
        raise InputError("blend takes the squared or huber loss. For a two-valued loss, train spectral.")
    warm = warm or {}
    spectral = fitting.fit_spectral(dataset, ground, settings, warm.get("spectral"))
    rbm = sides.fit_rbm(dataset, ground, _rbm_settings(dataset, settings), warm.get("rbm"))
    trained = dataset.totals.training_counts > 0
    moments, count, (nobody, *_) = dataset.shards.total(_error_moments, spectral.checked, rbm.checked, trained)
    weight = settings.weight
    if weight is None:
        # Least squares, drawn towards the usual weight when there are few validation ratings.
        best = (moments[1, 1] - moments[0, 1]) / max(moments[0, 0] + moments[1, 1] - 2 * moments[0, 1], 1e-30)
        weight = float((count * np.clip(best, 0, 1) + _PRIOR_RATINGS * _USUAL_WEIGHT) / (count + _PRIOR_RATINGS))
    shares = np.array([weight, 1 - weight])
    # The exact solver's rank can change in the finishing epochs, so each blend has widths of its own.
    pairs = [(spectral.predictor, rbm.predictor), (spectral.checked, rbm.checked)]
    final, checked = (Blend(*pair, weight, *(half.states(nobody).shape[1] for half in pair)) for pair in pairs)
    return Fit(
        final,
        checked,
        rmse(np.array([shares @ moments @ shares, count])),
        spectral.history,
        {
            "weight": weight,
            "spectral": spectral.findings,
            "rbm": {**rbm.findings, "history": rbm.history},
            "warm_start": spectral.findings["warm_start"] or rbm.findings["warm_start"],
        },
        {"spectral": spectral.warm, "rbm": rbm.warm},
    )


def driver_bytes(dataset: Dataset, settings: BlendSettings) -> float:
    return max(fitting.driver_bytes(dataset, settings), sides.driver_bytes(dataset, _rbm_settings(dataset, settings)))


def _rbm_settings(dataset: Dataset, settings: BlendSettings) -> RbmSettings:
    values = {each.name: getattr(settings, each.name) for each in fields(RbmSettings)}
    values.update(epochs=settings.epochs or RbmSettings.epochs, side=settings.side or "item")
    chosen = RbmSettings(**values)
    too_large = sides.driver_bytes(dataset, chosen) > 1e9 * settings.max_driver_gb / 4
    return replace(chosen, side="user") if settings.side is None and too_large else chosen


def _error_moments(
    shard: UserShard, first: Predictor, second: Predictor, trained: Bools
) -> tuple[Floats, int, list[Users]]:
    """The last is a table with no users, whose states show a model's width."""
    errors = np.array([np.subtract(*predict_held_out(shard, each, trained)) for each in (first, second)], np.float64)
    return errors @ errors.T, errors.shape[1], [shard.users[:0]]
