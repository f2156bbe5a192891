"""The trained spectral model."""

from dataclasses import dataclass, replace

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.models.predictor import Predictor, extended, paired_dots
from sparkcf.models.spectral.factored.elimination import Block, Coordinates, shared_factors, solve_users
from sparkcf.models.spectral.losses import LOSSES, Loss
from sparkcf.models.spectral.problem import Problem, Side, Solution, Units

_TOLERANCE = 1e-4
_FEWEST_RATINGS_TO_COMPILE = 100_000  # so that a few users at the driver do not load numba


@stored("spectral", "units users items solution coordinates average_user average_row loss_name")
@dataclass(frozen=True)
class SpectralPredictor(Predictor):
    """A user's state is their factors and their bias."""

    units: Units
    users: Side
    items: Side
    solution: Solution
    coordinates: Coordinates
    average_user: Floats
    average_row: Floats  # of `solution.items`, for an item with average attributes
    loss_name: str
    # A model folder holds no code, so after loading, new ratings are folded in by the named loss.
    own_loss: Loss | None = None
    compiled: bool = False  # not stored: it pays only in the workers that compiled the loop to train

    def states(self, users: Users) -> Floats:
        is_compiled = self.compiled and int(users.counts.sum()) >= _FEWEST_RATINGS_TO_COMPILE
        loss = self.own_loss or LOSSES[self.loss_name]
        problem = Problem(self.units, loss, self.users, self.items, True, 1.0, is_compiled)
        features = self.users.kernel.features(users)
        factors = shared_factors(users, problem, self.solution, features)
        block = Block.of(users, problem, features)
        rows = block.layout.rows
        items = self.solution.items
        factors[rows] = solve_users(block, factors[rows], problem, items, self.coordinates, _TOLERANCE).factors
        return factors

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        factors = users.state
        table = self.solution.items
        interaction = paired_dots(factors[:, :-1], rows, table, items)
        return self.units.ratings(self.units.offset + interaction + factors[rows, -1] + table[items, -1])

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        factors = users.state
        table = self.solution.items[items]
        return self.units.ratings(
            factors[:, :-1] @ table[:, :-1].T + (self.units.offset + factors[:, -1:]) + table[:, -1]
        )

    def with_items(self, items: Items) -> Predictor:
        features = self.items.kernel.features(items)
        old = self.solution
        blank = np.zeros((len(items) if len(old.history_map) else 0, old.history_map.shape[1]), np.float32)
        table = extended(old.items, features @ old.item_map[: features.shape[1]])
        return replace(self, solution=replace(old, items=table, history_map=np.vstack([old.history_map, blank])))

    def average_item(self) -> Predictor:
        solution = replace(self.solution, items=self.average_row[None], history_map=self.solution.history_map[:0])
        return replace(self, solution=solution)

    def average_state(self) -> Floats | None:
        return self.average_user if len(self.solution.user_map) else None

    def reads_item_attributes(self) -> bool:
        return bool(len(self.items.kernel.columns) or self.items.kernel.supplied_scale)

    def item_vectors(self) -> Floats:
        return self.solution.items[:, :-1]

    def link(self) -> str:
        return "logit" if self.loss_name == "logistic" else "identity"
