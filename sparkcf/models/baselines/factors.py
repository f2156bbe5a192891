"""Models of the form mean + biases + factors . factors, whose users are each one ridge regression."""

from dataclasses import dataclass, replace

import numpy as np

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.batches import fill, lay_out
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.features.encoding import has_labels
from sparkcf.models.predictor import Predictor, extended, paired_dots, with_zero_row


def normal_equations(targets: Sparse, design: Floats) -> tuple[Floats, Floats]:
    """Returns D'D and D't for each row of `targets`, where D is the design's rows at that row's entries."""
    width = design.shape[1]
    grams = np.zeros((targets.shape[0], width, width), np.float32)
    layout, source = lay_out(targets.indptr)
    columns = fill(targets.indices, source, len(design))
    table = with_zero_row(design.astype(np.float32))
    for rows, slots, shape in layout:
        gathered = table.take(columns[slots], 0).reshape(*shape, width)
        grams[layout.rows[rows]] = gathered.transpose(0, 2, 1) @ gathered
    return grams, targets @ design


def solve_each(grams: Floats, rights: Floats) -> Floats:
    return np.linalg.solve(grams.astype(np.float64), rights[:, :, None])[:, :, 0].astype(np.float32)


@stored("factors.labels", "columns rates loadings weight")
@dataclass(frozen=True)
class LabelFit:
    """Labels as more observed columns: delta * |labels - factors @ loadings|^2, for whoever has any."""

    columns: Ints
    rates: Floats
    loadings: Floats  # (rank + 1, labels), the biases' row all 0
    weight: float

    def centred(self, labels: Sparse) -> Floats:
        chosen = labels[:, self.columns]
        return (chosen.toarray() - self.rates) * has_labels(labels)[:, None]

    def terms(self, labels: Sparse) -> tuple[Floats, Floats]:
        """Returns what the labels add to each row's normal equations."""
        gram = self.weight * self.loadings @ self.loadings.T
        return has_labels(labels)[:, None, None] * gram, self.weight * self.centred(labels) @ self.loadings.T


@stored("factors", "mean unit items ridge ridge_per_rating user_labels item_labels")
@dataclass(frozen=True)
class FactorPredictor(Predictor):
    """Each row of `items`, and each user's state, is the factors and then the bias."""

    mean: float
    unit: float
    items: Floats
    ridge: Floats
    ridge_per_rating: float = 0.0  # Spark's ALS scales its ridge by each user's count
    user_labels: LabelFit | None = None
    item_labels: LabelFit | None = None

    def design(self) -> Floats:
        return np.column_stack([self.items[:, :-1], np.ones(len(self.items), np.float32)])

    def states(self, users: Users) -> Floats:
        width = self.items.shape[1]
        states = np.empty((len(users), width), np.float32)
        design = self.design()
        size = max(1, 4_000_000 // width**2)
        for start in range(0, len(users), size):
            some = users[start : start + size]
            targets = some.ratings.copy()
            targets.data = (targets.data - self.mean) / self.unit - self.items[targets.indices, -1]
            grams, rights = normal_equations(targets, design)
            grams += np.diag(self.ridge) + self.ridge_per_rating * some.counts[:, None, None] * np.eye(width)
            if self.user_labels:
                grams, rights = map(np.add, (grams, rights), self.user_labels.terms(some.labels))
            states[start : start + size] = solve_each(grams, rights)
        return states

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        interaction = paired_dots(users.state[:, :-1], rows, self.items[:, :-1], items)
        return self.mean + self.unit * (interaction + users.state[rows, -1] + self.items[items, -1])

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        interaction = users.state[:, :-1] @ self.items[items, :-1].T
        return self.mean + self.unit * (interaction + users.state[:, -1:] + self.items[items, -1])

    def with_items(self, items: Items) -> Predictor:
        if not self.item_labels:
            return replace(self, items=extended(self.items, len(items)))
        grams, rights = self.item_labels.terms(items.labels)
        return replace(self, items=extended(self.items, solve_each(grams + np.diag(self.ridge), rights)))

    def average_item(self) -> Predictor:
        return replace(self, items=np.zeros_like(self.items[:1]))

    def average_state(self) -> Floats | None:
        return np.zeros(self.items.shape[1], np.float32) if self.user_labels else None

    def reads_item_attributes(self) -> bool:
        return self.item_labels is not None

    def item_vectors(self) -> Floats | None:
        return self.items[:, :-1] if self.items.shape[1] > 1 else None
