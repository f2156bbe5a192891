"""Fitting the items' values in rounds. Each round finds the users' scales, and from those the items' means."""

import math

import numpy as np

from sparkcf.core.arrays import Ints
from sparkcf.core.goal import Goal
from sparkcf.core.holdout import Holdout
from sparkcf.core.interactions import Interactions
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.ranking.value.item_values import ItemValues, ValueSums, valued_events, values_of

_ROUNDS = 5  # more change no list's value measurably


def fit_item_values(dataset: Dataset, holdout: Holdout) -> ItemValues | None:
    """Returns the values that the rows outside the holdout show, or None if all of those are blank or 0."""
    item_hashes = dataset.items.vocabulary.hashes
    with dataset.shards.map(_events_outside, holdout, item_hashes, dataset.goal).cached() as shards:
        count, log_sum = shards.aggregate(_log_sizes)
        if not count:
            return None
        values = ItemValues.alike(len(dataset.items), usual_size=math.exp(log_sum / count))
        for _ in range(_ROUNDS):
            values = values.refitted(shards.aggregate(_sums, values))
    return values


def _events_outside(shard: UserShard, holdout: Holdout, item_hashes: Ints, goal: Goal) -> Interactions:
    history = shard.users.history
    is_held_out = holdout.rows(history, hash_ids(shard.users.ids), item_hashes)
    return valued_events(history.kept(~is_held_out), goal).having(["ratings", "values"])


def _log_sizes(events: Interactions) -> tuple[int, float]:
    """Returns the sums for a geometric mean of the values' sizes, which one mistyped value cannot move."""
    sizes = np.abs(values_of(events))
    sizes = sizes[sizes > 0]
    return len(sizes), float(np.log(sizes).sum())


def _sums(events: Interactions, values: ItemValues) -> ValueSums:
    return values.sums(events)
