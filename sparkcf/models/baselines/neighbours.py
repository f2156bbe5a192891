"""`knn`: the biases, plus a similarity-weighted mean of the nearest neighbours' deviations from them."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import pattern, with_values
from sparkcf.core.setting_groups import ModelSettings
from sparkcf.core.settings import Ladder, setting
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users, UserShard
from sparkcf.dataset.dataset import Dataset
from sparkcf.errors import InputError
from sparkcf.models.baselines.factors import FactorPredictor
from sparkcf.models.predictor import Fit, Predictor, extended, numbered
from sparkcf.models.statistics.biases import BIAS_RIDGE, user_biases
from sparkcf.models.statistics.fitting import RatingStatistics
from sparkcf.models.validation import validate

MOST_RATINGS = 5_000_000
_CELLS_PER_BLOCK = 4_000_000


@dataclass(frozen=True)
class KnnSettings(ModelSettings):
    side: str = setting("user", "Whether the neighbours are users or items.", choices=("user", "item"))
    neighbours: int = setting(
        200, "Neighbours kept for each user or item.", low=1, high=5000, search=Ladder(11, (25, 50, 100, 200, 400, 800))
    )
    damping: float = setting(
        0.15,
        "Added to the sum of weights, so that few neighbours say little.",
        low=1e-6,
        search=Ladder(12, (0.02, 0.05, 0.15, 0.4, 1.0)),
    )


@stored("knn", "mean item_bias by_user table neighbours damping")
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
            predictions[here] = self.matrix(users[chosen[part]], slice(None))[rows[here] - part.start, items[here]]
        return predictions

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        mine = deviations(users, self.mean, self.item_bias)[:, : self.table.shape[1]]
        if self.by_user:
            similarity = _cosines(mine, self.table)
            similarity[similarity > 0.9999] = 0  # the user's own row
            weights = _nearest(similarity, self.neighbours)
            sums = weights @ self.table
            mass = weights @ pattern(self.table)
        else:
            sums = mine @ self.table.T
            mass = pattern(mine) @ self.table.T
        matrix = self.mean + users.state + self.item_bias[items]
        trained = numbered(items, len(self.item_bias))
        trained = trained[trained < sums.shape[1]]
        matrix[:, : len(trained)] += sums[:, trained].toarray() / (mass[:, trained].toarray() + self.damping)
        return matrix

    def with_items(self, items: Items) -> Predictor:
        return replace(self, item_bias=extended(self.item_bias, len(items)))

    def average_item(self) -> Predictor:
        return FactorPredictor(self.mean, 1.0, np.zeros((1, 1), np.float32), np.array([BIAS_RIDGE]))


def fit_knn(dataset: Dataset, statistics: RatingStatistics, settings: KnnSettings, _: None) -> Fit[None]:
    if dataset.summary["ratings"] > MOST_RATINGS:
        raise InputError(f"knn holds every rating in one place, and is limited to {MOST_RATINGS:,}. Use spectral.")
    item_bias = statistics.biases.by_item.astype(np.float32)
    by_user = settings.side == "user"

    def predictor(everything: bool) -> KnnPredictor:
        table = sp.vstack(dataset.shards.aggregate(_deviations, everything, statistics.biases.mean, item_bias), "csr")
        if not by_user:
            table = _item_neighbours(table.T.tocsr(), settings.neighbours)
        return KnnPredictor(statistics.biases.mean, item_bias, by_user, table, settings.neighbours, settings.damping)

    validated = predictor(False)
    return Fit(predictor(True), validated, validate(dataset, validated))


def deviations(users: Users, mean: float, item_bias: Floats) -> Sparse:
    ratings = users.ratings
    user_bias = user_biases(users, mean, item_bias)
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
