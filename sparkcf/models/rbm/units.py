"""The two kinds of visible unit: ratings, a softmax over levels; and labels, made from attributes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.stored import stored
from sparkcf.features.encoding import CHOICE, PRESENT, SWITCH

# How fast the weights learn what is constant, linear, quadratic or rougher in the level.
_ORDINAL_GAINS = (3.0, 1.5, 0.2, 0.05)


def level_basis(levels: Floats) -> Floats:
    """Returns (levels, levels) of orthonormal columns that are constant, linear, quadratic, ... in the rating."""
    standard = (levels - levels.mean()) / levels.std()
    basis, triangle = np.linalg.qr(np.vander(standard, increasing=True))
    return (basis * np.where(np.diag(triangle) < 0, -1, 1)).astype(np.float32)


def ordinal_gains(directions: int, ordinal: bool = True) -> Floats:
    if not ordinal:
        return np.ones(directions, np.float32)
    return np.array(_ORDINAL_GAINS, np.float32)[np.minimum(np.arange(directions), len(_ORDINAL_GAINS) - 1)]


def softmax_columns(logits: Floats) -> Floats:
    """Returns the softmax down the first axis, where numpy reduces fastest. It overwrites its argument."""
    logits -= logits.max(0)
    np.exp(logits, out=logits)
    logits /= logits.sum(0)
    return logits


@stored("rbm.labels", "columns present exclusive rate")
@dataclass(frozen=True)
class LabelUnits:
    """A softmax per category or binned number, and a logistic unit per flag or set member."""

    columns: Ints  # each unit's place in the encoding
    present: Ints  # the place that says whether its attribute has a value
    exclusive: Bools
    rate: Floats  # how often it is on

    @classmethod
    def of(cls, sorts: Ints, sums: Floats) -> "LabelUnits":
        columns = np.flatnonzero((sorts == CHOICE) | (sorts == SWITCH))
        present = np.maximum.accumulate(np.where(sorts == PRESENT, np.arange(len(sorts)), 0))[columns]
        rate = np.clip(sums[columns] / np.maximum(sums[present], 1), 1e-4, 1 - 1e-4)
        return cls(columns, present, sorts[columns] == CHOICE, rate.astype(np.float32))

    def __len__(self) -> int:
        return len(self.columns)

    def centred(self, labels: Floats) -> tuple[Floats, Floats]:
        """Returns the units less their rates, and which are observed. A missing attribute's units are absent."""
        observed = labels[:, self.present]
        return (labels[:, self.columns] - self.rate) * observed, observed

    def probabilities(self, drive: Floats) -> Floats:
        """Returns p(labels | hidden), equations 20 (items) and 25 to 27 (users). drive: (cases, units)."""
        if not len(self):
            return drive
        starts, group = self._groups
        weights = self.rate * np.exp(np.clip(drive, -30, 30))
        chosen = weights / np.add.reduceat(weights, starts, axis=1)[:, group]
        return np.where(self.exclusive, chosen, expit(drive + np.log(self.rate / (1 - self.rate))))

    def sample(self, probabilities: Floats, rng: np.random.Generator) -> Floats:
        if not len(self):
            return probabilities
        starts, group = self._groups
        draws = rng.random(probabilities.shape)
        race = probabilities / -np.log(draws)  # the winner of an exponential race is a draw from the softmax
        won = race == np.maximum.reduceat(race, starts, axis=1)[:, group]
        return np.where(self.exclusive, won, draws < probabilities).astype(np.float32)

    @cached_property
    def _groups(self) -> tuple[Ints, Ints]:
        _, starts, group = np.unique(self.present, return_index=True, return_inverse=True)
        return starts, group
