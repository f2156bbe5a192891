"""The reranker, which orders the candidates: a linear term, and one layer of hidden units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats
from sparkcf.core.numerics.batches import chunks
from sparkcf.core.stored import stored
from sparkcf.ranking.features.columns import Features

_STEPS_PER_UNIT, _USERS_IN_CACHE = 2048, 8
SHARE_OFFSET = np.float32(0.03)  # added before the log is taken


def packed(features: Features) -> Features:
    """In half the space, for the driver's sample. Integers unpack several times faster than half floats."""
    shares, plain = (np.rint(each * _STEPS_PER_UNIT).clip(-32767, 32767).astype(np.int16) for each in features[:2])
    return features._replace(shares=shares, plain=plain)


def design(features: Features) -> Floats:
    """(users, columns, slots): the shares, their logs, and the plain features."""
    (users, width, slots), plain = features.shares.shape, features.plain
    inputs = np.empty((users, 2 * width + plain.shape[1], slots), np.float32)
    inputs[:, :width], inputs[:, 2 * width :] = features.shares, plain
    if plain.dtype == np.int16:
        inputs[:, :width] *= 1 / _STEPS_PER_UNIT
        inputs[:, 2 * width :] *= 1 / _STEPS_PER_UNIT
    inputs[:, width : 2 * width] = np.log(np.maximum(inputs[:, :width], 0) + SHARE_OFFSET)
    return inputs


def log_softmax(logits: Floats, filled: Bools) -> Floats:
    """Over each user's filled slots. The others get a very low value."""
    logits = np.where(filled, logits, np.float32(-1e30))
    logits -= logits.max(1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


@stored("mix.ranges", "lowest highest")
class Ranges(NamedTuple):
    """Of each column, among the examples that a reranker learnt from."""

    lowest: Floats
    highest: Floats


@stored("mix", "linear inputs context biases outputs input_ranges context_ranges")
@dataclass(frozen=True)
class Reranker:
    linear: Floats  # per column of the design
    inputs: Floats  # (units, columns)
    context: Floats  # (units, columns of the context)
    biases: Floats
    outputs: Floats
    input_ranges: Ranges | None = None
    context_ranges: Ranges | None = None

    def layer(self, inputs: Floats, context: Floats) -> Floats:
        """(users, units, slots). Each user has products of their own, so no one else can change their rounding."""
        layer = self.inputs @ inputs
        layer += self.context @ context[:, :, None] + self.biases[:, None]
        return np.maximum(layer, 0, out=layer)

    def logits(self, features: Features) -> Floats:
        logits = np.empty(features.filled.shape, np.float32)
        for part in chunks(len(logits), _USERS_IN_CACHE):
            inputs, context = self.within_ranges(features.take(part))
            logits[part] = self.linear @ inputs + self.outputs @ self.layer(inputs, context)
        return logits

    def within_ranges(self, features: Features) -> tuple[Floats, Floats]:
        """The design and the context. Past what it learnt from, its slopes are guesses, so a value stops there."""
        inputs, context = design(features), features.context
        if self.input_ranges and self.context_ranges:
            np.maximum(inputs, self.input_ranges.lowest[:, None], out=inputs)
            np.minimum(inputs, self.input_ranges.highest[:, None], out=inputs)
            context = np.clip(context, *self.context_ranges)
        return inputs, context
