"""A block of users with all that is known of them, and the catalogue of items. Models see data as these two."""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse, Strings
from sparkcf.core.interactions import Interactions
from sparkcf.core.numerics.batches import is_every_row
from sparkcf.core.vocabulary import Vocabulary


@dataclass(frozen=True)
class FeatureValues:
    """The shop's features at one moment, for a block of users. They are scaled, by name, and NaN where missing."""

    of_items: dict[str, Floats] = field(default_factory=dict)  # per item
    changes: dict[str, Floats] = field(default_factory=dict)  # per item, from its recent level
    of_users: dict[str, Floats] = field(default_factory=dict)  # per user
    of_pairs: dict[str, Interactions] = field(default_factory=dict)  # with the values in place of ratings

    def __getitem__(self, rows: slice | Ints) -> "FeatureValues":
        of_users = {name: values[rows] for name, values in self.of_users.items()}
        of_pairs = {name: pairs[rows] for name, pairs in self.of_pairs.items()}
        return FeatureValues(self.of_items, self.changes, of_users, of_pairs)


@dataclass(frozen=True)
class Users:
    ids: Strings
    interactions: Interactions  # what models learn from, with one entry for each distinct pair
    labels: Sparse  # (users, units of the user encoding)
    kernel: Floats  # (users, width): rows of the supplied kernel's root
    states: Floats | None = None  # (users, width): what the model made of each user
    events: Interactions | None = None  # every row, ratings included, if there are events; read it as `history`
    dislikes: Interactions | None = None  # items that are never listed for the user
    features: FeatureValues = field(default_factory=FeatureValues)  # given just before ranking, and never stored

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Ints) -> "Users":
        if is_every_row(rows, len(self)):
            return self
        return Users(
            ids=self.ids[rows],
            interactions=self.interactions[rows],
            labels=self.labels[rows],
            kernel=self.kernel[rows],
            states=None if self.states is None else self.states[rows],
            events=None if self.events is None else self.events[rows],
            dislikes=None if self.dislikes is None else self.dislikes[rows],
            features=self.features[rows],
        )

    @property
    def history(self) -> Interactions:
        """Returns every rating and event."""
        return self.interactions if self.events is None else self.events

    @property
    def seen(self) -> Interactions:
        """Returns the history's distinct pairs."""
        return self.interactions if self.events is None else self.events.distinct()

    @property
    def disliked(self) -> Interactions:
        return Interactions.none(*self.interactions.shape) if self.dislikes is None else self.dislikes

    @property
    def ratings(self) -> Sparse:
        """Returns the ratings as (users, items)."""
        return self.interactions.matrix(self.interactions.ratings)

    @property
    def counts(self) -> Ints:
        return self.interactions.counts

    @property
    def state(self) -> Floats:
        assert self.states is not None, "the users have not been through the model"
        return self.states

    def kept(self, keep: Bools) -> "Users":
        """Returns the users with only some of their interactions."""
        return replace(self, interactions=self.interactions.kept(keep))

    def row_sums(self, values: Floats) -> Floats:
        """Returns each user's sum of these values, of which there is one per interaction."""
        return np.bincount(self.interactions.rows, values, len(self))


@dataclass(frozen=True)
class UserShard:
    index: int
    users: Users
    held_out: Bools  # per interaction
    wanted: Sparse = None  # (users, items), for events: the held-out items of the users who judge a model
    guests: Interactions | None = None  # a row for each of their baskets
    keys: np.ndarray | None = None  # per user, the packed hashes of the values that rules can be keyed by

    def training(self) -> Users:
        """Returns what models learn from, without the validation rows."""
        return replace(self.users.kept(~self.held_out), events=None)

    def leading(self, item_count: int) -> "UserShard":
        """Returns the shard with only the first items of the catalogue, and without the history."""
        pairs = self.users.interactions
        wanted = None if self.wanted is None else self.wanted[:, :item_count]
        users = replace(self.users, interactions=pairs.leading(item_count), events=None)
        return UserShard(self.index, users, self.held_out[pairs.items < item_count], wanted)

    def visible(self, everything: bool) -> Users:
        return self.users if everything else self.training()


@dataclass(frozen=True)
class Items:
    vocabulary: Vocabulary
    labels: Sparse  # (items, units of the item encoding)
    kernel: Floats
    tags: Sparse  # (items, units of the tag encoding): the same attributes, with their rare values too

    def __len__(self) -> int:
        return len(self.vocabulary)

    def __getitem__(self, rows: slice | Ints) -> "Items":
        return Items(Vocabulary(self.ids[rows]), self.labels[rows], self.kernel[rows], self.tags[rows])

    @property
    def ids(self) -> Strings:
        return self.vocabulary.ids


def stacked(blocks: list[Users]) -> Users:
    states = [block.states for block in blocks if block.states is not None]
    has_events = any(block.events is not None for block in blocks)
    has_dislikes = any(block.dislikes is not None for block in blocks)
    return Users(
        np.concatenate([block.ids for block in blocks]),
        Interactions.stacked([block.interactions for block in blocks]),
        sp.vstack([block.labels for block in blocks], "csr"),
        np.vstack([block.kernel for block in blocks]),
        np.vstack(states) if states else None,
        Interactions.stacked([block.history for block in blocks]) if has_events else None,
        Interactions.stacked([block.disliked for block in blocks]) if has_dislikes else None,
    )
