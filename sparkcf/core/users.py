"""A block of users with all that is known of them, and the catalogue of items. Models see data as these two."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse, Strings
from sparkcf.core.interactions import Interactions
from sparkcf.core.vocabulary import Vocabulary


@dataclass(frozen=True)
class Users:
    ids: Strings
    interactions: Interactions
    labels: Sparse  # (users, units of the user encoding)
    kernel: Floats  # (users, width): rows of the supplied kernel's root
    states: Floats | None = None  # (users, width): what the model made of each user

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Ints) -> "Users":
        states = None if self.states is None else self.states[rows]
        return Users(self.ids[rows], self.interactions[rows], self.labels[rows], self.kernel[rows], states)

    @property
    def ratings(self) -> Sparse:
        """(users, items)."""
        return self.interactions.matrix(self.interactions.ratings)

    @property
    def counts(self) -> Ints:
        return self.interactions.counts

    @property
    def state(self) -> Floats:
        assert self.states is not None, "the users have not been through the model"
        return self.states

    def kept(self, keep: Bools) -> "Users":
        """With only some of their interactions."""
        return replace(self, interactions=self.interactions.kept(keep))

    def row_sums(self, values: Floats) -> Floats:
        """Per user, the sum of one value per interaction."""
        return np.bincount(self.interactions.rows, values, len(self))


@dataclass(frozen=True)
class UserShard:
    index: int
    users: Users
    held_out: Bools  # per interaction

    def training(self) -> Users:
        """The users without their validation rows."""
        return self.users.kept(~self.held_out)

    def visible(self, everything: bool) -> Users:
        return self.users if everything else self.training()


@dataclass(frozen=True)
class Items:
    vocabulary: Vocabulary
    labels: Sparse  # (items, units of the item encoding)
    kernel: Floats

    def __len__(self) -> int:
        return len(self.vocabulary)

    @property
    def ids(self) -> Strings:
        return self.vocabulary.ids


def stacked(blocks: list[Users]) -> Users:
    states = [block.states for block in blocks if block.states is not None]
    return Users(
        np.concatenate([block.ids for block in blocks]),
        Interactions.stacked([block.interactions for block in blocks]),
        sp.vstack([block.labels for block in blocks], "csr"),
        np.vstack([block.kernel for block in blocks]),
        np.vstack(states) if states else None,
    )
