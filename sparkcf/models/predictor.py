"""What every model gives the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.core.progress import History
from sparkcf.core.users import Items, Users
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.models import loops

W = TypeVar("W")

_MOST_TILT = 200


class Predictor(ABC):
    """A model's parameters, as a frozen dataclass of arrays.

    Predictions are on the rating scale, or from 0 to 1 for events. The scorer clips them, and handles newcomers.
    """

    @abstractmethod
    def states(self, users: Users) -> Floats:
        """Returns all that `pairs` needs of each user, as (users, width). `users.states` holds any earlier states."""

    @abstractmethod
    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        """Returns the prediction for each (rows[n], items[n])."""

    @abstractmethod
    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        """Returns (users, items) of predictions, for a range of items or for some in rising order.

        They may differ from `pairs` by `matrix_error` standard deviations of the ratings.
        """

    @abstractmethod
    def with_items(self, items: Items) -> "Predictor":
        """Returns the same model, with these unrated items added to the end of the catalogue."""

    @abstractmethod
    def average_item(self) -> "Predictor":
        """Returns a model for the same states, whose one item has average attributes and no ratings."""

    def matrix_error(self) -> float:
        return 1e-4

    def average_state(self) -> Floats | None:
        """Returns the state of a user with average attributes and no ratings, or None if attributes are ignored."""
        return None

    def reads_item_attributes(self) -> bool:
        return False

    def item_vectors(self) -> Floats | None:
        """Returns rows that point the same way for items that are rated alike. Those past the head may have none."""
        return None

    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats | None:
        """Returns the probability of each rating, as (pairs, levels), if the model has one."""
        return None

    def shifts(self, users: Users, rows: Ints, items: Ints, times: Floats) -> Floats:
        """Returns how far each pair's prediction at its time is from `pairs`, which are for now. A time may be NaN."""
        return np.zeros(len(rows))

    def link(self) -> str:
        """Returns "logit" if the predictions are probabilities between the two ratings, and otherwise "identity"."""
        return "identity"


@dataclass(frozen=True)
class Fit(Generic[W]):
    predictor: Predictor
    validated: Predictor  # as it stood before it saw the validation rows
    validation: float | None  # by the task's metric
    history: History = field(default_factory=list)
    findings: Mapping[str, object] = field(default_factory=dict)  # a model's own entries in the manifest
    warm: W | None = None  # where tomorrow's run can start; it never saw the validation rows
    resumed: bool = False
    cold_because: str | None = None  # why the weights that it was offered were passed over
    states: Shards[Floats] | None = None  # the users' own weights, if they stayed in the shards


def extended(rows: Floats, added: Floats | int) -> Floats:
    """Returns a per-item array with these rows added, or with this many rows of zeros."""
    new = np.zeros((added, *rows.shape[1:])) if isinstance(added, int) else added
    return np.concatenate([rows, new.astype(rows.dtype)])


def numbered(items: slice | Ints, count: int) -> Ints:
    """Returns the numbers of the items that a slice or an array chooses."""
    return np.arange(*items.indices(count)) if isinstance(items, slice) else items


def with_zero_row(rows: Floats) -> Floats:
    """Returns a table for a kernel to gather from, where padding points one past the last row."""
    return extended(rows, 1)


def paired_dots(left: Floats, rows: Ints, right: Floats, columns: Ints) -> Floats:
    """Returns each left[rows[n]] . right[columns[n]]. Any columns that only `right` has are left out."""
    dots = np.empty(len(rows), np.float32)
    if loop := compiled(loops.paired_dots):
        left, right = laid_out(np.float32, left, right)
        rows, columns = laid_out(np.int32, rows, columns)
        loop(left[:, None], rows, right, columns, dots[None])
        return dots
    for part in chunks(len(rows), 8192):
        dots[part] = np.einsum("ij,ij->i", left.take(rows[part], 0), right.take(columns[part], 0)[:, : left.shape[1]])
    return dots


def carried_over(old: Floats, numbers: Ints, fresh: Floats) -> Floats:
    """Returns a copy of `fresh`, with the old row wherever `numbers` names one."""
    merged = fresh.copy()
    known = numbers != UNKNOWN
    merged[: len(numbers)][known] = old[numbers[known]]
    return merged


def tilted(probabilities: Floats, levels: Floats, means: Floats) -> Floats:
    """Returns the distributions with these means that are nearest in relative entropy.

    Each row is multiplied by exp(tilt * level), and Newton's method finds the tilt within a bracket.
    """
    width = np.ptp(levels)
    steps = (levels - levels.mean()) / width
    wanted = (np.asarray(means, np.float64) - levels.mean()) / width
    result = np.maximum(probabilities, 1e-12).astype(np.float64)
    start = result.T.copy()
    rows = np.arange(len(result))
    tilt = np.zeros(len(rows))
    low = tilt - _MOST_TILT
    high = tilt + _MOST_TILT
    for _ in range(60):
        moved = start[:, rows] * np.exp(steps[:, None] * tilt)
        moved /= moved.sum(0)
        result[rows] = moved.T
        mean = steps @ moved
        variance = steps**2 @ moved - mean**2
        miss = wanted[rows] - mean
        low = np.where(miss > 0, tilt, low)
        high = np.where(miss > 0, high, tilt)
        tilt += miss / np.maximum(variance, 1e-12)
        tilt = np.where((tilt > low) & (tilt < high), tilt, (low + high) / 2)
        is_within_reach = np.abs(tilt) < _MOST_TILT - 1
        unsettled = (np.abs(miss) > 1e-7) & is_within_reach
        if not unsettled.any():
            break
        rows = rows[unsettled]
        tilt = tilt[unsettled]
        low = low[unsettled]
        high = high[unsettled]
    return result
