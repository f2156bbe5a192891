"""Trained RBMs. On either side a prediction pairs a case's hidden drive with a column's weights."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.models.predictor import Predictor, extended
from sparkcf.models.rbm.cases import Cases
from sparkcf.models.rbm.machine import Architecture, Weights, case_states, rating_distribution
from sparkcf.models.rbm.newcomers import Newcomers
from sparkcf.models.rbm.offsets import OffsetSolver
from sparkcf.models.rbm.units import softmax_columns


@dataclass(frozen=True)
class _Rbm(Predictor):
    architecture: Architecture
    newcomers: Newcomers
    estimate: str

    @abstractmethod
    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats: ...

    @abstractmethod
    def _mean_field_logits(self, users: Users, items: slice | Ints) -> Floats:
        """Returns the logits with the hidden units at their means, as (levels, users, items)."""

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        probabilities = self.distribution(users, rows, items)
        levels = self.architecture.scale.levels
        return levels[probabilities.argmax(1)] if self.estimate == "mode" else probabilities @ levels

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        levels = self.architecture.scale.levels.astype(np.float32)
        return np.tensordot(levels, softmax_columns(self._mean_field_logits(users, items)), 1)

    def matrix_error(self) -> float:
        return 2.0 if self.estimate == "mode" else 0.1

    def _split(self, states: Floats) -> tuple[Floats, Floats]:
        levels = len(self.architecture.basis)
        return states[:, :levels], states[:, levels:]

    def _products(self, drive: Floats, weights: Floats) -> Floats:
        """Returns the weights times the hidden units' means, as (levels, cases, columns)."""
        means = expit(drive) - np.float32(0.5)
        shapes = np.stack([means @ weights[:, direction].T for direction in range(weights.shape[1])])
        return np.tensordot(self.architecture.basis, shapes, 1)


@stored("rbm.user_side", "architecture newcomers estimate weights with_offsets")
@dataclass(frozen=True)
class UserSideRbm(_Rbm):
    weights: Weights
    with_offsets: bool

    def states(self, users: Users) -> Floats:
        states = case_states(self.weights, self.architecture, Cases.of(users), self.with_offsets)
        new = users.counts == 0
        states[new] = self.newcomers.states(self.architecture.labels, users.labels[new])
        return states

    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats:
        offsets, drive = self._split(users.state)
        logits = offsets[rows] + self.architecture.column_logits[items]
        return rating_distribution(drive, rows, self.weights.rating, items, self.architecture.basis, logits)

    def _mean_field_logits(self, users: Users, items: slice | Ints) -> Floats:
        offsets, drive = self._split(users.state)
        products = self._products(drive, self.weights.rating[items])
        return products + offsets.T[:, :, None] + self.architecture.column_logits[items].T[:, None]

    def with_items(self, items: Items) -> Predictor:
        return self._with_unrated(slice(None), len(items))

    def average_item(self) -> Predictor:
        return self._with_unrated(slice(0), 1)

    def _with_unrated(self, kept: slice, count: int) -> Predictor:
        architecture = self.architecture
        weights = self.weights
        logits = extended(architecture.column_logits[kept], np.tile(architecture.level_logits, (count, 1)))
        weights = weights._replace(rating=extended(weights.rating[kept], count))
        return replace(self, architecture=replace(architecture, column_logits=logits), weights=weights)

    def average_state(self) -> Floats | None:
        return self.newcomers.average_state() if len(self.architecture.labels) else None

    def item_vectors(self) -> Floats:
        return self.weights.rating.reshape(len(self.weights.rating), -1)


@stored("rbm.item_side", "architecture newcomers estimate item_states")
@dataclass(frozen=True)
class ItemSideRbm(_Rbm):
    """A user's state is their offsets and their weights, so the architecture holds nothing per column."""

    item_states: Floats
    # Only while training: the users and their weights, from which their states are written.
    trained: tuple[Vocabulary, Floats] | None = None

    @property
    def _hidden(self) -> int:
        return self.item_states.shape[1] - len(self.architecture.basis)

    def states(self, users: Users) -> Floats:
        """Returns the users' offsets and weights. New ratings move the offsets, and the weights wait for a training."""
        item_logits = self._split(self.item_states)[0] + self.architecture.level_logits
        offsets = OffsetSolver.of(self.architecture.scale).for_rows(users.ratings, item_logits)
        weights = np.zeros((len(users), self.architecture.basis.shape[1] * self._hidden), np.float32)
        if users.states is not None:
            weights = self._split(users.states)[1]
        elif self.trained is not None:
            trained_users, trained_weights = self.trained
            numbers = trained_users.numbers(users.ids)
            known = numbers != UNKNOWN
            weights[known] = trained_weights[numbers[known]].reshape(-1, weights.shape[1])
        return np.hstack([offsets, weights])

    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats:
        offsets, weights = self._user_parts(users)
        item_offsets, drive = self._split(self.item_states)
        logits = offsets[rows] + item_offsets[items]
        return rating_distribution(drive, items, weights, rows, self.architecture.basis, logits)

    def _mean_field_logits(self, users: Users, items: slice | Ints) -> Floats:
        offsets, weights = self._user_parts(users)
        item_offsets, drive = self._split(self.item_states[items])
        return self._products(drive, weights).transpose(0, 2, 1) + offsets.T[:, :, None] + item_offsets.T[:, None]

    def _user_parts(self, users: Users) -> tuple[Floats, Floats]:
        offsets, weights = self._split(users.state)
        shape = (len(users), self.architecture.basis.shape[1], self._hidden)
        return offsets + self.architecture.level_logits, weights.reshape(shape)

    def with_items(self, items: Items) -> Predictor:
        states = self.newcomers.states(self.architecture.labels, items.labels)
        return replace(self, item_states=extended(self.item_states, states))

    def average_item(self) -> Predictor:
        return replace(self, item_states=self.newcomers.average_state()[None])

    def reads_item_attributes(self) -> bool:
        return len(self.architecture.labels) > 0

    def item_vectors(self) -> Floats:
        means = expit(self._split(self.item_states)[1])
        return means - means.mean(0)
