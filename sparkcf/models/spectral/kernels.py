"""Kernels as explicit features: `features @ features.T` is the Gram matrix, which is never formed."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse, Strings
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import with_values
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.features.encoding import PRESENT, Encoding, has_labels


@stored("spectral.kernel", "columns attribute_scale supplied_scale landmarks root sharpness")
@dataclass(frozen=True)
class AttributeKernel:
    """The attribute kernel, the supplied one, or their mean, times its weight."""

    columns: Ints  # the units of the encoding that it reads
    attribute_scale: float
    supplied_scale: float
    landmarks: Floats | None = None  # for the Gaussian kernel
    root: Floats | None = None  # of the inverse of the landmarks' Gram matrix
    sharpness: float = 0.0

    @classmethod
    def of(cls, encoding: Encoding, supplied: bool, weight: float) -> "AttributeKernel":
        columns = np.flatnonzero(encoding.sorts != PRESENT)[: None if weight else 0]
        scale = float(np.sqrt(weight / max(bool(len(columns)) + supplied, 1)))
        return cls(columns, scale, scale * supplied)

    def gaussian(self, landmarks: Floats, bandwidth: float) -> "AttributeKernel":
        """Returns the Gaussian kernel by Nystrom's method. It is exact if every distinct row is a landmark."""
        distances = _squared_distances(landmarks.astype(np.float64), landmarks.astype(np.float64))
        sharpness = float(1 / max(distances.mean(), 1e-6) / bandwidth**2)
        spectrum, vectors = np.linalg.eigh(np.exp(-sharpness * distances))
        kept = spectrum > 1e-6 * spectrum.max()
        root = (vectors[:, kept] / np.sqrt(spectrum[kept])).astype(np.float32)
        return replace(self, landmarks=landmarks, root=root, sharpness=sharpness)

    def unit_rows(self, labels: Sparse) -> Sparse:
        chosen = labels[:, self.columns]
        lengths = np.sqrt(np.asarray(chosen.multiply(chosen).sum(1)).ravel())
        return with_values(chosen, chosen.data / np.repeat(np.maximum(lengths, 1e-12), np.diff(chosen.indptr)))

    def features(self, side: Users | Items) -> Sparse:
        rows = self.unit_rows(side.labels)
        if self.landmarks is not None and self.root is not None:
            dense = np.zeros((len(side), self.root.shape[1]), np.float32)
            for part in chunks(len(side), 4096):
                similarity = np.exp(-self.sharpness * _squared_distances(rows[part].toarray(), self.landmarks))
                dense[part] = similarity @ self.root
            rows = sp.csr_matrix(dense * has_labels(rows)[:, None])
        supplied = sp.csr_matrix(self.supplied_scale * side.kernel[:, : None if self.supplied_scale else 0])
        return sp.hstack([self.attribute_scale * rows, supplied], "csr", np.float32)

    def names(self, encoding: Encoding) -> Strings:
        """Returns the names of the leading features, which mean the same in tomorrow's data. The others have none."""
        return np.array(encoding.names, object)[self.columns[: 0 if self.landmarks is not None else None]]


def landmark_candidates(kernel: AttributeKernel, labels: Sparse, count: int) -> dict[int, Floats]:
    """Returns the distinct rows with the smallest hashes, which are the same however the rows are split."""
    candidates: dict[int, Floats] = {}
    rows = kernel.unit_rows(labels)
    rows = rows[has_labels(rows)]
    for part in chunks(rows.shape[0], 4096):
        dense = rows[part].toarray()
        hashes = pd.util.hash_pandas_object(pd.DataFrame(dense), index=False).tolist()
        candidates = fewest(count, candidates, dict(zip(hashes, dense)))
    return candidates


def fewest(count: int, left: dict[int, Floats], right: dict[int, Floats]) -> dict[int, Floats]:
    both = {**left, **right}
    return {key: both[key].copy() for key in sorted(both)[:count]}


def history_features(ratings: Sparse, weight: float) -> Sparse:
    """Returns rows whose products are the cosines between the users' sets of rated items, times the weight."""
    counts = np.diff(ratings.indptr)
    return with_values(ratings, np.repeat(np.sqrt(weight / np.maximum(counts, 1)).astype(np.float32), counts))


def _squared_distances(left: Floats, right: Floats) -> Floats:
    return np.maximum((left**2).sum(1)[:, None] + (right**2).sum(1) - 2 * left @ right.T, 0)
