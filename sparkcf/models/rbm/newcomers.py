"""The state of a case with no ratings: a ridge regression of the other cases' states on their labels.

The label weights alone would say too little, because in training the ratings and the offsets explain most of a case.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from scipy.special import expit, logit

from sparkcf.backends.backend import Shards
from sparkcf.backends.sums import add
from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.stored import stored
from sparkcf.models.rbm.cases import Cases, CaseShard
from sparkcf.models.rbm.machine import Architecture, Weights, case_states
from sparkcf.models.rbm.units import LabelUnits

# A case with this many ratings counts half: fewer say little of its state.
_HALF_WEIGHT_RATINGS = 10
_RIDGES = 3.0 ** np.arange(14)


@stored("rbm.newcomers", "average loadings label_means levels")
@dataclass(frozen=True)
class Newcomers:
    """A regression of states on labels. `average` and `loadings` give the offsets and then the hidden means."""

    average: Floats
    loadings: Floats  # (label units, levels + hidden)
    label_means: Floats
    levels: int

    @classmethod
    def of(
        cls, shards: Shards[CaseShard], weights: Weights, architecture: Architecture, with_offsets: bool
    ) -> "Newcomers":
        return cls.regressed(shards.aggregate(_moments, weights, architecture, with_offsets), len(architecture.basis))

    @classmethod
    def regressed(cls, moments: tuple[Floats, ...], levels: int) -> "Newcomers":
        """Returns the regression that the sums of `state_moments` give."""
        gram, products, squares = moments
        mass = gram[-1, -1]
        label_means = gram[-1, :-1] / mass
        average = products[-1] / mass
        gram = gram[:-1, :-1] - mass * np.outer(label_means, label_means)
        squares = squares - mass * average**2
        products = products[:-1] - mass * np.outer(label_means, average)
        parts = slice(levels), slice(levels, None)
        loadings = np.hstack([_ridge(gram, products[:, part], squares[part].sum(), mass) for part in parts])
        return cls(average, loadings, label_means, levels)

    def states(self, units: LabelUnits, labels: Sparse) -> Floats:
        return self._as_states(self.average + (units.centred(labels.toarray())[0] - self.label_means) @ self.loadings)

    def average_state(self) -> Floats:
        return self._as_states(self.average[None])[0]

    def _as_states(self, rows: Floats) -> Floats:
        offsets, means = np.split(rows, [self.levels], axis=1)
        return np.hstack([offsets, logit(np.clip(means, 0.01, 0.99))]).astype(np.float32)


def state_moments(
    cases: Cases, units: LabelUnits, states_of: Callable[[Cases], Floats], levels: int
) -> tuple[Floats, ...]:
    some = (cases[part] for part in chunks(max(len(cases), 1), 8192))
    return reduce(add, (moments_of(states_of(each), each.counts, each.labels, units, levels) for each in some))


def moments_of(states: Floats, counts: Ints, labels: Sparse, units: LabelUnits, levels: int) -> tuple[Floats, ...]:
    root = np.sqrt(counts / (counts + _HALF_WEIGHT_RATINGS))[:, None]
    design = root * np.column_stack([units.centred(labels.toarray())[0], np.ones(len(counts))])
    targets = root * np.hstack([states[:, :levels], expit(states[:, levels:])])
    return design.T @ design, design.T @ targets, (targets**2).sum(0)


def _moments(shard: CaseShard, weights: Weights, architecture: Architecture, with_offsets: bool) -> tuple[Floats, ...]:
    states_of = partial(case_states, weights, architecture, with_offsets=with_offsets)
    return state_moments(shard.cases, architecture.labels, states_of, len(architecture.basis))


def _ridge(gram: Floats, products: Floats, squares: float, cases: float) -> Floats:
    """Returns the loadings under the ridge that generalised cross-validation picks, so idle labels move nothing."""
    spectrum, basis = np.linalg.eigh(gram)
    spectrum = np.maximum(spectrum, 0)
    along = basis.T @ products
    inverse = 1 / (spectrum + _RIDGES[:, None])
    residual = squares - (2 * inverse - spectrum * inverse**2) @ (along**2).sum(1)
    score = residual / np.maximum(1 - 1.4 * (inverse @ spectrum) / cases, 1e-3) ** 2
    return basis @ (inverse[score.argmin(), :, None] * along)
