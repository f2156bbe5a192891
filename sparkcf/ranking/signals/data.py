"""What a signal is fitted to. Each is fitted twice: without the held-out rows, and then with them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.holdout import Holdout
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.ranking.queries import Sequences
from sparkcf.ranking.signals.links import Links
from sparkcf.ranking.signals.signal import Signal


class SequenceShard(NamedTuple):
    position: int  # the shard's number
    sequences: Sequences
    draws: Floats  # per user, from 0 to 1; a sample of users takes the lowest


@dataclass(frozen=True)
class SignalData:
    dataset: Dataset  # for the items, the settings and the budgets; its own shards hold the held-out rows too
    shards: Shards[SequenceShard]
    counts: Floats  # per item, of the pairs in these shards
    names: Collection[str]  # of all the signals that are being fitted
    earlier: Mapping[str, Signal]  # by name, those that a fit may start from
    counted_links: dict[str, Links] = field(default_factory=dict)  # one count fills this for several signals


def sequences_outside(shard: UserShard, holdout: Holdout, item_hashes: Ints) -> SequenceShard:
    history = shard.users.history
    user_hashes = hash_ids(shard.users.ids)
    past = history.kept(~holdout.rows(history, user_hashes, item_hashes))
    sequences, _ = Sequences.of(past, user_hashes)
    return SequenceShard(shard.index, sequences, np.asarray(holdout.draws(user_hashes)))
