"""What a reranker learns from."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.metrics import ndcg_of_hits
from sparkcf.ranking.features.matrix import Features

QUERIES_PER_PASS = 128  # the design matrix of all the examples would be large, so it is made for this many at a time
QUERIES_FOR_MOMENTS = 256  # enough to measure the mean and the spread of each column


@dataclass(frozen=True)
class Examples:
    """Queries with at least one hit among their candidates."""

    features: Features
    hits: Bools  # (queries, slots)
    items: Ints  # in each slot

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, rows: slice | Ints) -> "Examples":
        return Examples(self.features.take(rows), self.hits[rows], self.items[rows])

    @property
    def targets(self) -> Floats:
        """Returns the weight of each hit in the loss. A query with n hits counts sqrt(n) in all."""
        return self.hits / np.sqrt(self.hits.sum(1, keepdims=True, dtype=np.float32))

    def ndcg(self, logits: Floats, relevant: Ints) -> Floats:
        """Returns each query's nDCG@10 in the order of these logits. `relevant` counts its items to find."""
        order = np.argsort(np.where(self.features.filled, -logits, np.inf), kind="stable")
        return ndcg_of_hits(np.take_along_axis(self.hits, order, 1), relevant)
