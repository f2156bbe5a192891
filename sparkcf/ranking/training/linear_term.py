"""The reranker's linear term: a softmax regression by Newton's method, which also tells what each signal adds."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Ints, Strings
from sparkcf.core.numerics.batches import chunks
from sparkcf.ranking.features.matrix import design
from sparkcf.ranking.reranking.reranker import log_softmax
from sparkcf.ranking.training.examples import QUERIES_FOR_MOMENTS, QUERIES_PER_PASS, Examples

_MOST_NEWTON_TRIALS = 30
_RIDGE = 20.0
_RIDGE_PER_HIT = 1e-3
_LEAST_RISE_PER_COLUMN = 0.35  # of the loss without a signal; a column of noise gives about that


class LinearFit(NamedTuple):
    weights: Floats
    curvature: Floats  # the loss's Hessian there


class Elimination(NamedTuple):
    weights: Floats  # about the best for the signals that are left
    gains: dict[str, float]  # by what share each signal raises the chance that the hits are given
    dropped: list[str]


def ridge_of(examples: Examples) -> Floats:
    """Returns each column's penalty, which follows its variance, so that no column's unit matters."""
    variances = design(examples.features.take(slice(QUERIES_FOR_MOMENTS))).var(2).mean(0)
    return (_RIDGE + _RIDGE_PER_HIT * examples.targets.sum()) * (variances + 1e-3)


def fit_linear(examples: Examples, rows: Ints, start: Floats, ridge: Floats) -> LinearFit:
    """Returns the weights that minimise the penalised loss on these rows."""
    best = LinearFit(start, np.diag(ridge))
    least_loss = np.inf
    weights = start
    for _ in range(_MOST_NEWTON_TRIALS):
        loss, gradient, hessian = linear_sums(examples, rows, weights)
        loss += ridge @ weights**2 / 2
        if loss > least_loss:
            # Where one signal nearly always names the hit, a full step overshoots many times over.
            weights = best.weights + (weights - best.weights) / 3
            continue
        best = LinearFit(weights, hessian + np.diag(ridge))
        least_loss = loss
        gradient += ridge * weights
        step = np.linalg.solve(best.curvature, gradient)
        weights = weights - step
        if gradient @ step < 1e-3 * len(rows):
            return best._replace(weights=weights)
    return best


def linear_sums(examples: Examples, rows: Ints, weights: Floats) -> tuple[float, Floats, Floats]:
    """Returns the softmax's loss on these rows, its gradient and its Hessian."""
    loss = 0.0
    gradient = np.zeros(len(weights))
    hessian = np.zeros((len(weights), len(weights)))
    for part in chunks(len(rows), QUERIES_PER_PASS):
        batch = examples[rows[part]]
        inputs = design(batch.features)
        targets = batch.targets
        log_chances = log_softmax(weights.astype(np.float32) @ inputs, batch.features.filled)
        chances = np.exp(log_chances)
        loss -= float((log_chances * targets).sum())
        inputs -= inputs @ chances[:, :, None]  # centred on their expectation
        gradient -= (inputs @ targets[:, :, None]).sum((0, 2))
        inputs *= np.sqrt(chances * targets.sum(1, keepdims=True))[:, None]
        hessian += (inputs @ inputs.transpose(0, 2, 1)).sum(0)
    return loss, gradient, hessian


def eliminate_signals(
    fit: LinearFit,
    columns: Strings,
    hits: float,
    least_gain: float,
    always_kept: Collection[str],
    least_rises: Mapping[str, float] | None = None,
) -> Elimination:
    """Drops the weakest signal until every one adds enough. `columns` names each column's signal.

    This is backward elimination by Wald's statistic, which takes the loss as quadratic and so needs no new fit.
    `least_rises` asks more of some names.
    """
    weights = fit.weights
    covariance = np.linalg.inv(fit.curvature)
    names = list(dict.fromkeys(columns.tolist()))
    gains = {}
    dropped: list[str] = []
    while True:
        worth = {}  # by signal: the loss's rise without it, over the rise that is asked of it
        for name in names:
            own = columns == name
            rise = weights[own] @ np.linalg.solve(covariance[np.ix_(own, own)], weights[own]) / 2
            gains[name] = float(np.expm1(rise / hits))
            if name not in always_kept:
                asked = (least_rises or {}).get(name, 0)
                worth[name] = rise / max(_LEAST_RISE_PER_COLUMN * own.sum(), least_gain * hits, asked)
        if min(worth.values(), default=1) >= 1:
            return Elimination(weights, gains, dropped)

        weakest = min(worth, key=worth.__getitem__)
        own = columns == weakest
        shift = covariance[:, own] @ np.linalg.inv(covariance[np.ix_(own, own)])
        weights = weights - shift @ weights[own]
        covariance = covariance - shift @ covariance[own]
        names.remove(weakest)
        dropped.append(weakest)
