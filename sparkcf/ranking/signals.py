"""The signals that turn a history into a score for every item."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.sparse import row_numbers, row_pointers, scatter_add
from sparkcf.core.stored import stored
from sparkcf.core.users import Items
from sparkcf.features.encoding import PRESENT, REAL
from sparkcf.models.predictor import extended
from sparkcf.models.spectrum import Spectrum
from sparkcf.ranking.histories import Histories
from sparkcf.ranking.places import Shortlist

NEIGHBOURS, TAIL_NEIGHBOURS = 100, 10
TAIL, TEXT = "tail neighbours", "text"


class Signal(ABC):
    """One that has rows for only the catalogue's head gives the other items 0."""

    @abstractmethod
    def rough(self, histories: Histories) -> Floats:
        """(users, items), for choosing the shortlist."""

    @abstractmethod
    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        """(users, views, places). A user's are the same to the last bit whoever else is in the block."""

    def affinities(self, histories: Histories, shortlist: Shortlist) -> Floats | None:
        """(pairs, places): `scores` sums these over each history, by `weights_of`. None if it reads attributes."""
        return None

    def weights_of(self, histories: Histories) -> Floats:
        return histories.views

    def with_items(self, items: Items) -> "Signal":
        return self


class DenseSignal(Signal):
    """It has a score for most items."""

    @abstractmethod
    def among(self, items: Ints) -> Callable[[Histories], Floats]:
        """`rough`, for only these items."""

    def rough_at(self, histories: Histories, shortlist: Shortlist) -> Floats:
        """`rough`, as (users, places)."""
        return (self.scores(histories, shortlist) / histories.lengths[:, :, None]).sum(1)


class SparseSignal(Signal):
    """It has a score for few items."""

    @abstractmethod
    def votes(self, histories: Histories) -> Sparse:
        """`rough`, as a sparse matrix."""


@dataclass(frozen=True)
class Directions(DenseSignal):
    """A user's vector is the sum of `taste` over their items, and its product with `reach` is the score."""

    taste: Floats
    reach: Floats

    def rough(self, histories: Histories) -> Floats:
        scores = np.empty(histories.pairs.shape, np.float32)
        np.matmul(self.vectors(histories), self.reach.T, out=scores[:, : len(self.reach)])
        scores[:, len(self.reach) :] = 0
        return scores

    def among(self, items: Ints) -> Callable[[Histories], Floats]:
        reach = self.reach.take(items, 0, mode="clip") * (items < len(self.reach))[:, None]
        return lambda histories: self.vectors(histories) @ reach.T

    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        vectors = np.stack([self._vectors(histories, view) for view in histories.views.T], 1)
        scores = [mine @ self.reach.take(items, 0, mode="clip").T for mine, items in zip(vectors, shortlist.items)]
        return np.array(scores) * (shortlist.items < len(self.reach))[:, None]

    def affinities(self, histories: Histories, shortlist: Shortlist) -> Floats:
        pairs, head = histories.pairs, len(self.reach)
        products = [
            self.taste.take(had, 0, mode="clip") @ self.reach.take(items, 0, mode="clip").T
            for had, items in zip(np.split(pairs.items, pairs.indptr[1:-1]), shortlist.items)
        ]
        if head == pairs.item_count:
            return np.concatenate(products)
        return np.concatenate(products) * ((pairs.items < head)[:, None] & (shortlist.items < head)[histories.rows])

    def vectors(self, histories: Histories) -> Floats:
        """Whose products with `reach` are `rough`."""
        return self._vectors(histories, histories.overall)

    def _vectors(self, histories: Histories, weights: Floats) -> Floats:
        pairs, head = histories.pairs, len(self.taste)
        if head < pairs.item_count:
            pairs, weights = pairs.leading(head), weights[pairs.items < head]
        return pairs.matrix(weights) @ self.taste


