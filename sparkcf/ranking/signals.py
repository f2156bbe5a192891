"""The signals that turn a history into a score for every item."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.sparse import row_numbers, scatter_add
from sparkcf.core.stored import stored
from sparkcf.core.users import Items
from sparkcf.data.encoding import PRESENT, REAL
from sparkcf.models.predictor import extended
from sparkcf.models.spectrum import Spectrum
from sparkcf.ranking.histories import Histories

NEIGHBOURS = 100


@dataclass(frozen=True)
class Shortlist:
    items: Ints  # (users, places), in the catalogue's order
    real: Bools  # which places are filled
    item_count: int

    def slots(self, rows: Ints, items: Ints) -> Ints:
        """Each pair's number in a (users, places + 1) array. The spare place takes whatever is not listed."""
        return self._places.take(rows * np.int32(self.item_count) + items) + rows * np.int32(self.items.shape[1] + 1)

    def summed(self, slots: Ints, weights: Floats, vectors: Floats) -> Floats:
        """(users, columns, places): each row of `vectors`, added at its slots with its weights."""
        (users, places), columns = self.items.shape, vectors.shape[1]
        sums = np.zeros((users * (places + 1), columns), np.float32)
        scatter_add(sums, slots, weights, vectors)
        return sums.reshape(users, places + 1, columns)[:, :places].transpose(0, 2, 1)

    @cached_property
    def _places(self) -> Ints:
        places = np.full((len(self.items), self.item_count), self.items.shape[1], np.uint8)
        rows, filled = np.nonzero(self.real)
        places[rows, self.items[rows, filled]] = filled
        return places.ravel()


class Signal(ABC):
    @abstractmethod
    def rough(self, histories: Histories) -> Floats:
        """(users, items), for choosing the shortlist."""

    @abstractmethod
    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        """(users, views, places). A user's are the same to the last bit whoever else is in the block."""

    @abstractmethod
    def with_items(self, items: Items) -> "Signal": ...


@dataclass(frozen=True)
class Directions(Signal):
    """A user's vector is the sum of `taste` over their items, and its product with `reach` is the score."""

    taste: Floats
    reach: Floats

    def rough(self, histories: Histories) -> Floats:
        return (histories.pairs.matrix(histories.overall) @ self.taste) @ self.reach.T

    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        vectors = np.stack([histories.pairs.matrix(view) @ self.taste for view in histories.views.T], 1)
        return np.array([mine @ self.reach.take(items, 0).T for mine, items in zip(vectors, shortlist.items)])

    def with_items(self, items: Items) -> Signal:
        return Directions(extended(self.taste, len(items)), extended(self.reach, len(items)))


@stored("signal.niche", "vectors scale")
@dataclass(frozen=True)
class Niche(Signal):
    """Many directions of a matrix in which popularity counts for little, so that they find small communities."""

    vectors: Floats  # in half precision
    scale: Floats

    @classmethod
    def of(cls, spectrum: Spectrum, rank: int) -> "Niche":
        return cls(spectrum.vectors[:, :rank].astype(np.float16), spectrum.column_scale)

    def rough(self, histories: Histories) -> Floats:
        return self._directions.rough(histories)

    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        return self._directions.scores(histories, shortlist)

    def with_items(self, items: Items) -> Signal:
        return Niche(extended(self.vectors, len(items)), extended(self.scale, np.ones((len(items), 1))))

    def __reduce__(self) -> tuple[type, tuple[Floats, Floats]]:
        return Niche, (self.vectors, self.scale)

    @cached_property
    def _directions(self) -> Directions:
        vectors = self.vectors.astype(np.float32)
        return Directions(vectors / self.scale, vectors * self.scale)


@stored("signal.links", "targets weights")
@dataclass(frozen=True)
class Links(Signal):
    """Each item of a history votes for a few others."""

    targets: Ints  # (items, NEIGHBOURS); spare places have the weight 0
    weights: Floats

    @classmethod
    def joined(cls, tables: list["Links"]) -> "Links":
        """In which each table's strongest links weigh the same."""
        weights = [each.weights / (each.weights.max(1).mean() + np.float32(1e-9)) for each in tables]
        return cls(np.hstack([each.targets for each in tables]), np.hstack(weights))

    def rough(self, histories: Histories) -> Floats:
        latest, count = histories.latest, len(self.targets)
        sums, items = np.zeros((len(histories) * count, 1), np.float32), latest.pairs.items
        cells = self.targets.take(items, 0) + (latest.rows * np.int32(count))[:, None]
        scatter_add(sums, cells, self.weights.take(items, 0), latest.overall[:, None])
        return sums.reshape(len(histories), count)

    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        latest = histories.latest
        slots = shortlist.slots(latest.rows[:, None], self.targets.take(latest.pairs.items, 0))
        return shortlist.summed(slots, self.weights.take(latest.pairs.items, 0), latest.views)

    def with_items(self, items: Items) -> Signal:
        return replace(self, targets=extended(self.targets, len(items)), weights=extended(self.weights, len(items)))


@stored("signal.own", "")
@dataclass(frozen=True)
class Own(Signal):
    """The user's own past with the item."""

    def rough(self, histories: Histories) -> Floats:
        return histories.pairs.matrix(np.sqrt(histories.own).sum(1)).toarray()

    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        slots = shortlist.slots(histories.rows, histories.pairs.items)[:, None]
        return shortlist.summed(slots, np.ones(slots.shape), histories.own)

    def with_items(self, items: Items) -> Signal:
        return self


@stored("signal.attributes", "rows rarity prominence")
@dataclass(frozen=True)
class Attributes(Signal):
    """The cosine between two items' attributes, in which rare values count most. It needs no events of the item's."""

    rows: Sparse  # (items, tags), of length 1
    rarity: Floats
    prominence: Floats  # orders items that are alike in every attribute

    @classmethod
    def of(cls, tags: Sparse, sorts: Ints, counts: Floats) -> "Attributes":
        rarity = np.log(tags.shape[0] / np.maximum(tags.getnnz(0), 1))
        rarity = np.where(sorts == PRESENT, 0, np.where(sorts == REAL, 2, rarity)).astype(np.float32)
        return cls(_unit_rows(tags, rarity), rarity, ((counts + 1) ** 0.1).astype(np.float32))

    def rough(self, histories: Histories) -> Floats:
        profiles = histories.pairs.matrix(histories.overall) @ self.rows
        common, dense, sparse = self._columns
        scores = profiles[:, common].toarray() @ dense
        if (rare := sp.coo_matrix(profiles @ sparse)).nnz:
            scores[rare.row, rare.col] += rare.data
        return scores

    def scores(self, histories: Histories, shortlist: Shortlist) -> Floats:
        latest, (users, places) = histories.latest, shortlist.items.shape
        profiles = self._by_user(latest.rows, latest.pairs.items, users).T @ latest.views
        listed = self._by_user(np.repeat(np.arange(users), places), shortlist.items.ravel(), users)
        return (listed @ profiles).reshape(users, places, -1).transpose(0, 2, 1)

    def with_items(self, items: Items) -> Signal:
        rows = sp.vstack([self.rows, _unit_rows(items.tags, self.rarity)], "csr")
        return Attributes(rows, self.rarity, extended(self.prominence, np.ones(len(items))))

    @cached_property
    def _columns(self) -> tuple[Ints, Floats, Sparse]:
        """(tags, items), with the prominence: the common tags and their rows, and all the others as a sparse matrix."""
        columns = sp.csr_matrix((sp.diags(self.prominence) @ self.rows).T)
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
