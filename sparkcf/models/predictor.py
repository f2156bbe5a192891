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


class Predictor(ABC):
    """A model's parameters, as a frozen dataclass of arrays.

    Predictions are on the rating scale, or from 0 to 1 for events. The scorer clips them, and handles newcomers.
    """

    @abstractmethod
    def states(self, users: Users) -> Floats:
        """(users, width): all that `pairs` needs of each user. `users.states` holds the earlier ones, if any."""

    @abstractmethod
    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        """The prediction for each (rows[n], items[n])."""

    @abstractmethod
    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        """(users, items) for a range or some rising items, to within `matrix_error` deviations of the ratings."""

    @abstractmethod
    def with_items(self, items: Items) -> "Predictor":
        """The same model, with these unrated items added to the end of the catalogue."""

    @abstractmethod
    def average_item(self) -> "Predictor":
        """A model that predicts from the same states, whose one item has average attributes and no ratings."""

    def matrix_error(self) -> float:
        return 1e-4

    def average_state(self) -> Floats | None:
        """The state of a user with average attributes and no ratings. None if the model ignores user attributes."""
        return None

    def reads_item_attributes(self) -> bool:
        return False

    def item_vectors(self) -> Floats | None:
        """Rows that point the same way for items that are rated alike. Those past the head may have none."""
        return None

    def distribution(self, users: Users, rows: Ints, items: Ints) -> Floats | None:
        """(pairs, levels): the probability of each rating, if the model has one."""
        return None

    def shifts(self, users: Users, rows: Ints, items: Ints, times: Floats) -> Floats:
        """How far each pair's prediction at its time is from `pairs`, which are for now. A time may be NaN."""
        return np.zeros(len(rows))

    def link(self) -> str:
        """Either "identity" or "logit", for a model whose predictions are probabilities between the two ratings."""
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
    """A per-item array with more rows, or with that many rows of zeros."""
    new = np.zeros((added, *rows.shape[1:])) if isinstance(added, int) else added
    return np.concatenate([rows, new.astype(rows.dtype)])


def numbered(items: slice | Ints, count: int) -> Ints:
    return np.arange(*items.indices(count)) if isinstance(items, slice) else items


def with_zero_row(rows: Floats) -> Floats:
    """For a kernel to gather from, where padding points one past the last row."""
    return extended(rows, 1)


def paired_dots(left: Floats, rows: Ints, right: Floats, columns: Ints) -> Floats:
    """Of as many of the columns of `right` as `left` has."""
    dots = np.empty(len(rows), np.float32)
    if loop := compiled(loops.paired_dots):
        (left, right), (rows, columns) = laid_out(np.float32, left, right), laid_out(np.int32, rows, columns)
        loop(left[:, None], rows, right, columns, dots[None])
        return dots
    for part in chunks(len(rows), 8192):
        dots[part] = np.einsum("ij,ij->i", left.take(rows[part], 0), right.take(columns[part], 0)[:, : left.shape[1]])
    return dots


def carried_over(old: Floats, numbers: Ints, fresh: Floats) -> Floats:
    """`fresh`, with the old row wherever `numbers` names one."""
    merged, known = fresh.copy(), numbers != UNKNOWN
    merged[: len(numbers)][known] = old[numbers[known]]
    return merged


def tilted(probabilities: Floats, levels: Floats, means: Floats) -> Floats:
    """The distributions with these means that are nearest in relative entropy, by Newton's method in a bracket."""
    width, result = np.ptp(levels), np.maximum(probabilities, 1e-12).astype(np.float64)
    steps, wanted = (levels - levels.mean()) / width, (np.asarray(means, np.float64) - levels.mean()) / width
    rows, start = np.arange(len(result)), result.T.copy()
    tilt, low, high = (np.full(len(rows), each, np.float64) for each in (0, -200, 200))
    for _ in range(60):
        moved = start[:, rows] * np.exp(steps[:, None] * tilt)
        moved /= moved.sum(0)
        result[rows], mean = moved.T, steps @ moved
        miss, variance = wanted[rows] - mean, steps**2 @ moved - mean**2
        low, high = np.where(miss > 0, tilt, low), np.where(miss > 0, high, tilt)
        tilt += miss / np.maximum(variance, 1e-12)
        tilt = np.where((tilt > low) & (tilt < high), tilt, (low + high) / 2)
        if not (unsettled := (np.abs(miss) > 1e-7) & (np.abs(tilt) < 199)).any():  # or it is out of reach
            break
        rows, tilt, low, high = (each[unsettled] for each in (rows, tilt, low, high))
    return result
