"""Trained RBMs. On either side a prediction pairs a case's hidden drive with a column's weights."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from sparkcf.arrays import Floats, Ints, Strings
from sparkcf.data.users import Items, Users, places
from sparkcf.models.predictor import Predictor, before_last
from sparkcf.models.rbm.machine import Architecture, Weights, case_states, rating_distribution
from sparkcf.models.rbm.newcomers import Newcomers
from sparkcf.models.rbm.offsets import OffsetRule
from sparkcf.models.rbm.units import softmax_columns


@dataclass(frozen=True)
class _Rbm(Predictor):
    architecture: Architecture
    weights: Weights
    newcomers: Newcomers
    estimate: str

    @abstractmethod
    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats: ...

    @abstractmethod
    def _mean_field_logits(self, users: Users) -> Floats:
        """(levels, users, items + 1)."""

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        probabilities, levels = self.distribution(users, rows, items), self.architecture.scale.levels
        return levels[probabilities.argmax(1)] if self.estimate == "mode" else probabilities @ levels

    def matrix(self, users: Users) -> Floats:
        levels = self.architecture.scale.levels.astype(np.float32)
        return np.tensordot(levels, softmax_columns(self._mean_field_logits(users)), 1)

    def matrix_error(self) -> float:
        return 2.0 if self.estimate == "mode" else 0.1

    def _split(self, states: Floats) -> tuple[Floats, Floats]:
        levels = len(self.architecture.basis)
        return states[:, :levels], states[:, levels:]

    def _products(self, drive: Floats, weights: Floats) -> Floats:
        """(levels, cases, columns): the weights times the hidden units' means."""
        means = expit(drive) - np.float32(0.5)
        shapes = np.stack([means @ weights[:, direction].T for direction in range(weights.shape[1])])
        return np.tensordot(self.architecture.basis, shapes, 1)


@dataclass(frozen=True)
class UserSideRbm(_Rbm):
    with_offsets: bool

    def states(self, users: Users) -> Floats:
        states, new = case_states(self.weights, self.architecture, users, self.with_offsets), users.counts == 0
        states[new] = self.newcomers.states(self.architecture.labels, users.labels[new])
        return states

    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats:
        offsets, drive = self._split(users.state)
        logits = offsets[rows] + self.architecture.column_logits[items]
        return rating_distribution(drive, rows, self.weights["rating"], items, self.architecture.basis, logits)

    def _mean_field_logits(self, users: Users) -> Floats:
        offsets, drive = self._split(users.state)
        products = self._products(drive, self.weights["rating"])
        return products + offsets.T[:, :, None] + self.architecture.column_logits.T[:, None]

    def with_items(self, items: Items) -> Predictor:
        architecture = replace(
            self.architecture, column_logits=before_last(self.architecture.column_logits, len(items))
        )
        weights = {**self.weights, "rating": before_last(self.weights["rating"], len(items))}
        return replace(self, architecture=architecture, weights=weights)

    def average_state(self) -> Floats | None:
        return self.newcomers.average_state() if len(self.architecture.labels) else None

    def item_vectors(self) -> Floats:
        return self.weights["rating"][:-1].reshape(len(self.weights["rating"]) - 1, -1)


@dataclass(frozen=True)
class ItemSideRbm(_Rbm):
    """A user's state is their offsets and their weights, so `weights` has no "rating" and the logits have one row."""

    item_states: Floats
    # Only while training: the users' ids and weights, from which their states are written.
    trained: tuple[Strings, Floats] | None = field(default=None, metadata={"stored": False})

    def states(self, users: Users) -> Floats:
        """New ratings move a user's offsets. Their weights wait for the next training."""
        item_logits = self._split(self.item_states)[0] + self.architecture.column_logits
        offsets = OffsetRule.of(self.architecture.scale).for_rows(users.ratings, item_logits)
        width = self.architecture.basis.shape[1] * len(self.weights["hidden"])
        if users.states is not None:
            weights = self._split(users.states)[1]
        elif self.trained is not None:
            weights = self.trained[1][places(self.trained[0], users.ids)].reshape(len(users), width)
        else:
            weights = np.zeros((len(users), width), np.float32)
        return np.hstack([offsets, weights])

    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats:
        (offsets, weights), (item_offsets, drive) = self._user_parts(users), self._split(self.item_states)
        logits = offsets[rows] + item_offsets[items]
        return rating_distribution(drive, items, weights, rows, self.architecture.basis, logits)

    def _mean_field_logits(self, users: Users) -> Floats:
        (offsets, weights), (item_offsets, drive) = self._user_parts(users), self._split(self.item_states)
        return self._products(drive, weights).transpose(0, 2, 1) + offsets.T[:, :, None] + item_offsets.T[:, None]

    def _user_parts(self, users: Users) -> tuple[Floats, Floats]:
        offsets, weights = self._split(users.state)
        shape = (len(users), self.architecture.basis.shape[1], len(self.weights["hidden"]))
        return offsets + self.architecture.column_logits, weights.reshape(shape)

    def with_items(self, items: Items) -> Predictor:
        states = self.newcomers.states(self.architecture.labels, items.labels)
        return replace(self, item_states=before_last(self.item_states, states))

    def reads_item_attributes(self) -> bool:
        return len(self.architecture.labels) > 0

    def item_vectors(self) -> Floats:
        means = expit(self._split(self.item_states[:-1])[1])
        return means - means.mean(0)
