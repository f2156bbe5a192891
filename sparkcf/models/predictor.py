"""What every model gives the rest of the package."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparkcf.arrays import Floats, Ints
from sparkcf.data.users import Items, Users
from sparkcf.engine.batches import chunks


class Predictor(ABC):
    """A model's parameters, as a frozen dataclass of arrays.

    Per-item arrays end with one row more than the catalogue: item -1, which has no ratings and average attributes.
    Predictions are on the rating scale, and need no clipping: the scorer does that, and handles newcomers.
    """

    @abstractmethod
    def states(self, users: Users) -> Floats:
        """(users, width): all that `pairs` needs of each user. `users.states` holds the earlier ones, if any."""

    @abstractmethod
    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        """The prediction for each (rows[n], items[n])."""

    @abstractmethod
    def matrix(self, users: Users) -> Floats:
        """(users, items + 1): every prediction, to within `matrix_error` standard deviations of the ratings."""

    @abstractmethod
    def with_items(self, items: Items) -> "Predictor":
        """The same model, with these unrated items added to the end of the catalogue."""

    def matrix_error(self) -> float:
        return 1e-4

    def average_state(self) -> Floats | None:
        """The state of a user with average attributes and no ratings. None if the model ignores user attributes."""
        return None

    def reads_item_attributes(self) -> bool:
        return False

    def item_vectors(self) -> Floats | None:
        """Rows that point the same way for items that are rated alike."""
        return None

    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats | None:
        """(pairs, levels): the probability of each rating, if the model has one."""
        return None

    def link(self) -> str:
        """Either "identity" or "logit", for a model whose predictions are probabilities between the two ratings."""
        return "identity"


@dataclass(frozen=True)
class Fit:
    predictor: Predictor
    checked: Predictor  # as it stood before it saw the validation ratings
    validation_rmse: float | None
    history: list[dict[str, Any]] = field(default_factory=list)
    findings: dict[str, Any] = field(default_factory=dict)  # for the log and the manifest
    warm: dict[str, Any] = field(default_factory=dict)  # where tomorrow's run can start; never saw validation ratings


def before_last(rows: Floats, added: Floats | int) -> Floats:
    """A per-item array with new rows, or that many copies of item -1, ahead of item -1."""
    new = np.repeat(rows[-1:], added, axis=0) if isinstance(added, int) else added
    return np.concatenate([rows[:-1], new.astype(rows.dtype), rows[-1:]])


def with_zero_row(rows: Floats) -> Floats:
    return np.concatenate([rows, np.zeros((1, *rows.shape[1:]), rows.dtype)])


def paired_dots(left: Floats, rows: Ints, right: Floats, columns: Ints) -> Floats:
    dots = np.empty(len(rows), np.float32)
    for part in chunks(len(rows), 8192):
        dots[part] = np.einsum("ij,ij->i", left[rows[part]], right[columns[part]])
    return dots


def carried_over(old: Floats, found: Ints, fresh: Floats) -> Floats:
    """`fresh`, with the old row wherever `found` names one."""
    merged = fresh.copy()
    merged[: len(found)][found >= 0] = old[found[found >= 0]]
    return merged
