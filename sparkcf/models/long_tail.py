"""A model of the catalogue's head, made to answer for the tail: by each item's attributes, and its bias."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.scale import Scale
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.models.predictor import Predictor, extended, numbered, tilted


@stored("long_tail", "model head labels kernel biases scale")
@dataclass(frozen=True)
class LongTail(Predictor):
    """The tail has no dense rows. They are made for the items that a call asks about."""

    model: Predictor
    head: int
    labels: Sparse  # of the tail, like the next two
    kernel: Floats
    biases: Floats | None  # None for events, where the tail's pairs tell the model nothing
    scale: Scale

    def states(self, users: Users) -> Floats:
        """Returns the model's states. A rating in the tail still shows how harsh the user is."""
        pairs = users.interactions
        in_tail = pairs.items >= self.head
        if self.biases is None or not in_tail.any():
            return self.model.states(replace(users, interactions=pairs.leading(self.head)))
        chosen, places = np.unique(pairs.items[in_tail], return_inverse=True)
        items = pairs.items.copy()
        items[in_tail] = self.head + places
        pairs = replace(pairs, items=items, item_count=self.head + len(chosen))
        return self.model.with_items(self._items(chosen)).states(replace(users, interactions=pairs))

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        predictions = np.empty(len(rows))
        in_tail = items >= self.head
        predictions[~in_tail] = self.model.pairs(users, rows[~in_tail], items[~in_tail])
        if in_tail.any():
            model, places = self._model_of(items[in_tail])
            predictions[in_tail] = model.pairs(users, rows[in_tail], places) + self._biases(items[in_tail])
        return predictions

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        numbers = numbered(items, self.head + len(self.kernel))
        matrix = self.model.matrix(users, numbers[numbers < self.head])
        tail = numbers[numbers >= self.head]
        if not len(tail):
            return matrix
        model, places = self._model_of(tail)
        return np.hstack([matrix, model.matrix(users, slice(None))[:, places] + self._biases(tail)])

    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats | None:
        in_tail = items >= self.head
        of_head = self.model.distribution(users, rows[~in_tail], items[~in_tail])
        if of_head is None or not in_tail.any():
            return of_head
        model, places = self._model_of(items[in_tail])
        levels = self.scale.levels
        plain = np.asarray(model.distribution(users, rows[in_tail], places))
        probabilities = np.empty((len(rows), len(levels)), of_head.dtype)
        probabilities[~in_tail] = of_head
        probabilities[in_tail] = tilted(plain, levels, plain @ levels + self._biases(items[in_tail]))
        return probabilities

    def with_items(self, items: Items) -> Predictor:
        biases = None if self.biases is None else extended(self.biases, len(items))
        labels = sp.vstack([self.labels, items.labels], "csr")
        kernel = np.vstack([self.kernel, items.kernel])
        return replace(self, labels=labels, kernel=kernel, biases=biases)

    def average_item(self) -> Predictor:
        return self._average_item

    def matrix_error(self) -> float:
        return self.model.matrix_error()

    def average_state(self) -> Floats | None:
        return self.model.average_state()

    def reads_item_attributes(self) -> bool:
        return self.model.reads_item_attributes()

    def item_vectors(self) -> Floats | None:
        """Returns the vectors of the head's items."""
        return self.model.item_vectors()

    def link(self) -> str:
        return self.model.link()

    @cached_property
    def _average_item(self) -> Predictor:
        return self.model.average_item()

    def _model_of(self, items: Ints) -> tuple[Predictor, Ints]:
        """Returns a model of these tail items, and their numbers in it."""
        if not self.model.reads_item_attributes():
            return self._average_item, np.zeros(len(items), int)
        chosen, places = np.unique(items, return_inverse=True)
        return self._average_item.with_items(self._items(chosen)), places + 1

    def _items(self, items: Ints) -> Items:
        labels = self.labels[items - self.head]
        return Items(Vocabulary(np.empty(len(items), object)), labels, self.kernel[items - self.head], labels)

    def _biases(self, items: Ints) -> Floats:
        return np.zeros(len(items), np.float32) if self.biases is None else self.biases[items - self.head]
