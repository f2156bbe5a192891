"""Training the reranker's hidden units by Adam, from its linear fit and on standardised inputs."""

from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.models.optimizers import Adam
from sparkcf.ranking.features.matrix import Features, design
from sparkcf.ranking.reranking.reranker import Reranker, log_softmax
from sparkcf.ranking.training.examples import QUERIES_FOR_MOMENTS, Examples

_UNITS = 16
_BATCH = 48
_RATE = 0.008
# The weight decay is the first, plus the second over the number of examples.
_LEAST_DECAY = 3e-4
_DECAY_IN_EXAMPLES = 4.0


class _Weights(NamedTuple):
    """A reranker's weights for standardised inputs, or their gradients."""

    linear: Floats
    inputs: Floats
    context: Floats
    biases: Floats
    outputs: Floats


class _Standardisation(NamedTuple):
    """Each column's mean and spread. The examples stay as they are, and the weights are converted instead."""

    mean: Floats
    spread: Floats
    context_mean: Floats
    context_spread: Floats

    @classmethod
    def of(cls, sample: Features) -> "_Standardisation":
        inputs = design(sample)
        spread = inputs.std((0, 2)) + np.float32(0.02)
        context_spread = sample.context.std(0) + np.float32(0.1)
        return cls(inputs.mean((0, 2)), spread, sample.context.mean(0), context_spread)

    def reranker(self, weights: _Weights) -> Reranker:
        """Returns the same function as a reranker of the raw inputs."""
        inputs = weights.inputs / self.spread
        context = weights.context / self.context_spread
        biases = weights.biases - inputs @ self.mean - context @ self.context_mean
        return Reranker(weights.linear / self.spread, inputs, context, biases, weights.outputs)

    def gradients(self, raw: Reranker) -> _Weights:
        """Returns the gradients of the standardised weights, from those of the raw ones."""
        inputs = (raw.inputs - raw.biases[:, None] * self.mean) / self.spread
        context = (raw.context - raw.biases[:, None] * self.context_mean) / self.context_spread
        return _Weights(raw.linear / self.spread, inputs, context, raw.biases, raw.outputs)


def fit_hidden_units(
    examples: Examples, rows: Ints, linear: Floats, rng: np.random.Generator, most_steps: int
) -> Reranker:
    """Returns a reranker that is trained on these rows. The decay draws it towards the linear fit."""
    scales = _Standardisation.of(examples.features.take(rows[:QUERIES_FOR_MOMENTS]))
    weights = _initial_weights(linear, scales, rng)
    priors = [weights.linear.copy(), 0, 0, 0, 0]
    optimizers = [Adam(0.9, 0.99, 1e-8) for _ in weights]
    decay = _LEAST_DECAY + _DECAY_IN_EXAMPLES / len(rows)
    steps = min(most_steps, len(rows) // 2)
    for step in range(steps):
        batch = examples[rng.choice(rows, _BATCH)]
        features = batch.features
        reranker = scales.reranker(weights)
        raw = reranker_gradient(reranker, design(features), features.context, features.filled, batch.targets)
        rate = _RATE * (1 - step / steps)
        for array, gradient, prior, optimizer in zip(weights, scales.gradients(raw), priors, optimizers):
            array -= optimizer.step(gradient + decay * (array - prior), rate)
    return scales.reranker(weights)


def reranker_gradient(reranker: Reranker, inputs: Floats, context: Floats, filled: Bools, targets: Floats) -> Reranker:
    """Returns the gradient of the loss per unit of target, in the shape of a reranker."""
    layer = reranker.layer(inputs, context)
    chances = np.exp(log_softmax(reranker.linear @ inputs + reranker.outputs @ layer, filled))
    by_logit = (chances * targets.sum(1, keepdims=True) - targets) / targets.sum()
    by_unit = (layer > 0) * by_logit[:, None] * reranker.outputs[:, None]
    by_query = by_unit.sum(2)
    return Reranker(
        linear=(inputs @ by_logit[:, :, None]).sum((0, 2)),
        inputs=(by_unit @ inputs.transpose(0, 2, 1)).sum(0),
        context=by_query.T @ context,
        biases=by_query.sum(0),
        outputs=(layer @ by_logit[:, :, None]).sum((0, 2)),
    )


def _initial_weights(linear: Floats, scales: _Standardisation, rng: np.random.Generator) -> _Weights:
    """Returns weights that give the linear fit's logits, since the hidden units' outputs start at 0."""
    deviation = (len(scales.mean) + len(scales.context_mean)) ** -0.5
    inputs = rng.normal(0, deviation, (_UNITS, len(scales.mean)))
    context = rng.normal(0, deviation, (_UNITS, len(scales.context_mean)))
    weights = linear * scales.spread, inputs, context, np.zeros(_UNITS), np.zeros(_UNITS)
    return _Weights(*(array.astype(np.float32) for array in weights))
