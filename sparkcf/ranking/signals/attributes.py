"""Items that are like a history's by their attributes, or by their text."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.caching import PicklesOnlyFields
from sparkcf.core.numerics.compiled import compiled, laid_out
from sparkcf.core.numerics.sparse import CsrArrays, chosen_rows, kept_pointers, product, row_numbers, scatter_add
from sparkcf.core.stored import stored
from sparkcf.core.users import Items
from sparkcf.features.encoding import PRESENT, REAL
from sparkcf.models.predictor import extended, numbered
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.queries import Queries
from sparkcf.ranking.retrieval.pool import Pool
from sparkcf.ranking.signals import loops
from sparkcf.ranking.signals.data import SignalData
from sparkcf.ranking.signals.signal import Signal

ATTRIBUTES = "attributes"
TEXT = "text"
_RARITY_OF_A_NUMBER = 2
_COMMON_TAG_SHARE = 0.02  # a tag that more of the items have is multiplied sooner as a dense row


class _Columns(NamedTuple):
    """A pool's (tags, items), times each item's prominence."""

    places: Ints  # per tag, its row in `common`, or -1 if it is rare
    common: Floats
    rare: Sparse


@stored("signal.attributes", "rows rarity prominence tags crowd")
@dataclass(frozen=True)
class Attributes(Signal, PicklesOnlyFields):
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
        places, common, rare = self._all_columns if pool.is_whole else pool.prepared(self, self._columns)
        profiles = queries.profiles.get(self, lambda: queries.pairs.matrix(queries.overall) @ self.rows)
        of_common = np.zeros((len(queries), len(common) + 1), profiles.dtype)  # the last column takes the rare tags
        of_common[row_numbers(profiles.indptr), places[profiles.indices]] = profiles.data
        scores = of_common[:, :-1] @ common
        if rare.nnz:
            _add_product(profiles, rare, scores)
        return scores

    def retrieval_factors(self, items: Ints) -> Floats:
        return self.prominence[items]

    def score(self, queries: Queries, candidates: Candidates) -> Floats:
        latest = queries.latest
        users, slots = candidates.items.shape
        seen = self._by_user(latest.rows, latest.pairs.items)
        profiles = np.zeros((users * len(self.rarity), latest.views.shape[1]), np.float32)
        scatter_add(profiles, seen.indices[:, None], seen.data[:, None], latest.views.take(row_numbers(seen.indptr), 0))
        listed = self._by_user(*candidates.pairs())
        return product(listed, profiles).reshape(users, slots, -1).transpose(0, 2, 1)

    def with_items(self, items: Items) -> "Attributes":
        new = unit_rows(items.tags if self.tags is None else items.tags[:, self.tags], self.rarity)
        prominence = extended(self.prominence, self._distinction(new))
        return replace(self, rows=sp.vstack([self.rows, new], "csr"), prominence=prominence)

    @cached_property
    def _all_columns(self) -> _Columns:
        return self._columns(slice(None))

    def _columns(self, items: Ints | slice) -> _Columns:
        items = numbered(items, len(self.prominence))
        values, tags, indptr = chosen_rows(self.rows, items)
        columns = row_numbers(indptr)
        values = values * self.prominence[items][columns]
        is_common = np.bincount(tags, minlength=len(self.rarity)) > _COMMON_TAG_SHARE * len(items)
        places = np.where(is_common, is_common.cumsum() - 1, -1)

        is_dense = is_common[tags]
        common = np.zeros((is_common.sum(), len(items)), values.dtype)
        common[places[tags[is_dense]], columns[is_dense]] = values[is_dense]
        rare = values[~is_dense], tags[~is_dense], kept_pointers(indptr, ~is_dense)
        return _Columns(places, common, sp.csc_matrix(rare, (len(self.rarity), len(items))).tocsr())

    def _by_user(self, rows: Ints, items: Ints) -> CsrArrays:
        """Returns the items' rows, each in its own user's block of columns, so that one product serves all users."""
        chosen = chosen_rows(self.rows, items)
        width = len(self.rarity)
        columns = chosen.indices + (rows * width).astype(np.int32)[row_numbers(chosen.indptr)]
        return chosen._replace(indices=columns)


def _add_product(left: Sparse, right: Sparse, total: Floats) -> None:
    if loop := compiled(loops.add_product, exact=True):
        layouts = laid_out(np.int32, left.indptr, left.indices, right.indptr, right.indices)
        loop(*layouts, left.data, right.data, np.zeros(total.shape[1], total.dtype), total)
        return
    summed = left @ right
    total[row_numbers(summed.indptr), summed.indices] += summed.data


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
