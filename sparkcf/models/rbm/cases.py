"""What the machine trains on. A case is a user with items for columns, or an item with users for columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Bools, Floats, Ints, Sparse, Strings
from sparkcf.core.numerics.sparse import kept_entries, row_pointers
from sparkcf.core.users import Users, UserShard
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.dataset import Dataset


@dataclass(frozen=True)
class Cases:
    ratings: Sparse  # (cases, columns)
    labels: Sparse

    @classmethod
    def of(cls, users: Users) -> "Cases":
        return cls(users.ratings, users.labels)

    def __len__(self) -> int:
        return self.ratings.shape[0]

    def __getitem__(self, rows: slice | Ints) -> "Cases":
        return Cases(self.ratings[rows], self.labels[rows])

    @property
    def counts(self) -> Ints:
        return np.diff(self.ratings.indptr)


@dataclass(frozen=True)
class CaseShard:
    index: int
    cases: Cases
    held_out: Bools  # per rating

    @classmethod
    def of(cls, shard: UserShard) -> "CaseShard":
        return cls(shard.index, Cases.of(shard.users), shard.held_out)

    def training(self) -> Cases:
        return Cases(kept_entries(self.cases.ratings, ~self.held_out), self.cases.labels)


class _Piece(NamedTuple):
    """The ratings that one shard of users sends to one shard of items."""

    source: int
    entries: tuple[Ints, Ints, Floats, Bools]  # case, column, rating, and whether it is held out
    labels: Sparse | None


def item_cases(dataset: Dataset) -> tuple[Shards[CaseShard], Vocabulary]:
    """Returns the shards and their columns. Item i is case i // count of shard i % count."""
    count = dataset.shards.count
    by_shard = dataset.shards.aggregate(_user_ids)
    users = Vocabulary(np.concatenate([by_shard[index] for index in range(count)]))
    firsts = np.cumsum([0] + [len(by_shard[index]) for index in range(count)])
    return dataset.shards.map(_pieces, firsts, dataset.items.labels).shuffle(partial(_item_shard, len(users))), users


def _user_ids(shard: UserShard) -> dict[int, Strings]:
    return {shard.index: shard.users.ids}


def _pieces(shard: UserShard, firsts: Ints, labels: Sparse) -> Iterable[tuple[int, _Piece]]:
    """Yields a shard's ratings for each shard of items. Shard 0 also sends each one its items' labels."""
    pairs = shard.users.interactions
    count = len(firsts) - 1
    columns = (pairs.rows + firsts[shard.index]).astype(np.int32)
    destination = (pairs.items % count).astype(np.uint16)
    runs = np.split(np.argsort(destination, kind="stable"), np.cumsum(np.bincount(destination, minlength=count))[:-1])
    for index, run in enumerate(runs):
        entries = pairs.items[run] // count, columns[run], pairs.ratings[run], shard.held_out[run]
        yield index, _Piece(shard.index, entries, labels[index::count] if shard.index == 0 else None)


def _item_shard(users: int, index: int, pieces: list[_Piece]) -> CaseShard:
    pieces = sorted(pieces, key=lambda piece: piece.source)
    labels: Sparse = pieces[0].labels
    rows, columns, values, held = map(np.concatenate, zip(*(piece.entries for piece in pieces)))
    order = np.argsort(rows, kind="stable")
    count = labels.shape[0]
    ratings = sp.csr_matrix((values[order], columns[order], row_pointers(rows, count)), (count, users))
    return CaseShard(index, Cases(ratings, labels), held[order])
