"""Several narrow machines inside one wide machine, whose logits are about the mean of theirs.

With few baskets, much of what one machine learns is an accident of its random draws. Each member has its own columns
of the items' rows and its own hidden units, and learns alone, so their accidents partly cancel. Every weight between
two members stays 0. The whole is an ordinary machine, and making lists needs to know nothing of this.
"""

from typing import Any

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.models.rbm.conditional.machine import Weights
from sparkcf.models.rbm.settings import RbmSettings

MEMBER_WIDTH = 32  # of a member's rows; narrower ones give worse lists
_MOST_MEMBERS = 5
_BASKETS_FOR_ONE = 150_000  # which are enough for one machine to use its whole width


def member_count(baskets: int, settings: RbmSettings) -> int:
    room = settings.row_width // MEMBER_WIDTH if settings.row_width else _MOST_MEMBERS
    return max(min(round(_BASKETS_FOR_ONE / max(baskets, 1)), room, settings.hidden, _MOST_MEMBERS), 1)


class Member:
    """One member's place in the whole machine's weights."""

    def __init__(self, whole: Weights, number: int, count: int) -> None:
        hidden, rank = whole.coupling.shape
        units = np.array_split(np.arange(hidden), count)[number]
        columns = np.array_split(np.arange(rank), count)[number]
        drive = np.r_[units, hidden + columns]
        contexts = (np.arange(0, len(whole.by_context), rank)[:, None] + columns).ravel()
        self.shape = len(units), len(columns)
        self._count = count
        self._cells: dict[str, Any] = {
            "own": np.s_[:, columns],
            "shared": np.s_[:, columns],
            "by_user": np.s_[:, drive],
            "by_context": np.ix_(contexts, drive),
            "base": np.s_[:, drive],
            "coupling": np.ix_(units, columns),
        }
        # The whole divides a context by its length over all the members' columns, and adds up their logits.
        root = np.float32(count**0.5)
        of_drive = np.repeat(np.array([1, root], np.float32), self.shape)
        self._scales = {"by_user": of_drive, "by_context": of_drive / root, "base": of_drive}
        self._scales |= dict.fromkeys(("own", "shared", "coupling"), np.array(root))

    def weights(self, whole: Weights) -> Weights:
        """Returns a copy of the member's weights, as those of a machine by itself."""
        own = {name: getattr(whole, name)[cells] * self._scales[name] for name, cells in self._cells.items()}
        return Weights(bias=whole.bias.copy(), **{name: np.ascontiguousarray(each) for name, each in own.items()})

    def add_weights(self, own: Weights, whole: Weights) -> None:
        """Adds the member's weights, or changes to them, to the whole's. The members share the mean of their biases."""
        for name, cells in self._cells.items():
            getattr(whole, name)[cells] += getattr(own, name) / self._scales[name]
        whole.bias[:] += own.bias / self._count

    def squares(self, whole: Weights) -> Weights:
        """Returns a copy of the member's mean squares. It shares those that are kept by row."""
        return Weights(*(np.array(table[self._square_cells(name, table)]) for name, table in whole._asdict().items()))

    def add_squares(self, own: Weights, whole: Weights) -> None:
        for name, table in whole._asdict().items():
            members_per_cell = self._count if _is_by_row(table) else 1
            table[self._square_cells(name, table)] += getattr(own, name) / members_per_cell

    def _square_cells(self, name: str, table: Floats) -> Any:
        return slice(None) if _is_by_row(table) else self._cells[name]


def members_of(whole: Weights, count: int) -> list[Member]:
    return [Member(whole, number, count) for number in range(count)]


def zeros_like(weights: Weights) -> Weights:
    return Weights(*map(np.zeros_like, weights))


def _is_by_row(squares: Floats) -> bool:
    return squares.shape[1] == 1
