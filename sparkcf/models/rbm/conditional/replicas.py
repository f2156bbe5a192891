"""Each worker's users, gathered from the shards."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.clock import Clock
from sparkcf.core.holdout import Holdout
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import hash_ids
from sparkcf.dataset.dataset import Dataset
from sparkcf.models.rbm.conditional.cases import PERIODS, Histories
from sparkcf.models.rbm.conditional.context import Context
from sparkcf.models.rbm.conditional.popularity import Popularity

_HALVINGS = 3  # of a case's weight, in the log's span


@dataclass(frozen=True)
class Replica:
    """The users of one worker, with what does not change from round to round."""

    index: int
    histories: Histories
    labels: Sparse  # the items'
    popularity: Popularity


class Source(NamedTuple):
    """How a shard's histories are read."""

    holdout: Holdout
    item_hashes: Ints
    context: Context
    clock: Clock
    head: int
    user_labels: int
    follows_time: bool
    # A training from the start leaves both of these unset. One that catches up with later rows sets the first.
    earlier_rows_weight: float | None = None
    since: float | None = None  # where the later rows start, if they are not the held-out rows


class Counts(NamedTuple):
    by_period: Floats
    cases: float
    baskets: int
    users: int
    label_sums: Floats


@contextmanager
def replicas_of(
    dataset: Dataset, source: Source, count: int, labels: Sparse, item_counts: Floats
) -> Iterator[tuple[Shards[Replica], Popularity, Counts]]:
    """Yields the workers' replicas, the items' popularity and the counts of their cases.

    Shards are joined, so that each worker has enough cases in a round to be worth its copy of the weights.
    """
    with dataset.shards.map(_pieces, source, count).shuffle(_joined, count).cached() as joined:
        counts = joined.aggregate(_counts, PERIODS if source.clock.dated else 1, source.head)
        popularity = Popularity(item_counts.astype(np.float32), counts.by_period)
        yield joined.map(_replica, labels, popularity), popularity, counts


def _pieces(shard: UserShard, source: Source, count: int) -> Iterable[tuple[int, tuple[int, Histories]]]:
    users = shard.users
    history = shard.users.history
    held = source.holdout.rows(history, hash_ids(users.ids), source.item_hashes)
    if source.earlier_rows_weight is None:  # a training from the start
        history = history.kept(~held)
        emphasis = np.ones(())
    elif source.since is None or history.times is None:  # catching up with the held-out rows
        emphasis = np.where(held, 1, source.earlier_rows_weight)
    else:  # catching up with the rows since the served version's
        emphasis = np.where(history.times[~held] > source.since, 1, source.earlier_rows_weight)
        history = history.kept(~held)
    if source.follows_time and history.times is not None:
        emphasis = emphasis * np.exp2(-_HALVINGS * source.clock.ages(history.times))
    labels = users.labels[:, : source.user_labels]
    histories = Histories.of(history, labels, source.context, source.clock, source.head, emphasis)
    return [(shard.index % count, (shard.index, histories))]


def _joined(index: int, pieces: list[tuple[int, Histories]]) -> tuple[int, Histories]:
    return index, Histories.stacked([histories for _, histories in sorted(pieces, key=lambda piece: piece[0])])


def _counts(joined: tuple[int, Histories], periods: int, head: int) -> Counts:
    _, histories = joined
    is_case = histories.weights > 0
    cells = histories.periods[is_case].astype(np.int64) * head + histories.items[is_case]
    has_events = np.diff(histories.indptr) > 0
    last_events = histories.indptr[1:][has_events] - 1
    return Counts(
        by_period=np.bincount(cells, minlength=periods * head).reshape(periods, head).astype(np.float32),
        cases=float(histories.totals.sum(dtype=np.float64)),
        baskets=int(histories.steps[last_events].sum(dtype=np.int64)),
        users=len(last_events),
        label_sums=histories.labels.T @ has_events.astype(np.float64),
    )


def _replica(joined: tuple[int, Histories], labels: Sparse, popularity: Popularity) -> Replica:
    return Replica(*joined, labels, popularity)
