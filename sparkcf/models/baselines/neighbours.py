"""`knn`: the biases, plus a similarity-weighted mean of the nearest neighbours' deviations from them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparkcf.arrays import Floats, Ints, Sparse
from sparkcf.data.dataset import Dataset
from sparkcf.data.users import Items, Users, UserShard, with_values
from sparkcf.engine.batches import chunks
from sparkcf.errors import InputError
from sparkcf.models.groundwork import Groundwork, user_biases
from sparkcf.models.predictor import Fit, Predictor, before_last
from sparkcf.models.validation import validate
from sparkcf.settings import Settings, setting

MOST_RATINGS = 5_000_000
_CELLS_PER_BLOCK = 4_000_000


@dataclass(frozen=True)
class KnnSettings(Settings):
    side: str = setting("user", "Whether the neighbours are users or items.", choices=("user", "item"))
    neighbours: int = setting(200, "Neighbours kept for each user or item.", low=1, high=5000)
    damping: float = setting(0.15, "Added to the sum of weights, so that few neighbours say little.", low=1e-6)


@dataclass(frozen=True)
class KnnPredictor(Predictor):
    """A user's state is their bias."""

    mean: float
    item_bias: Floats
    by_user: bool
    table: Sparse  # every user's deviations; or, for each item, its neighbours' similarities
    neighbours: int
    damping: float

    def states(self, users: Users) -> Floats:
        return user_biases(users, self.mean, self.item_bias)[:, None]

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        chosen, rows = np.unique(rows, return_inverse=True)
        predictions = np.empty(len(rows), np.float32)
        for part in chunks(len(chosen), max(1, _CELLS_PER_BLOCK // max(self.table.shape))):
            here = (rows >= part.start) & (rows < part.stop)
            predictions[here] = self.matrix(users[chosen[part]])[rows[here] - part.start, items[here]]
        return predictions

    def matrix(self, users: Users) -> Floats:
        mine = deviations(users, self.mean, self.item_bias)[:, : self.table.shape[1]]
        if self.by_user:
            similarity = _cosines(mine, self.table)
            similarity[similarity > 0.9999] = 0  # the user's own row
            weights = _nearest(similarity, self.neighbours)
            sums, mass = weights @ self.table, weights @ _pattern(self.table)
        else:
            sums, mass = mine @ self.table.T, _pattern(mine) @ self.table.T
        matrix = self.mean + users.state + self.item_bias
        matrix[:, : sums.shape[1]] += sums.toarray() / (mass.toarray() + self.damping)
        return matrix

    def with_items(self, items: Items) -> Predictor:
        return replace(self, item_bias=before_last(self.item_bias, len(items)))


def fit_knn(dataset: Dataset, ground: Groundwork, settings: KnnSettings, _: Any) -> Fit:
    if dataset.summary["ratings"] > MOST_RATINGS:
        raise InputError(f"knn holds every rating in one place, and is limited to {MOST_RATINGS:,}. Use spectral.")
    item_bias, by_user = np.append(ground.item_bias, 0).astype(np.float32), settings.side == "user"

    def predictor(everything: bool) -> KnnPredictor:
        table = sp.vstack(dataset.shards.total(_deviations, everything, ground.mean, item_bias), "csr")
        if not by_user:
            table = _item_neighbours(table.T.tocsr(), settings.neighbours)
        return KnnPredictor(ground.mean, item_bias, by_user, table, settings.neighbours, settings.damping)

    checked = predictor(False)
    return Fit(predictor(True), checked, validate(dataset, checked))


def deviations(users: Users, mean: float, item_bias: Floats) -> Sparse:
    ratings, user_bias = users.ratings, user_biases(users, mean, item_bias)
    rest = ratings.data - mean - item_bias[ratings.indices] - np.repeat(user_bias, users.counts)
    return with_values(ratings, rest.astype(np.float32))


def _deviations(shard: UserShard, everything: bool, mean: float, item_bias: Floats) -> list[Sparse]:
    return [deviations(shard.visible(everything), mean, item_bias)]


def _item_neighbours(by_item: Sparse, neighbours: int) -> Sparse:
    blocks = []
    for part in chunks(by_item.shape[0], max(1, _CELLS_PER_BLOCK // by_item.shape[0])):
        similarity = _cosines(by_item[part], by_item)
        np.fill_diagonal(similarity[:, part], 0)
        blocks.append(_nearest(similarity, neighbours))
    return sp.vstack(blocks, "csr")


def _cosines(left: Sparse, right: Sparse) -> Floats:
    lengths = [np.sqrt(np.asarray(each.power(2).sum(1)).ravel()) + 1e-12 for each in (left, right)]
    return (right @ left.T).toarray().T / lengths[0][:, None] / lengths[1]


def _nearest(similarity: Floats, neighbours: int) -> Sparse:
    cut = max(similarity.shape[1] - neighbours, 0)
    least = np.maximum(np.partition(similarity, cut, axis=1)[:, cut, None], 0)
    return sp.csr_matrix(similarity * (similarity >= least))


def _pattern(matrix: Sparse) -> Sparse:
    return with_values(matrix, np.ones(matrix.nnz, np.float32))
