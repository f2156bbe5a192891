"""A block of users with all that is known of them, and the catalogue of items. Models see data as these two."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.arrays import Bools, Floats, Ints, Sparse, Strings
from sparkcf.engine.batches import row_numbers


def places(known: Strings, ids: Strings) -> Ints:
    """Where each id is among the known ones, or -1."""
    return pd.Index(known, dtype=object).get_indexer(pd.Index(ids, dtype=object))


def sorted_csr(rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int]) -> Sparse:
    """From entries already sorted by row. Zeros are kept, because zero is a rating."""
    indptr = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=shape[0]))])
    return sp.csr_matrix((values, columns, indptr), shape)


def with_values(matrix: Sparse, values: Floats) -> Sparse:
    return sp.csr_matrix((values, matrix.indices, matrix.indptr), matrix.shape)


def kept_entries(matrix: Sparse, keep: Bools) -> Sparse:
    before = np.concatenate([[0], np.cumsum(keep, dtype=np.int32)])
    return sp.csr_matrix((matrix.data[keep], matrix.indices[keep], before[matrix.indptr]), matrix.shape)


def rows_or_blank(matrix: Sparse, rows: Ints) -> Sparse:
    """The chosen rows, and an empty one for each -1."""
    indptr = np.append(matrix.indptr, matrix.indptr[-1])
    return sp.csr_matrix((matrix.data, matrix.indices, indptr), (matrix.shape[0] + 1, matrix.shape[1]))[rows]


@dataclass(frozen=True)
class Users:
    ids: Strings
    ratings: Sparse  # (users, items)
    labels: Sparse  # (users, units of the user encoding)
    kernel: Floats  # (users, width): rows of the supplied kernel's root
    states: Floats | None = None  # (users, width): what the model made of each user

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Ints) -> "Users":
        states = None if self.states is None else self.states[rows]
        return Users(self.ids[rows], self.ratings[rows], self.labels[rows], self.kernel[rows], states)

    @property
    def counts(self) -> Ints:
        return np.diff(self.ratings.indptr)

    @property
    def state(self) -> Floats:
        assert self.states is not None, "the users have not been through the model"
        return self.states

    def row_sums(self, values: Floats) -> Floats:
        """Per user, the sum of one value per rating."""
        return np.bincount(row_numbers(self.ratings.indptr), values, len(self))


@dataclass(frozen=True)
class UserShard:
    index: int
    users: Users
    held_out: Bools  # per rating

    def training(self) -> Users:
        """The users without their validation ratings."""
        return replace(self.users, ratings=kept_entries(self.users.ratings, ~self.held_out))

    def validation(self) -> tuple[Ints, Ints, Floats]:
        """Row, item and rating of each validation rating."""
        ratings, entries = self.users.ratings, np.flatnonzero(self.held_out)
        return np.searchsorted(ratings.indptr, entries, "right") - 1, ratings.indices[entries], ratings.data[entries]

    def visible(self, everything: bool) -> Users:
        return self.users if everything else self.training()


@dataclass(frozen=True)
class Items:
    ids: Strings
    labels: Sparse  # (items, units of the item encoding)
    kernel: Floats

    def __len__(self) -> int:
        return len(self.ids)


def stacked(blocks: list[Users]) -> Users:
    states = [block.states for block in blocks if block.states is not None]
    return Users(
        np.concatenate([block.ids for block in blocks]),
        sp.vstack([block.ratings for block in blocks], "csr"),
        sp.vstack([block.labels for block in blocks], "csr"),
        np.vstack([block.kernel for block in blocks]),
        np.vstack(states) if states else None,
    )
