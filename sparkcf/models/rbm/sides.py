"""Fitting the RBM with users or with items as its cases."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkcf.arrays import Floats, Ints, Sparse, Strings
from sparkcf.data.dataset import Dataset
from sparkcf.data.encoding import Encoding
from sparkcf.data.users import Users, UserShard, sorted_csr
from sparkcf.engine.batches import row_numbers
from sparkcf.models.groundwork import Groundwork
from sparkcf.models.predictor import Fit
from sparkcf.models.rbm.machine import case_states
from sparkcf.models.rbm.predictors import ItemSideRbm, UserSideRbm
from sparkcf.models.rbm.settings import RbmSettings
from sparkcf.models.rbm.training import Problem, train_machine

# The weights, their moving average, the best so far, Adam's moment, and the deltas and copies in flight.
_COPIES = 12


def fit_rbm(
    dataset: Dataset,
    _: Groundwork,
    settings: RbmSettings,
    warm: dict[str, Any] | None,
    labelled: bool = True,
    sparse: bool = False,
) -> Fit:
    encoding = dataset.user_encoding if settings.side == "user" else dataset.item_encoding
    problem = Problem(dataset.shards, dataset.items.ids, encoding if labelled else Encoding(), dataset.scale, sparse)
    if settings.side == "item":
        return _fit_item_side(dataset, problem, settings, warm)
    trained = train_machine(problem, settings, warm)
    predictor = UserSideRbm(
        trained.architecture, trained.weights, trained.newcomers, settings.estimate, settings.offsets
    )
    return Fit(predictor, predictor, trained.validation_rmse, trained.history, trained.findings, trained.warm)


def driver_bytes(dataset: Dataset, settings: RbmSettings) -> float:
    columns = len(dataset.items) if settings.side == "user" else dataset.totals.users
    directions = min(settings.directions if settings.ordinal else np.inf, len(dataset.scale.levels))
    return 4.0 * _COPIES * columns * directions * settings.hidden


def _fit_item_side(dataset: Dataset, problem: Problem, settings: RbmSettings, warm: dict[str, Any] | None) -> Fit:
    count, by_shard = dataset.shards.count, dataset.shards.total(_user_ids)
    user_ids = np.concatenate([by_shard[index] for index in range(count)])
    firsts = np.cumsum([0] + [len(by_shard[index]) for index in range(count)])
    build = partial(_item_shard, count, len(user_ids))
    with dataset.shards.regroup(_entries_by_item, build, firsts, dataset.items.labels) as shards:
        trained = train_machine(replace(problem, shards=shards, column_ids=user_ids), settings, warm)
        states = shards.total(_item_states, trained.weights, trained.architecture, settings.offsets)
    architecture = replace(trained.architecture, column_logits=trained.architecture.column_logits[-1:])
    weights = {name: trained.weights[name] for name in ("label", "hidden")}

    def predictor(everything: bool) -> ItemSideRbm:
        rows = np.zeros((len(dataset.items) + 1, len(architecture.basis) + settings.hidden), np.float32)
        for index in range(count):
            rows[:-1][index::count] = states[index, everything]
        unrated = (dataset.totals.counts if everything else dataset.totals.training_counts) == 0
        rows[:-1][unrated] = trained.newcomers.states(architecture.labels, dataset.items.labels[unrated])
        rows[-1] = trained.newcomers.average_state()
        by_user = user_ids, trained.weights["rating"]
        return ItemSideRbm(architecture, weights, trained.newcomers, settings.estimate, rows, by_user)

    return Fit(
        predictor(True), predictor(False), trained.validation_rmse, trained.history, trained.findings, trained.warm
    )


def _user_ids(shard: UserShard) -> dict[int, Strings]:
    return {shard.index: shard.users.ids}


def _entries_by_item(shard: UserShard, firsts: Ints, labels: Sparse) -> Iterator[tuple[int, Any]]:
    """Item i becomes case i // count of shard i % count. Shard 0 also sends each shard its items' labels."""
    ratings, count = shard.users.ratings, len(firsts) - 1
    columns = (row_numbers(ratings.indptr) + firsts[shard.index]).astype(np.int32)
    destination = (ratings.indices % count).astype(np.uint16)
    runs = np.split(np.argsort(destination, kind="stable"), np.cumsum(np.bincount(destination, minlength=count))[:-1])
    for index, run in enumerate(runs):
        entries = ratings.indices[run] // count, columns[run], ratings.data[run], shard.held_out[run]
        yield index, (shard.index, entries, labels[index::count] if shard.index == 0 else None)


def _item_shard(count: int, users: int, index: int, pieces: list[Any]) -> UserShard:
    pieces = sorted(pieces, key=lambda piece: piece[0])
    labels, (rows, columns, values, held) = pieces[0][2], map(np.concatenate, zip(*(piece[1] for piece in pieces)))
    order, cases = np.argsort(rows, kind="stable"), labels.shape[0]
    ratings = sorted_csr(rows[order], columns[order], values[order], (cases, users))
    return UserShard(index, Users(np.arange(cases) * count + index, ratings, labels, np.zeros((cases, 0))), held[order])


def _item_states(shard: UserShard, weights: Any, architecture: Any, offsets: bool) -> dict[tuple[int, bool], Floats]:
    return {
        (shard.index, everything): case_states(weights, architecture, shard.visible(everything), offsets)
        for everything in (False, True)
    }
