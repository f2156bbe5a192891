"""Ranking by exposure x P(good): how likely a user is to see an item, by a truncated SVD, and to rate it well."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.stored import stored
from sparkcf.core.users import Users
from sparkcf.dataset.dataset import Dataset
from sparkcf.features.encoding import has_labels
from sparkcf.models.predictor import extended
from sparkcf.models.scorer import Scorer
from sparkcf.models.statistics.spectrum import Spectrum
from sparkcf.ranking.rankers.ranker import BoundedRanker, item_tiles
from sparkcf.ranking.request import Request

# Every item keeps this share of its popularity, which orders the items that a history says nothing about.
_LEAST_SHARE = 1e-3
_ATTRIBUTE_RIDGE = 10.0
# Factors that follow from attributes are those of like items, and include what each of those scores for its own users.
# Undiscounted, a new item would outrank the proven ones for everyone who has had one like it.
_NEW_ITEM_DISCOUNT = 0.1


@stored("exposure", "taste reach popularity by_attribute tail discount", taste="projection", reach="item_factors")
@dataclass(frozen=True)
class ExposureRanker(BoundedRanker):
    projection: Floats  # (items, directions): a user's vector is the sum of these over the items that they have seen
    item_factors: Floats  # (items, directions): its product with that vector is the exposure
    popularity: Floats  # the share of users who have seen each item
    by_attribute: Floats  # (labels + 1, directions + 1): a regression of the factors and the popularity on the labels
    tail: Sparse = None  # the labels of the items past `item_factors`, whose factors are made when they are needed
    discount: float = 1.0  # of the exposure of an item with no history

    @classmethod
    def of(cls, spectrum: Spectrum, labels: Sparse, raters: int) -> "ExposureRanker":
        projection, factors = spectrum.list_factors()
        is_seen = spectrum.counts > 0
        rows = np.column_stack([factors, spectrum.counts / raters]).astype(np.float32)
        design = _with_constant(labels)[is_seen]
        gram = (design.T @ design).toarray() + _ATTRIBUTE_RIDGE * np.eye(design.shape[1])
        by_attribute = np.linalg.solve(gram, design.T @ rows[is_seen]).astype(np.float32)
        rows[~is_seen] = _from_attributes(labels[~is_seen], by_attribute, 1 / raters)
        return cls(projection, rows[:, :-1].copy(), rows[:, -1].copy(), by_attribute, discount=_NEW_ITEM_DISCOUNT)

    def with_tail(self, labels: Sparse, popularity: Floats) -> "ExposureRanker":
        tail = labels if self.tail is None else sp.vstack([self.tail, labels], "csr")
        return replace(self, tail=tail, popularity=extended(self.popularity, popularity))

    def with_items(self, labels: Sparse) -> "ExposureRanker":
        if self.tail is not None:
            return self.with_tail(labels, np.full(labels.shape[0], self.popularity.min()))
        new = _from_attributes(labels, self.by_attribute, float(self.popularity.min()))
        return replace(
            self,
            projection=np.vstack([self.projection, np.zeros_like(new[:, :-1])]),
            item_factors=np.vstack([self.item_factors, new[:, :-1]]),
            popularity=np.concatenate([self.popularity, new[:, -1]]),
        )

    def factors_of(self, items: slice | Ints) -> Floats:
        """Returns the factors of items in rising order. A tail item's are its attributes', scaled by its popularity."""
        head = len(self.item_factors)
        if isinstance(items, slice):
            if items.stop <= head:
                return self.item_factors[items]
            items = np.arange(items.start, items.stop)
        tail = items[items >= head]
        if not len(tail):
            return self.item_factors[items]
        rows = _from_attributes(self.tail[tail - head], self.by_attribute, self._least_of_head)
        of_tail = rows[:, :-1] * np.minimum(self.popularity[tail] / rows[:, -1], 1)[:, None]
        return np.vstack([self.item_factors[items[items < head]], of_tail])

    def long_tail_factors(self, items: slice, long_tail: float) -> Floats:
        return long_tail_factors(self.popularity, items, long_tail)

    def discounts(self, scorer: Scorer, items: slice) -> Floats:
        return np.where(scorer.was_seen[items], np.float32(1), np.float32(self.discount))

    def ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        """Returns a function to the exposure, which is positive. For a user with no history it is the popularity."""
        vectors = self._vectors(users)

        def exposures(items: slice) -> Floats:
            popularity = self.popularity[items]
            exposure = vectors @ self.factors_of(items).T
            exposure[~vectors.any(1)] = popularity
            np.maximum(exposure, _LEAST_SHARE * popularity, out=exposure)
            exposure *= self.discounts(scorer, items)
            if request.long_tail:
                exposure *= self.long_tail_factors(items, request.long_tail)
            return exposure

        return exposures

    def tile_ceilings(self, scorer: Scorer, users: Users, request: Request) -> Callable[[slice], Floats]:
        """Returns a function to the bound that the Cauchy-Schwarz inequality gives."""
        lengths = np.linalg.norm(self._vectors(users), axis=1)

        def highest(items: slice) -> Floats:
            long_tail = self.long_tail_factors(items, request.long_tail)
            longest_factors = (self._factor_lengths[items] * long_tail).max()
            most_popular = (self.popularity[items] * long_tail).max()
            with_history = np.maximum(1.0001 * lengths * longest_factors, _LEAST_SHARE * most_popular)
            return np.where(lengths > 0, with_history, most_popular)

        return highest

    def tiles(self, scorer: Scorer) -> Sequence[Any]:
        in_order = item_tiles(len(self.popularity))
        return self._tiles_by_length if len(in_order) > 1 else in_order

    def scores(
        self, scorer: Scorer, users: Users, request: Request, rows: Ints, items: Ints, ceilings: Floats
    ) -> Floats:
        return ceilings.astype(np.float64) * scorer.chance_above(users, rows, items, request.good_from)

    def _vectors(self, users: Users) -> Floats:
        return users.seen.leading(len(self.projection)).pattern() @ self.projection

    @cached_property
    def _least_of_head(self) -> float:
        return float(max(self.popularity[: len(self.item_factors)].min(), 1e-12))

    @cached_property
    def _tiles_by_length(self) -> list[Ints]:
        """Returns tiles from the longest factors down. The first are small, since most lists need no others."""
        order = np.argsort(-self._factor_lengths, kind="stable")
        first, *others = (order[tile] for tile in item_tiles(len(order)))
        return [np.sort(tile) for tile in (*np.split(first, [len(first) // 8, len(first) // 2]), *others)]

    @cached_property
    def _factor_lengths(self) -> Floats:
        tiles = item_tiles(len(self.popularity))
        return np.concatenate([np.linalg.norm(self.factors_of(tile), axis=1) for tile in tiles])


def exposure_of(dataset: Dataset, spectrum: Spectrum, counts: Floats) -> ExposureRanker:
    """Returns the ranker for the dataset's catalogue. `counts` has each item's users, among the spectrum's rows."""
    labels = dataset.items.labels
    raters = dataset.summary["raters"]
    head = dataset.head
    exposure = ExposureRanker.of(spectrum, labels[:head], raters)
    if dataset.has_tail:
        return exposure.with_tail(labels[head:], np.maximum(counts[head:], 0.5) / raters)
    return exposure


def long_tail_factors(popularity: Floats, items: slice, long_tail: float) -> Floats:
    """Returns what the setting `long_tail` multiplies these items' scores by."""
    if not long_tail:
        return np.ones((), np.float32)
    return (popularity[items] / popularity.mean() + np.float32(0.1)) ** np.float32(-long_tail)


def _with_constant(labels: Sparse) -> Sparse:
    return sp.hstack([labels, np.ones((labels.shape[0], 1), np.float32)], "csr")


def _from_attributes(labels: Sparse, by_attribute: Floats, least_popularity: float) -> Floats:
    """Returns each item's predicted factors, with its predicted popularity as the last column."""
    rows = (_with_constant(labels) @ by_attribute) * has_labels(labels)[:, None]
    rows[:, -1] = np.maximum(rows[:, -1], least_popularity / 2)
    return rows.astype(np.float32)
