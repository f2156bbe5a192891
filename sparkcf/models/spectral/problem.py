"""The problem that both solvers solve, set up from a dataset, and the form of its solution."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, logit

from sparkcf.core.arrays import Floats
from sparkcf.core.scale import Scale
from sparkcf.core.stored import stored
from sparkcf.core.users import UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.features.encoding import Encoding
from sparkcf.models.spectral.kernels import AttributeKernel, fewest, landmark_candidates
from sparkcf.models.spectral.losses import Loss
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.statistics.fitting import RatingStatistics
from sparkcf.models.statistics.spectrum import Spectrum

_ATTRIBUTE_WEIGHT = 0.05
_SUPPLIED_WEIGHT = 0.7
_HISTORY_WEIGHT = 0.3


@stored("spectral.units", "scale centre unit offset sharpness")
@dataclass(frozen=True)
class Units:
    """The map between ratings and the loss's targets.

    A fitted value is `offset` plus the biases and the interaction.
    """

    scale: Scale
    centre: float
    unit: float
    offset: float
    sharpness: float  # 0, or for two-valued losses the logit per fitted unit

    def targets(self, ratings: Floats) -> Floats:
        return ((ratings - self.centre) / self.unit).astype(np.float32)

    def ratings(self, fitted: Floats) -> Floats:
        return self.centre + self.unit * (2 * expit(self.sharpness * fitted) - 1 if self.sharpness else fitted)


@stored("spectral.side", "kernel history dirac")
@dataclass(frozen=True)
class Side:
    kernel: AttributeKernel
    history: float  # the weights of the history and Dirac kernels
    dirac: float


@dataclass(frozen=True)
class Problem:
    units: Units
    loss: Loss
    users: Side
    items: Side
    biases: bool
    bias_penalty: float
    compiled: bool = False

    def column_scale(self, side: Side, rank: int) -> Floats:
        """Returns the root of the Dirac weight for each factor. Biases are a user's or an item's own at any weight."""
        return np.r_[np.full(rank, math.sqrt(side.dirac)), float(self.biases)].astype(np.float32)


@stored("spectral.solution", "items item_map user_map history_map prior")
@dataclass(frozen=True)
class Solution:
    """alpha = A B'. Each array has a column per factor and a last one for biases. B's Dirac rows are left implicit."""

    items: Floats  # X A
    item_map: Floats  # the rows of A for the item features
    user_map: Floats  # the rows of B for the user features
    history_map: Floats  # the rows of B for the history features: one per item, or none
    prior: Floats  # a user's Dirac row b costs b' prior b / 2


def kernel_sides(dataset: Dataset, settings: SpectralSettings, history: float) -> tuple[Side, Side]:
    """Returns the users' side and the items' side."""
    users = _side(dataset.user_encoding, dataset.user_kernel_width > 0, settings.zeta, history)
    items = _side(dataset.item_encoding, dataset.items.kernel.shape[1] > 0, settings.eta, history)
    if settings.attribute_kernel == "gaussian":
        count = settings.landmarks
        if len(users.kernel.columns):
            candidates = dataset.shards.reduce(partial(fewest, count), _user_landmarks, users.kernel, count)
            users = _gaussian(users, candidates, settings.bandwidth)
        if len(items.kernel.columns):
            items = _gaussian(items, landmark_candidates(items.kernel, dataset.items.labels, count), settings.bandwidth)
    return users, items


def set_up(dataset: Dataset, statistics: RatingStatistics, settings: SpectralSettings) -> tuple[Problem, Floats]:
    """Returns the problem, and the items' features: attributes first, then history."""
    users, items = kernel_sides(
        dataset, settings, usual_history(dataset) if settings.history is None else settings.history
    )
    features = items.kernel.features(dataset.items).toarray()
    if items.history:
        features = np.hstack([features, math.sqrt(items.history) * item_history_root(statistics.spectrum)])
    units = _units(dataset, statistics, settings)
    compiled = compiles(settings, dataset.all_rows, dataset.active_users)
    problem = Problem(units, settings.loss_function, users, items, settings.biases, settings.bias_penalty, compiled)
    return problem, features


def compiles(settings: SpectralSettings, ratings: int, users: int) -> bool:
    """Returns whether to compile. The loop is quicker for each rating, and slower for each user's own products."""
    return settings.compiles(ratings, is_faster=ratings / users >= (settings.rank + 1) ** 2 / 20)


def item_history_root(spectrum: Spectrum) -> Floats:
    """Returns a root of the cosines between the items' sets of raters, each rater weighted by count^-1/2."""
    lengths = np.sqrt(np.maximum(spectrum.rater_weights, 1e-12), dtype=np.float32)[:, None]
    return spectrum.vectors * np.sqrt(spectrum.squares) * spectrum.column_scale / lengths


def usual_weights(dataset: Dataset) -> dict[str, float | None]:
    """Returns the kernels' usual weights. A side with neither attributes nor a supplied kernel has None."""
    return {
        "eta": usual_weight(dataset.item_encoding, dataset.items.kernel.shape[1] > 0) or None,
        "zeta": usual_weight(dataset.user_encoding, dataset.user_kernel_width > 0) or None,
        "history": usual_history(dataset),
    }


def usual_history(dataset: Dataset) -> float:
    """Returns the history kernel's usual weight. Who rated what says nothing when nearly every pair is rated."""
    filled = dataset.summary["ratings"] / dataset.summary["raters"] / dataset.summary["rated_items"]
    return _HISTORY_WEIGHT if filled < 0.5 else 0.0


def usual_weight(encoding: Encoding, supplied: bool) -> float:
    if supplied:
        return _SUPPLIED_WEIGHT
    return _ATTRIBUTE_WEIGHT if encoding.attributes else 0.0


def _side(encoding: Encoding, supplied: bool, weight: float | None, history: float) -> Side:
    if weight is None or not usual_weight(encoding, supplied):
        weight = usual_weight(encoding, supplied)
    return Side(AttributeKernel.of(encoding, supplied, weight), (1 - weight) * history, (1 - weight) * (1 - history))


def _gaussian(side: Side, candidates: dict[int, Floats], bandwidth: float) -> Side:
    return Side(side.kernel.gaussian(np.array(list(candidates.values())), bandwidth), side.history, side.dirac)


def _user_landmarks(shard: UserShard, kernel: AttributeKernel, count: int) -> dict[int, Floats]:
    return landmark_candidates(kernel, shard.users.labels, count)


def _units(dataset: Dataset, statistics: RatingStatistics, settings: SpectralSettings) -> Units:
    scale = dataset.scale
    averaged = dataset.settings.duplicates == "mean"
    if not settings.loss_function.two_valued:
        return Units(
            scale,
            statistics.biases.mean * settings.biases,
            statistics.biases.noise if settings.standardize else 1.0,
            0.0,
            0.0,
        )
    if not scale.two_valued:
        raise InputError(
            f'loss "{settings.loss}" needs ratings with exactly two values, but these run from {scale}. '
            "Use the squared or huber loss, or turn the ratings into 0 and 1."
            + (" If averaging repeats made the others, set duplicates to max." if averaged else "")
        )
    sharpness = 3.0 if settings.loss == "hinge" else 1.0
    share = np.clip((statistics.biases.mean - scale.low) / (scale.high - scale.low), 1e-6, 1 - 1e-6)
    offset = float(logit(share)) / sharpness * settings.biases
    return Units(scale, (scale.low + scale.high) / 2, (scale.high - scale.low) / 2, offset, sharpness)
