"""How likely a user is to meet an item, from the leading directions of who rated what."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from sparkcf.arrays import Floats, Sparse
from sparkcf.data.encoding import has_labels
from sparkcf.data.users import with_values

_HALF_SHRUNK_DIRECTION = 25
# Every item keeps this share of its popularity, which orders the items that a history says nothing about.
_FLOOR = 1e-3
_ATTRIBUTE_RIDGE = 10.0


@dataclass(frozen=True)
class Spectrum:
    """Of N = rows^-1/4 S columns^-1/4, where S is 1 wherever there is a rating. N'N is close to V diag(squares) V'."""

    vectors: Floats  # V: (items, directions)
    squares: Floats
    counts: Floats

    @property
    def column_scale(self) -> Floats:
        return np.maximum(self.counts, 1).astype(np.float32)[:, None] ** 0.25


def gram_product(ratings: Sparse, block: Floats) -> Floats:
    """S' rows^-1/2 S block, for one shard's rows."""
    seen = with_values(ratings, np.ones(ratings.nnz, np.float32))
    row_weights = np.maximum(np.diff(seen.indptr), 1).astype(np.float32) ** -0.5
    return seen.T @ (row_weights[:, None] * (seen @ block))


def refined(spectrum: Spectrum, product: Floats) -> Spectrum:
    """The Nystrom approximation from one `gram_product` of `probe(spectrum)`, worth half a power step more."""
    product = (product / spectrum.column_scale).astype(np.float64)
    inner, rotation = np.linalg.eigh(spectrum.vectors.T @ product)
    kept = inner > 1e-5 * inner.max()
    whiten = rotation[:, kept] / np.sqrt(inner[kept])
    squares, rotation = np.linalg.eigh(whiten.T @ (product.T @ product) @ whiten)
    vectors = product @ (whiten @ rotation / np.sqrt(squares))[:, ::-1]
    return Spectrum(vectors.astype(np.float32), squares[::-1].astype(np.float32), spectrum.counts)


def probe(spectrum: Spectrum) -> Floats:
    return spectrum.vectors / spectrum.column_scale


@dataclass(frozen=True)
class Exposure:
    taste: Floats  # (items, directions): a user's vector is the sum of these over the items that they rated
    reach: Floats  # (items, directions): its product with that vector is the exposure
    popularity: Floats  # the share of users who rated each item
    by_attribute: Floats  # (units + 1, directions + 1): reach and popularity of an unrated item

    @classmethod
    def of(cls, spectrum: Spectrum, labels: Sparse, raters: int) -> "Exposure":
        squares, rated = spectrum.squares, spectrum.counts > 0
        half = squares[min(_HALF_SHRUNK_DIRECTION, len(squares), rated.sum() // 4 + 1) - 1]
        shrunk = spectrum.vectors * (squares / np.hypot(squares, half))
        known = np.column_stack([shrunk * spectrum.column_scale, spectrum.counts / raters]).astype(np.float32)
        design = _with_constant(labels)
        gram = (design[rated].T @ design[rated]).toarray() + _ATTRIBUTE_RIDGE * np.eye(design.shape[1])
        by_attribute = np.linalg.solve(gram, design[rated].T @ known[rated]).astype(np.float32)
        known[~rated] = _from_attributes(labels[~rated], by_attribute, 1 / raters)
        return cls(shrunk / spectrum.column_scale, known[:, :-1].copy(), known[:, -1].copy(), by_attribute)

    def with_items(self, labels: Sparse) -> "Exposure":
        new = _from_attributes(labels, self.by_attribute, float(self.popularity.min()))
        return replace(
            self,
            taste=np.vstack([self.taste, np.zeros_like(new[:, :-1])]),
            reach=np.vstack([self.reach, new[:, :-1]]),
            popularity=np.concatenate([self.popularity, new[:, -1]]),
        )

    def matrix(self, ratings: Sparse) -> Floats:
        """(users, items), positive. Popularity, for a user with no history."""
        vectors = with_values(ratings, np.ones(ratings.nnz, np.float32)) @ self.taste
        exposure = vectors @ self.reach.T
        exposure[~vectors.any(1)] = self.popularity
        return np.maximum(exposure, _FLOOR * self.popularity, out=exposure)


def _with_constant(labels: Sparse) -> Sparse:
    return sp.hstack([labels, np.ones((labels.shape[0], 1), np.float32)], "csr")


def _from_attributes(labels: Sparse, by_attribute: Floats, least_popularity: float) -> Floats:
    rows = (_with_constant(labels) @ by_attribute) * has_labels(labels)[:, None]
    rows[:, -1] = np.maximum(rows[:, -1], least_popularity / 2)
    return rows.astype(np.float32)
