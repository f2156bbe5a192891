"""The spectral model on events, where every pair is a 1 or a 0."""

import logging
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.progress import Progress
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users, UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.predictor import Fit, Predictor, extended, paired_dots
from sparkcf.models.spectral.problem import Side, kernel_sides
from sparkcf.models.spectral.settings import SpectralSettings
from sparkcf.models.spectral.shrinkage import Subspace, shrink
from sparkcf.models.statistics.fitting import Statistics
from sparkcf.models.statistics.spectrum import Spectrum
from sparkcf.models.validation import validate_lists

log = logging.getLogger(__name__)

# Lambda is tried at the singular values in these places, as shares of the rank. The first serves with no validation.
_PLACES = (1.0, 0.25, 0.5, 2.0)

EventFindings = TypedDict("EventFindings", {"lambda": float, "effective_rank": int})


@stored("spectral.events", "users items table scale user_map item_map fold average_user")
@dataclass(frozen=True)
class EventSpectral(Predictor):
    """A user's state is their factors, scaled so that a product with an item's is the fitted 1 or 0."""

    users: Side
    items: Side
    table: Floats  # (items, rank), scaled in the same way
    scale: Floats  # per item: what N divides its column by
    user_map: Floats  # from a user's features to what their factors are drawn towards
    item_map: Floats
    fold: Floats  # (2, rank, rank): the ridge regression, for the user's row of N and for that prior
    average_user: Floats

    def states(self, users: Users) -> Floats:
        pairs = users.interactions
        row_scale = np.maximum(users.counts, 1).astype(np.float32)[:, None] ** 0.25
        features = self.users.kernel.features(users)
        seen = pairs.matrix(self.scale[pairs.items] ** -2) @ self.table
        prior = features @ self.user_map
        states = seen @ self.fold[0] + row_scale * (prior @ self.fold[1])
        new = users.counts == 0
        states[new] = np.where(features[new].getnnz(1)[:, None] > 0, prior[new], self.average_user)
        return states

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        return np.tanh(paired_dots(users.state, rows, self.table, items))  # unlike clipping, it keeps the order

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        return np.tanh(users.state @ self.table[items].T)

    def with_items(self, items: Items) -> Predictor:
        table = extended(self.table, self.items.kernel.features(items) @ self.item_map)
        return replace(self, table=table, scale=extended(self.scale, np.ones(len(items))))

    def average_item(self) -> Predictor:
        return replace(self, table=np.zeros_like(self.table[:1]))

    def average_state(self) -> Floats | None:
        return self.average_user if len(self.user_map) else None

    def reads_item_attributes(self) -> bool:
        return len(self.item_map) > 0

    def item_vectors(self) -> Floats:
        return self.table


def fit_on_events(
    dataset: Dataset, statistics: Statistics, settings: SpectralSettings, warm: float | None
) -> Fit[float]:
    """Shrinks the spectrum by the lambda that validates best. A warm start is that lambda's place in the spectrum."""
    if settings.loss != "squared":
        raise InputError("on events, spectral takes the squared loss only. Leave loss out.")
    if settings.history:
        log.warning("history is not used on events, where the history kernel would hold the very pairs to predict.")
    sides = kernel_sides(dataset, settings, 0.0)
    values = np.sqrt(statistics.spectrum.squares)
    places: tuple[float, ...] = _PLACES if dataset.totals.held_out else _PLACES[:1]
    if warm:
        places = (warm,)
    at_places = [float(values[min(int(each * settings.rank), len(values) - 1)]) for each in places]
    strengths = [settings.lambda_] if settings.lambda_ else [min(each, 0.5 * values[0]) for each in at_places]
    place_of = dict(zip(map(float, strengths[::-1]), places[: len(strengths)][::-1]))
    strengths = list(dict.fromkeys(map(float, strengths)))
    progress = Progress("spectral", len(strengths), dataset.task.metric)
    candidates = _solved(dataset, statistics.spectrum, sides, settings, strengths, everything=False)
    figures = validate_lists(dataset, [*candidates])
    for strength, figure in zip(strengths, figures):
        progress.epoch(figure, **{"lambda": strength})
    best = int(np.argmax([figure or 0 for figure in figures]))
    final = validated = candidates[best]
    if dataset.holds_out_much:
        final = _solved(
            dataset, statistics.served_spectrum(dataset), sides, settings, [strengths[best]], everything=True
        )[0]
    findings = EventFindings({"lambda": strengths[best], "effective_rank": final.table.shape[1]})
    return Fit(final, validated, figures[best], progress.finish(), findings, place_of[strengths[best]], bool(warm))


def _solved(
    dataset: Dataset,
    spectrum: Spectrum,
    sides: tuple[Side, Side],
    settings: SpectralSettings,
    strengths: list[float],
    everything: bool,
) -> list[EventSpectral]:
    gram, sums, count = dataset.shards.aggregate(_user_moments, spectrum.probe(), sides[0], everything)
    features = sides[1].kernel.features(dataset.items)
    seen = spectrum.counts > 0
    observed = sp.diags(seen.astype(np.float32)) @ features  # a newcomer's zeros say nothing of it
    width = len(spectrum.squares)
    vectors = spectrum.vectors
    users = Subspace.of(gram, width, sides[0].dirac)
    items = Subspace.of(_gram(vectors, observed), width, sides[1].dirac)
    solved = []
    for strength in strengths:
        factors = shrink(users, items, settings.penalty_function, strength, settings.rank)
        fitted = factors.items * items.roots[:, None]
        item_map = items.feature_map(factors.items)
        table = vectors @ (items.basis @ fitted)[:width] + observed @ (items.basis @ fitted)[width:]
        table[~seen] = features[~seen] @ item_map
        squares = fitted.T @ fitted
        ridge = np.diag(factors.ridge / max(sides[0].dirac, 1e-9))
        inverse = np.linalg.inv(squares + ridge)
        average = sums @ users.basis @ (factors.users * users.roots[:, None]) / count
        solved.append(
            EventSpectral(
                users=sides[0],
                items=sides[1],
                table=np.asarray(table * spectrum.column_scale, np.float32),
                scale=spectrum.column_scale[:, 0],
                user_map=users.feature_map(factors.users).astype(np.float32),
                item_map=item_map.astype(np.float32),
                fold=np.array([inverse, ridge @ inverse], np.float32),
                average_user=average.astype(np.float32),
            )
        )
    return solved


def _user_moments(shard: UserShard, probe: Floats, side: Side, everything: bool) -> tuple[Floats, Floats, int]:
    """Returns the Gram matrix and sums of the columns N V and the features, and the number of users with events."""
    users = shard.visible(everything)
    users = replace(users, events=None)[np.flatnonzero(users.counts)]
    image = (users.interactions.pattern() @ probe) / users.counts.astype(np.float32)[:, None] ** 0.25
    features = side.kernel.features(users)
    return _gram(image, features), np.r_[image.sum(0, np.float64), features.T @ np.ones(len(users))], len(users)


def _gram(dense: Floats, features: sp.csr_matrix) -> Floats:
    dense = dense.astype(np.float64)
    features = features.astype(np.float64)
    cross = features.T @ dense
    return np.block([[dense.T @ dense, cross.T], [cross, (features.T @ features).toarray()]])
