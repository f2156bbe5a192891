"""The reranker, which orders the candidates: a linear term, and one layer of hidden units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.stored import stored
from sparkcf.ranking.features.matrix import Features, design

_QUERIES_IN_CACHE = 8


@stored("mix.ranges", "lowest highest")
class Ranges(NamedTuple):
    """The values that each column may take, which follow from the examples that a reranker learnt from."""

    lowest: Floats
    highest: Floats


@stored("mix", "linear inputs context biases outputs input_ranges context_ranges")
@dataclass(frozen=True)
class Reranker:
    linear: Floats  # per column of the design matrix
    inputs: Floats  # (hidden units, columns of the design matrix)
    context: Floats  # (hidden units, columns of the context)
    biases: Floats  # per hidden unit
    outputs: Floats  # per hidden unit
    input_ranges: Ranges | None = None
    context_ranges: Ranges | None = None

    def logits(self, features: Features) -> Floats:
        """Returns (queries, slots). A softmax over a query's slots gives each candidate's chance to be chosen."""
        logits = np.empty(features.filled.shape, np.float32)
        for part in chunks(len(logits), _QUERIES_IN_CACHE):
            inputs, context = self.within_ranges(features.take(part))
            logits[part] = self.linear @ inputs + self.outputs @ self.layer(inputs, context)
        return logits

    def layer(self, inputs: Floats, context: Floats) -> Floats:
        """Returns the hidden units' activity, as (queries, units, slots).

        Each query has matrix products of its own, so that no other query can change its rounding.
        """
        layer = self.inputs @ inputs
        layer += self.context @ context[:, :, None] + self.biases[:, None]
        return np.maximum(layer, 0, out=layer)

    def within_ranges(self, features: Features) -> tuple[Floats, Floats]:
        """Returns the design matrix and the context, clipped. Far from the examples, its slopes are guesses."""
        inputs = design(features)
        context = features.context
        if self.input_ranges and self.context_ranges:
            np.maximum(inputs, self.input_ranges.lowest[:, None], out=inputs)
            np.minimum(inputs, self.input_ranges.highest[:, None], out=inputs)
            context = np.clip(context, *self.context_ranges)
        return inputs, context


def log_softmax(logits: Floats, filled: Bools) -> Floats:
    """Returns the log of the softmax over each query's filled slots. An empty slot gets a very low value."""
    logits = np.where(filled, logits, np.float32(-1e30))
    logits -= logits.max(1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def softmax_shares(logits: Floats, filled: Bools) -> tuple[Floats, Floats]:
    """Returns each candidate's share, or minus infinity if its slot is empty, and a score below each query's."""
    logs = log_softmax(logits.astype(np.float64), filled)
    shares = np.exp(np.maximum(logs, -600))  # so that none is 0, and other items can still be ordered below it
    smallest = np.where(filled, shares, 1).min(1)
    return np.where(filled, shares, -np.inf), 0.999 * smallest
