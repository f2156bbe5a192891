"""The next item v is one softmax over the catalogue, and the history's context c conditions it and the hidden units h.

    E(v, h | c) = -b[v] - V[v] . direct(c) - (h - 1/2) . (field(c) + U V[v])        V = own + labels @ shared

`field` and `direct` are affine in the context and in the user's labels. Lists take h at its mean given the history,
so an item's logit is b[v] plus the product of V[v] with one vector of the user's.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints, Sparse
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.numerics.sparse import product, row_pointers
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.models.predictor import Predictor, extended, numbered, paired_dots
from sparkcf.models.rbm.conditional.context import Context, Ordered, lengths
from sparkcf.models.rbm.conditional.sampling import Proposal

PRIOR_COUNT = 0.5  # added to an item's users, before the log that is its bias
_LABELS_LENGTH = 3.0
_NORMALISING_ITEMS, _USERS_PER_BLOCK = 1024, 512


@stored("rbm.conditional.weights", "own bias shared by_user by_context base coupling")
class Weights(NamedTuple):
    own: Floats  # (head, rank)
    bias: Floats  # (head, 1): what is learnt of b, beside the log of the popularity
    shared: Floats  # (the items' labels, rank)
    # These three give the field and then the direct term.
    by_user: Floats  # (the users' labels, hidden + rank)
    by_context: Floats  # (sums x rank, hidden + rank)
    base: Floats  # (1, hidden + rank)
    coupling: Floats  # U: (hidden, rank)


def centred_means(field: Floats) -> Floats:
    """sigmoid(field) - 1/2, which tanh gives several times faster."""
    return np.tanh(field * np.float32(0.5)) * np.float32(0.5)


def item_labels(tags: Sparse) -> Sparse:
    """Of one length, so that an item with many labels moves no faster than one with few."""
    sizes = np.sqrt(np.asarray(tags.power(2).sum(1)).ravel()) + 1e-9
    return sp.csr_matrix(sp.diags(_LABELS_LENGTH / sizes) @ tags, dtype=np.float32)


@stored("rbm.conditional", "table biases tail shared by_user by_context base coupling context average_labels")
@dataclass(frozen=True)
class ConditionalRbm(Predictor):
    """A user's state is their vector, and then the log of the softmax's sum over the items that they lack.

    A prediction is the chance that the item is the next new one.
    """

    table: Floats  # V, for the head
    biases: Floats  # b, for every item
    tail: Sparse  # the labels of the other items, which have no rows of their own
    shared: Floats
    by_user: Floats
    by_context: Floats
    base: Floats
    coupling: Floats
    context: Context
    average_labels: Floats  # of the users

    @classmethod
    def of(
        cls, weights: Weights, labels: Sparse, priors: Floats, context: Context, average_labels: Floats
    ) -> "ConditionalRbm":
        head = len(weights.own)
        table = weights.own + labels[:head] @ weights.shared
        biases = priors + extended(weights.bias[:, 0], len(priors) - head)
        return cls(table, biases, labels[head:], *weights[2:], context, average_labels)

    def rows(self, items: Ints | slice) -> Floats:
        """Of V."""
        items = numbered(items, len(self.biases))
        rows = self.table.take(items, 0, mode="clip")
        if (in_tail := items >= len(self.table)).any():
            rows[in_tail] = self.tail[items[in_tail] - len(self.table)] @ self.shared
        return rows

    def states(self, users: Users) -> Floats:
        states, (drawn, rows, offsets) = np.empty((len(users), self.table.shape[1] + 1), np.float32), self._normalisers
        for part in chunks(len(users), _USERS_PER_BLOCK):
            some = users[part]
            states[part, :-1] = vectors = self._vectors(self._drive(self._sums(some), some.labels))
            logits, (had, columns) = vectors @ rows.T + offsets, some.history.pattern()[:, drawn].nonzero()
            logits[had, columns] = logits.min(1)[had]
            most = logits.max(1)
            states[part, -1] = most + np.log(np.exp(np.maximum(logits - most[:, None], -40)).sum(1))
        return states

    def logits(self, states: Floats, rows: Ints, items: Ints) -> Floats:
        """The log of each pair's chance, as far as the softmax's sum is known."""
        table, places = self.table, items
        if (items >= len(table)).any():
            chosen, places = np.unique(items, return_inverse=True)
            table = self.rows(chosen)
        return paired_dots(states[:, :-1], rows, table, places) + self.biases[items] - states[rows, -1]

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        return _chances(self.logits(users.state, rows, items))

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        return _chances(users.state[:, :-1] @ self.rows(items).T + self.biases[items] - users.state[:, -1:])

    def credits(self, users: Users, items: Ints) -> Floats:
        """(the history's events, slots), for (users, slots) of items: what each adds to the logit, to first order."""
        history, sums, hidden = users.history, self._sums(users), len(self.coupling)
        ordered, credits = Ordered.of(history), np.zeros((len(history.items), items.shape[1]), np.float32)
        weights, bounds = self._weights(users, ordered), row_pointers(ordered.rows, len(users))
        slopes, sizes = 0.25 - centred_means(self._drive(sums, users.labels)[:, :hidden]) ** 2, lengths(sums)
        for row, (start, stop) in enumerate(pairwise(bounds)):
            listed, entries = self.rows(items[row]).T, ordered.entries[start:stop]
            pulls = self.by_context @ np.vstack([slopes[row, :, None] * (self.coupling @ listed), listed])
            by_sum = self.rows(history.items[entries]) @ pulls.reshape(len(self.context), *listed.shape)
            credits[entries] = np.einsum("se,sei->ei", weights[:, start:stop] / sizes[row], by_sum)
        return credits

    def with_items(self, items: Items) -> Predictor:
        tail = sp.vstack([self.tail, item_labels(items.tags)[:, : len(self.shared)]], "csr")
        return replace(self, tail=tail, biases=extended(self.biases, np.full(len(items), np.log(PRIOR_COUNT))))

    def average_item(self) -> Predictor:
        biases = np.full(1, np.log(PRIOR_COUNT), np.float32)
        return replace(self, table=self.table.mean(0, keepdims=True), biases=biases, tail=self.tail[:0])

    def average_state(self) -> Floats | None:
        if not len(self.by_user):
            return None
        vector, (_, rows, offsets) = self._vectors(self.base + self.average_labels @ self.by_user)[0], self._normalisers
        return np.r_[vector, np.logaddexp.reduce(rows @ vector + offsets)].astype(np.float32)

    def reads_item_attributes(self) -> bool:
        return len(self.shared) > 0

    def item_vectors(self) -> Floats:
        return self.table

    def _weights(self, users: Users, ordered: Ordered) -> Floats:
        return self.context.weights(self.context.members(users.history)[ordered.entries], ordered.lags)

    def _sums(self, users: Users) -> Floats:
        """(users, sums, rank)."""
        ordered = Ordered.of(users.history)
        items, places = np.unique(users.history.items[ordered.entries], return_inverse=True)
        indptr, rows, shape = row_pointers(ordered.rows, len(users)), self.rows(items), (len(users), len(items))
        return np.stack(
            [product(sp.csr_matrix((each, places, indptr), shape), rows) for each in self._weights(users, ordered)], 1
        )

    def _drive(self, sums: Floats, labels: Sparse) -> Floats:
        """Each user has a product of their own, so no one else can change their rounding."""
        contexts = (sums / lengths(sums)).reshape(len(sums), 1, len(self.by_context))
        return (contexts @ self.by_context)[:, 0] + self.base + labels[:, : len(self.by_user)] @ self.by_user

    def _vectors(self, drive: Floats) -> Floats:
        hidden = len(self.coupling)
        return drive[:, hidden:] + (centred_means(drive[:, None, :hidden]) @ self.coupling)[:, 0]

    @cached_property
    def _normalisers(self) -> tuple[Ints, Floats, Floats]:
        """The items in the softmax's sum: all of a small catalogue, or an even sample. Their rows, and offsets."""
        biases = self.biases[: len(self.table)]
        drawn, corrections = Proposal.of(np.exp(biases - biases.max()), _NORMALISING_ITEMS).draw(0.5)
        return drawn, self.table[drawn], biases[drawn] + corrections


def _chances(logits: Floats) -> Floats:
    """A sampled sum can be too small, and a seen item is not in it. Unlike clipping, this keeps their order."""
    odds = np.exp(np.minimum(logits, 15))
    return odds / (1 + odds)
