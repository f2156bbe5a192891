"""What everyone's lists hold, whatever the test says: for coverage, novelty and diversity."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.batches import chunks
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.request import Lists


class Shown(NamedTuple):
    """Sums over the lists, which can be added over shards."""

    counts: Ints  # per item, the lists that hold it
    lists: int
    varied: int  # lists with at least two items of the head
    distances: float  # the mean cosine distance within each of those

    @classmethod
    def of(cls, lists: Lists, pipeline: Pipeline) -> "Shown":
        count = len(pipeline.scorer.catalogue)
        factors = pipeline.exposure.item_factors
        lengths = np.linalg.norm(factors, axis=1)
        head = lists.take(lists.items < len(factors))
        head = head.take(lengths[head.items] > 0)
        members = sp.csr_matrix(
            (1 / lengths[head.items], (head.rows, head.items)), (lists.rows.max(initial=0) + 1, len(factors))
        )
        members = members[members.getnnz(1) > 1]
        sizes = members.getnnz(1)
        squares = [((members[part] @ factors) ** 2).sum(1) for part in chunks(members.shape[0], 10_000)]
        cosines = (np.concatenate([[], *squares]) - sizes) / (sizes * (sizes - 1))
        counts = np.bincount(lists.items, minlength=count)[:count]
        return cls(counts, int((lists.ranks == 1).sum()), len(sizes), float((1 - cosines).sum()))

    def figures(self, item_users: Floats, users: int) -> dict[str, float | None]:
        """Returns the lists' novelty and diversity. Novelty is the mean self-information of a listed item, in bits."""
        bits = -np.log2(np.maximum(item_users, 1) / users)
        total = self.counts.sum()
        return {
            "novelty": float(self.counts @ bits / total) if total else None,
            "diversity": self.distances / self.varied if self.varied else None,
            "users_with_a_list": self.lists,
        }
