"""Items that are like a history's by their attributes, or by their text."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.numerics.sparse import row_numbers
from sparkcf.core.stored import stored
from sparkcf.core.users import Items
from sparkcf.features.encoding import PRESENT, REAL
from sparkcf.models.predictor import extended
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals.data import SignalData
from sparkcf.ranking.signals.signal import Signal

ATTRIBUTES = "attributes"
TEXT = "text"
_RARITY_OF_A_NUMBER = 2
_COMMON_TAG_SHARE = 0.02  # a tag that more of the items have is multiplied sooner as a dense row


@stored("signal.attributes", "rows rarity prominence tags crowd")
@dataclass(frozen=True)
class Attributes(Signal):
    """The cosine between two items' attributes, in which rare values count most. It needs no events of the item's."""

    rows: Sparse  # (items, tags), of length 1
    rarity: Floats  # per tag: its inverse document frequency
    prominence: Floats  # per item; it orders items that are alike in every attribute
    tags: Ints | None = None  # those that it reads, if not all
    crowd: Floats | None = None  # the sum of the rows, if an item that is like many others is to count for less

    @classmethod
    def of(cls, tags: Sparse, sorts: Ints, counts: Floats, read: Ints | None = None) -> "Attributes":
        if read is not None:
            tags = tags[:, read]
            sorts = sorts[read]
        rarity = np.log(tags.shape[0] / np.maximum(tags.getnnz(0), 1))
        rarity = rarity.astype(np.float32)
        rarity[sorts == REAL] = _RARITY_OF_A_NUMBER
        rarity[sorts == PRESENT] = 0
        prominence = ((counts + 1) ** 0.1).astype(np.float32)
        return cls(unit_rows(tags, rarity), rarity, prominence, read)

    def favouring_the_distinctive(self) -> "Attributes":
        """Returns a signal for text, where common words would make some items near to every history."""
        crowded = replace(self, crowd=np.asarray(self.rows.sum(0)).ravel())
        return replace(crowded, prominence=self.prominence * crowded._distinction(self.rows))

    def _distinction(self, rows: Sparse) -> Floats:
        if self.crowd is None:
            return np.ones(rows.shape[0], np.float32)
        return (1 + rows @ self.crowd) ** np.float32(-0.5)

    def retrieve(self, queries: Queries, pool: Pool) -> Floats:
        common, dense, sparse = self._all_columns if pool.is_whole else pool.prepared(self, self._columns)
        profiles = queries.pairs.matrix(queries.overall) @ self.rows
        scores = profiles[:, common].toarray() @ dense
        if sparse.nnz:
            rare = sp.coo_matrix(profiles @ sparse)
            scores[rare.row, rare.col] += rare.data
        return scores

    def retrieval_factors(self, items: Ints) -> Floats:
        return self.prominence[items]

    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        latest = queries.latest
        users, slots = candidates.items.shape
        profiles = self._by_user(latest.rows, latest.pairs.items, users).T @ latest.views
        listed = self._by_user(*candidates.pairs(), users)
        return (listed @ profiles).reshape(users, slots, -1).transpose(0, 2, 1)

    def with_items(self, items: Items) -> "Attributes":
        new = unit_rows(items.tags if self.tags is None else items.tags[:, self.tags], self.rarity)
        prominence = extended(self.prominence, self._distinction(new))
        return replace(self, rows=sp.vstack([self.rows, new], "csr"), prominence=prominence)

    @cached_property
    def _all_columns(self) -> tuple[Ints, Floats, Sparse]:
        return self._columns(slice(None))

    def _columns(self, items: Ints | slice) -> tuple[Ints, Floats, Sparse]:
        """Returns (tags, items) times the prominence: the common tags, their dense rows, and a sparse rest."""
        columns = sp.csr_matrix((sp.diags(self.prominence[items]) @ self.rows[items]).T)
        is_common = columns.getnnz(1) > _COMMON_TAG_SHARE * columns.shape[1]
        rest = sp.diags((~is_common).astype(np.float32)) @ columns
        return np.flatnonzero(is_common), columns[is_common].toarray(), rest

    def _by_user(self, rows: Ints, items: Ints, users: int) -> Sparse:
        """Returns the items' rows, each in its own user's block of columns, so that one product serves all users."""
        chosen = self.rows[items]
        width = len(self.rarity)
        columns = chosen.indices + (rows * width).astype(np.int32)[row_numbers(chosen.indptr)]
        return sp.csr_matrix((chosen.data, columns, chosen.indptr), (len(items), users * width))


def fit_attributes(data: SignalData) -> Attributes | None:
    return _of_tags(data, ~data.dataset.tag_encoding.is_word)


def fit_text(data: SignalData) -> Attributes | None:
    signal = _of_tags(data, data.dataset.tag_encoding.is_word)
    return signal.favouring_the_distinctive() if signal else None


def _of_tags(data: SignalData, read: Bools) -> Attributes | None:
    if not read.any():
        return None
    return Attributes.of(data.dataset.items.tags, data.dataset.tag_encoding.sorts, data.counts, np.flatnonzero(read))


def unit_rows(tags: Sparse, rarity: Floats) -> Sparse:
    rows = sp.csr_matrix(tags @ sp.diags(rarity))
    rows.eliminate_zeros()
    lengths = np.sqrt(np.asarray(rows.power(2).sum(1)).ravel()) + 1e-9
    return sp.csr_matrix(sp.diags(1 / lengths) @ rows, dtype=np.float32)