@stored("signal.niche", "vectors scale")
@dataclass(frozen=True)
class Niche(DenseSignal):
    """Many directions of a matrix in which popularity counts for little, so that they find small communities."""

    vectors: Floats  # in half precision
    scale: Floats

    @classmethod
    def of(cls, spectrum: Spectrum, rank: int) -> "Niche":
        return cls(spectrum.vectors[:, :rank].astype(np.float16), spectrum.column_scale)

    def rough(self, histories: Histories) -> Floats:
        return self.directions.rough(histories)

    def among(self, items: Ints) -> Callable[[Histories], Floats]:
        return self.directions.among(items)

    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        return self.directions.scores(histories, shortlist)

    def affinities(self, histories: Histories, shortlist: Shortlist) -> Floats:
        return self.directions.affinities(histories, shortlist)

    def __reduce__(self) -> tuple[type, tuple[Floats, Floats]]:
        return Niche, (self.vectors, self.scale)

    @cached_property
    def directions(self) -> Directions:
        vectors = self.vectors.astype(np.float32)
        return Directions(vectors / self.scale, vectors * self.scale)


@stored("signal.links", "targets weights first")
@dataclass(frozen=True)
class Links(SparseSignal):
    """Each item of a history votes for a few others."""

    targets: Ints  # (items, links); spare places have the weight 0
    weights: Floats
    first: int = 0  # the item of the first row

    @classmethod
    def joined(cls, tables: list["Links"]) -> "Links":
        """In which each table's strongest links weigh the same."""
        if len(tables) == 1:
            return tables[0]
        weights = [each.weights / (each.weights.max(1).mean() + np.float32(1e-9)) for each in tables]
        return cls(np.hstack([each.targets for each in tables]), np.hstack(weights))

    def rough(self, histories: Histories) -> Floats:
        (latest, sources, entries), count = self._sources(histories), histories.pairs.item_count
        sums = np.zeros((len(histories) * count, 1), np.float32)
        cells = self.targets.take(sources, 0) + (latest.rows[entries] * np.int32(count))[:, None]
        scatter_add(sums, cells, self.weights.take(sources, 0), latest.overall[entries, None])
        return sums.reshape(len(histories), count)

    def votes(self, histories: Histories) -> Sparse:
        (latest, sources, entries), (count, width) = self._sources(histories), self.targets.shape
        indptr, links = row_pointers(latest.rows[entries], len(histories)), np.arange(count + 1) * width
        table = sp.csr_matrix((self.weights.ravel(), self.targets.ravel(), links), (count, histories.pairs.item_count))
        return sp.csr_matrix((latest.overall[entries], sources, indptr), (len(histories), count)) @ table

    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        latest, sources, entries = self._sources(histories)
        slots = shortlist.slots(latest.rows[entries, None], self.targets.take(sources, 0))
        return shortlist.summed(slots, self.weights.take(sources, 0), latest.views[entries])

    def affinities(self, histories: Histories, shortlist: Shortlist) -> Floats:
        (latest, sources, entries), width = self._sources(histories), shortlist.items.shape[1] + 1
        slots = shortlist.slots(rows := latest.rows[entries, None], self.targets.take(sources, 0))
        slots += (np.flatnonzero(histories.is_latest).astype(np.int32)[entries, None] - rows) * np.int32(width)
        sums = np.zeros((len(histories.rows) * width, 1), np.float32)
        scatter_add(sums, slots, self.weights.take(sources, 0), np.ones((len(sources), 1)))
        return sums.reshape(-1, width)[:, :-1]

    def _sources(self, histories: Histories) -> tuple[Histories, Ints, Bools | slice]:
        """The latest items, the rows of those that have links, and which entries those are."""
        latest, rows = histories.latest, histories.latest.pairs.items - np.int32(self.first)
        linked = (rows >= 0) & (rows < len(self.targets))
        return (latest, rows, slice(None)) if linked.all() else (latest, rows[linked], linked)


@stored("signal.own", "")
@dataclass(frozen=True)
class Own(SparseSignal):
    """The user's own past with the item."""

    def rough(self, histories: Histories) -> Floats:
        return self.votes(histories).toarray()

    def votes(self, histories: Histories) -> Sparse:
        return histories.pairs.matrix(np.sqrt(histories.own).sum(1))

    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        slots = shortlist.slots(histories.rows, histories.pairs.items)[:, None]
        return shortlist.summed(slots, np.ones(slots.shape), histories.own)

    def affinities(self, histories: Histories, shortlist: Shortlist) -> Floats:
        return (histories.pairs.items[:, None] == shortlist.items[histories.rows]).astype(np.float32)

    def weights_of(self, histories: Histories) -> Floats:
        return histories.own


