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
from sparkcf.core.numerics.sparse import CsrArrays, chosen_rows, product, row_pointers
from sparkcf.core.stored import stored
from sparkcf.core.users import Items, Users
from sparkcf.models.predictor import Predictor, extended, numbered, paired_dots
from sparkcf.models.rbm.conditional.context import Context, Ordered, lengths
from sparkcf.models.rbm.conditional.sampling import Proposal

PRIOR_COUNT = 0.5  # added to an item's users, before the log that is its bias
_LABELS_LENGTH = 3.0
_NORMALISING_ITEMS = 1024
_USERS_PER_BLOCK = 512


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
    """Returns sigmoid(field) - 1/2, which tanh gives several times faster."""
    return np.tanh(field * np.float32(0.5)) * np.float32(0.5)


def item_labels(tags: Sparse) -> Sparse:
    """Returns the items' tags at one length, so that an item with many moves no faster than one with few."""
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
        """Returns the predictor of these weights. `priors` are the biases that popularity gives every item."""
        head = len(weights.own)
        table = weights.own + labels[:head] @ weights.shared
        biases = priors + extended(weights.bias[:, 0], len(priors) - head)
        return cls(
            table=table,
            biases=biases,
            tail=labels[head:],
            shared=weights.shared,
            by_user=weights.by_user,
            by_context=weights.by_context,
            base=weights.base,
            coupling=weights.coupling,
            context=context,
            average_labels=average_labels,
        )

    def rows(self, items: Ints | slice) -> Floats:
        """Returns these items' rows of V."""
        items = numbered(items, len(self.biases))
        rows = self.table.take(items, 0, mode="clip")
        in_tail = items >= len(self.table)
        if in_tail.any():
            rows[in_tail] = product(chosen_rows(self.tail, items[in_tail] - len(self.table)), self.shared)
        return rows

    def states(self, users: Users) -> Floats:
        item_columns, rows, offsets = self._normalisers
        states = np.empty((len(users), self.table.shape[1] + 1), np.float32)
        for part in chunks(len(users), _USERS_PER_BLOCK):
            some = users[part]
            vectors = self._vectors(self._drive(self._sums(some), some.labels))
            logits = vectors @ rows.T + offsets
            columns = item_columns.take(some.history.items, mode="clip")
            seen_rows = some.history.rows[columns >= 0]
            logits[seen_rows, columns[columns >= 0]] = logits.min(1)[seen_rows]
            most = logits.max(1)
            states[part, :-1] = vectors
            states[part, -1] = most + np.log(np.exp(np.maximum(logits - most[:, None], -40)).sum(1))
        return states

    def logits(self, states: Floats, rows: Ints, items: Ints) -> Floats:
        """Returns the log of each pair's chance, as far as the softmax's sum is known."""
        table = self.table
        places = items
        if (items >= len(table)).any():
            chosen, places = np.unique(items, return_inverse=True)
            table = self.rows(chosen)
        return paired_dots(states[:, :-1], rows, table, places) + self.biases[items] - states[rows, -1]

    def pairs(self, users: Users, rows: Ints, items: Ints) -> Floats:
        return _chances(self.logits(users.state, rows, items))

    def matrix(self, users: Users, items: slice | Ints) -> Floats:
        return _chances(users.state[:, :-1] @ self.rows(items).T + self.biases[items] - users.state[:, -1:])

    def credits(self, users: Users, items: Ints) -> Floats:
        """Returns what each event adds to the logit of each of its user's items, to first order.

        items: (users, slots). Returns (the history's events, slots).
        """
        history = users.history
        sums = self._sums(users)
        hidden = len(self.coupling)
        ordered = Ordered.of(history)
        credits = np.zeros((len(history.items), items.shape[1]), np.float32)
        weights = self._weights(users, ordered)
        bounds = row_pointers(ordered.rows, len(users))
        slopes = 0.25 - centred_means(self._drive(sums, users.labels)[:, :hidden]) ** 2
        sizes = lengths(sums)
        for row, (start, stop) in enumerate(pairwise(bounds)):
            listed = self.rows(items[row]).T
            entries = ordered.entries[start:stop]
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
        vector = self._vectors(self.base + self.average_labels @ self.by_user)[0]
        _, rows, offsets = self._normalisers
        return np.r_[vector, np.logaddexp.reduce(rows @ vector + offsets)].astype(np.float32)

    def reads_item_attributes(self) -> bool:
        return len(self.shared) > 0

    def item_vectors(self) -> Floats:
        return self.table

    def _weights(self, users: Users, ordered: Ordered) -> Floats:
        return self.context.weights(self.context.members(users.history)[ordered.entries], ordered.lags)

    def _sums(self, users: Users) -> Floats:
        """Returns the decayed sums of each history's rows, as (users, sums, rank)."""
        ordered = Ordered.of(users.history)
        items, places = np.unique(users.history.items[ordered.entries], return_inverse=True)
        indptr = row_pointers(ordered.rows, len(users))
        rows = self.rows(items)
        by_sum = [CsrArrays(weights, places, indptr) for weights in self._weights(users, ordered)]
        return np.stack([product(matrix, rows) for matrix in by_sum], 1)

    def _drive(self, sums: Floats, labels: Sparse) -> Floats:
        """Returns the field and the direct term.

        Each user has their own product, so no one else changes its rounding.
        """
        contexts = (sums / lengths(sums)).reshape(len(sums), 1, len(self.by_context))
        drive = (contexts @ self.by_context)[:, 0] + self.base
        if labels.nnz:
            drive += labels[:, : len(self.by_user)] @ self.by_user
        return drive

    def _vectors(self, drive: Floats) -> Floats:
        hidden = len(self.coupling)
        return drive[:, hidden:] + (centred_means(drive[:, None, :hidden]) @ self.coupling)[:, 0]

    @cached_property
    def _normalisers(self) -> tuple[Ints, Floats, Floats]:
        """Returns each item's place in the softmax's sum or -1, and the rows and offsets of the items in that sum.

        They sample a large catalogue evenly. One last place stands for every item of the tail.
        """
        biases = self.biases[: len(self.table)]
        drawn, corrections = Proposal.of(np.exp(biases - biases.max()), _NORMALISING_ITEMS).draw(0.5)
        places = np.full(len(self.table) + 1, -1, np.int32)
        places[drawn] = np.arange(len(drawn))
        return places, self.table[drawn], biases[drawn] + corrections


def _chances(logits: Floats) -> Floats:
    """Returns chances below 1, which unlike clipped ones keep their order.

    A logit can be above 0, since a sampled sum can be too small and a seen item is not in it.
    """
    odds = np.exp(np.minimum(logits, 15))
    return odds / (1 + odds)
