"""What a signal is fitted to. Each is fitted twice: without the held-out rows, and then with them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.holdout import Holdout
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.ranking.queries import Sequences


class SequenceShard(NamedTuple):
    position: int
    sequences: Sequences
    draws: Floats  # per user, from 0 to 1


@dataclass(frozen=True)
class SignalData:
    dataset: Dataset  # for the items and the settings; its own shards hold the held-out rows too
    shards: Shards[SequenceShard]
    counts: Floats  # per item, of the pairs in these shards
    names: Collection[str]  # of all the signals that are being fitted
    warm_starts: dict[str, Any]  # by name, what the first fit leaves for the second
    shared: dict[str, Any] = field(default_factory=dict)  # what several signals of this fit are made from


def sequences_outside(shard: UserShard, holdout: Holdout, item_hashes: Ints) -> SequenceShard:
    history, hashes = shard.users.history, hash_ids(shard.users.ids)
    past = history.kept(~holdout.rows(history, hashes, item_hashes))
    return SequenceShard(shard.index, Sequences.of(past, hashes)[0], np.asarray(holdout.draws(hashes)))