@stored("signal.attributes", "rows rarity prominence tags crowd")
@dataclass(frozen=True)
class Attributes(DenseSignal):
    """The cosine between two items' attributes, in which rare values count most. It needs no events of the item's."""

    rows: Sparse  # (items, tags), of length 1
    rarity: Floats
    prominence: Floats  # orders items that are alike in every attribute
    tags: Ints | None = None  # those that it reads, if not all
    crowd: Floats | None = None  # the sum of the rows, if an item that is like many others is to count for less

    @classmethod
    def of(cls, tags: Sparse, sorts: Ints, counts: Floats, read: Ints | None = None) -> "Attributes":
        tags, sorts = (tags, sorts) if read is None else (tags[:, read], sorts[read])
        rarity = np.log(tags.shape[0] / np.maximum(tags.getnnz(0), 1))
        rarity = np.where(sorts == PRESENT, 0, np.where(sorts == REAL, 2, rarity)).astype(np.float32)
        return cls(_unit_rows(tags, rarity), rarity, ((counts + 1) ** 0.1).astype(np.float32), read)

    def favouring_the_distinctive(self) -> "Attributes":
        """For text, where common words would make some items near to every history."""
        crowded = replace(self, crowd=np.asarray(self.rows.sum(0)).ravel())
        return replace(crowded, prominence=self.prominence * crowded._distinction(self.rows))

    def _distinction(self, rows: Sparse) -> Floats:
        return np.ones(rows.shape[0], np.float32) if self.crowd is None else (1 + rows @ self.crowd) ** np.float32(-0.5)

    def rough(self, histories: Histories) -> Floats:
        return self._rough(self._all_columns, histories)

    def among(self, items: Ints) -> Callable[[Histories], Floats]:
        return partial(self._rough, self._columns(items))

    def rough_at(self, histories: Histories, shortlist: Shortlist) -> Floats:
        return super().rough_at(histories, shortlist) * self.prominence[shortlist.items]

    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        latest, (users, places) = histories.latest, shortlist.items.shape
        profiles = self._by_user(latest.rows, latest.pairs.items, users).T @ latest.views
        listed = self._by_user(np.repeat(np.arange(users), places), shortlist.items.ravel(), users)
        return (listed @ profiles).reshape(users, places, -1).transpose(0, 2, 1)

    def with_items(self, items: Items) -> Signal:
        new = _unit_rows(items.tags if self.tags is None else items.tags[:, self.tags], self.rarity)
        prominence = extended(self.prominence, self._distinction(new))
        return replace(self, rows=sp.vstack([self.rows, new], "csr"), prominence=prominence)

    def _rough(self, columns: tuple[Ints, Floats, Sparse], histories: Histories) -> Floats:
        profiles, (common, dense, sparse) = histories.pairs.matrix(histories.overall) @ self.rows, columns
        scores = profiles[:, common].toarray() @ dense
        if sparse.nnz and (rare := sp.coo_matrix(profiles @ sparse)).nnz:
            scores[rare.row, rare.col] += rare.data
        return scores

    @cached_property
    def _all_columns(self) -> tuple[Ints, Floats, Sparse]:
        return self._columns(slice(None))

    def _columns(self, items: Ints | slice) -> tuple[Ints, Floats, Sparse]:
        """(tags, items), with the prominence: the common tags and their rows, and all the others as a sparse matrix."""
        columns = sp.csr_matrix((sp.diags(self.prominence[items]) @ self.rows[items]).T)
        is_common = columns.getnnz(1) > columns.shape[1] / 50
        rest = sp.diags((~is_common).astype(np.float32)) @ columns
        return np.flatnonzero(is_common), columns[is_common].toarray(), rest

    def _by_user(self, rows: Ints, items: Ints, users: int) -> Sparse:
        """The items' rows, each in its own user's block of columns."""
        chosen, width = self.rows[items], len(self.rarity)
        columns = chosen.indices + (rows * width).astype(np.int32)[row_numbers(chosen.indptr)]
        return sp.csr_matrix((chosen.data, columns, chosen.indptr), (len(items), users * width))


def _unit_rows(tags: Sparse, rarity: Floats) -> Sparse:
    rows = sp.csr_matrix(tags @ sp.diags(rarity))
    rows.eliminate_zeros()
    lengths = np.sqrt(np.asarray(rows.power(2).sum(1)).ravel()) + 1e-9
    return sp.csr_matrix(sp.diags(1 / lengths) @ rows, dtype=np.float32)
