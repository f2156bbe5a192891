"""A model's figure on the validation slice: its error on ratings, or its own lists' nDCG on events."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.holdout import Holdout, RatedPairs, judged_pairs
from sparkcf.core.metrics import NDCG, RMSE, ndcg_of_hits, squared_error
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.scale import Scale
from sparkcf.core.task import EVENTS
from sparkcf.core.users import Users, UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.predictor import Predictor

_CELLS_PER_BLOCK = 4_000_000
_LIST_LENGTH = 10


def judged_ratings(shard: UserShard, trained_items: Bools) -> RatedPairs:
    return judged_pairs(shard.users.ratings, shard.held_out, trained_items)


def predict_held_out(shard: UserShard, predictor: Predictor, trained_items: Bools) -> tuple[Floats, Floats]:
    """Returns the predictions of a shard's validation ratings, and those ratings."""
    rows, items, ratings = judged_ratings(shard, trained_items)
    if not len(rows):
        return ratings, ratings
    chosen, rows = np.unique(rows, return_inverse=True)
    users = shard.training()[chosen]
    return predictor.pairs(replace(users, states=predictor.states(users)), rows, items), ratings


def validate(dataset: Dataset, predictor: Predictor) -> float | None:
    """Returns the RMSE on the validation ratings, or None if there are none."""
    trained = dataset.totals.training_counts > 0
    return RMSE.value(dataset.shards.aggregate(_shard_error, predictor, trained, dataset.scale))


def _shard_error(shard: UserShard, predictor: Predictor, trained_items: Bools, scale: Scale) -> Floats:
    return squared_error(*predict_held_out(shard, predictor, trained_items), scale)


def judging_users(shard: UserShard) -> tuple[Users, Sparse]:
    """Returns the pasts of the users who have held-out events, and what those users went on to choose."""
    rows = np.flatnonzero(shard.wanted.getnnz(1))
    return shard.training()[rows], shard.wanted[rows]


class SpectrumLists(NamedTuple):
    """Lists by who saw what alone, as a yardstick. It has as much of a `Predictor` as `list_sums` asks for."""

    projection: Floats
    item_factors: Floats

    def states(self, users: Users) -> Floats:
        return users.seen.leading(len(self.projection)).pattern() @ self.projection

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        return users.state @ self.item_factors[items].T


def list_sums(predictor: Predictor | SpectrumLists, users: Users, wanted: Sparse) -> Floats:
    """Returns the sums of `NDCG`, for lists from as many of the catalogue's first items as `wanted` has."""
    item_count = wanted.shape[1]
    length = min(_LIST_LENGTH, item_count)
    total = 0.0
    for part in chunks(len(users), _CELLS_PER_BLOCK // item_count + 1):
        some = users[part]
        scores = predictor.matrix(replace(some, states=predictor.states(some)), slice(item_count))
        seen = some.interactions.leading(item_count)
        scores[seen.rows, seen.items] = -np.inf
        best = np.argpartition(scores, -length)[:, -length:]
        order = np.argsort(-np.take_along_axis(scores, best, 1), kind="stable")
        lists = np.take_along_axis(best, order, 1)
        hits = wanted[part][np.arange(len(some))[:, None], lists].toarray() > 0
        total += ndcg_of_hits(hits, wanted[part].getnnz(1)).sum()
    return np.array([len(users), total])


def validate_lists(dataset: Dataset, predictors: Sequence[Predictor | SpectrumLists]) -> list[float | None]:
    """Returns the nDCG of each predictor's own lists, on the catalogue's head."""
    hashes = dataset.items.vocabulary.hashes
    by_predictor = dataset.shards.aggregate(_shard_lists, predictors, dataset.holdout, hashes, dataset.head)
    return [NDCG.value(sums) for sums in by_predictor]


def _shard_lists(
    shard: UserShard, predictors: Sequence[Predictor | SpectrumLists], holdout: Holdout, item_hashes: Ints, head: int
) -> Floats:
    wanted = shard.wanted[:, :head]
    rows = np.flatnonzero(wanted.getnnz(1))
    users = shard.users[rows]
    if users.events is None:  # without its tail, a shard has only the pairs
        past = shard.training()[rows]
    else:
        held_out = holdout.rows(users.events, hash_ids(users.ids), item_hashes)
        past = EVENTS.with_history(users, users.events.kept(~held_out))
    return np.array([list_sums(each, past, wanted[rows]) for each in predictors])
