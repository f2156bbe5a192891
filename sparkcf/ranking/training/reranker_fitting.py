"""Learning the reranker on the driver, by a softmax over each sampled user's candidates."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.limits import MANY_USERS
from sparkcf.core.numerics.batches import chunks
from sparkcf.models.optimizers import Adam
from sparkcf.ranking.features.columns import EXPOSURE, TREND, Features, Owners
from sparkcf.ranking.reranking.reranker import Ranges, Reranker, design, log_softmax

_USERS_PER_PASS, _FOLDS, _MOST_NEWTON_TRIALS = 128, 3, 30
_RIDGE, _RIDGE_PER_HIT = 5.0, 1e-3
# A signal is kept if the loss would rise by more than both of these without it.
_LEAST_RISE_PER_COLUMN, _LEAST_RISE_PER_HIT = 0.35, 1e-3
# With many users a signal is a large part of the cost of scoring, and must add more.
_LEAST_RISE_AT_SCALE = 5e-3
_UNITS, _MOST_STEPS, _BATCH, _RATE = 16, 900, 48, 0.008  # in each fold
_DECAY, _DECAY_IN_USERS = 3e-4, 4.0


@dataclass(frozen=True)
class Examples:
    """Users with at least one hit among their candidates."""

    features: Features
    hits: Bools  # (users, slots)

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, rows: slice | Ints) -> "Examples":
        return Examples(self.features.take(rows), self.hits[rows])

    @property
    def targets(self) -> Floats:
        """A user with n hits counts sqrt(n)."""
        return self.hits / np.sqrt(self.hits.sum(1, keepdims=True, dtype=np.float32))


class RerankerFit(NamedTuple):
    reranker: Reranker
    logits: Floats  # of each example, by weights that were learnt without it
    gains: dict[str, float]  # by what share each signal raises the chance that the hits are given
    dropped: list[str]


class _Linear(NamedTuple):
    weights: Floats
    curvature: Floats


def fit_reranker(
    examples: Examples,
    owners: Owners,
    seed: int,
    users: int = 0,
    wanted: Collection[str] = (),
    steps: int = _MOST_STEPS,
) -> RerankerFit:
    """`users` is how many will get lists. The `wanted` signals are never dropped."""
    least_rise = _LEAST_RISE_AT_SCALE if users >= MANY_USERS else _LEAST_RISE_PER_HIT
    everyone, columns = np.arange(len(examples)), np.array([*owners.shares, *owners.shares, *owners.plain])
    ridge = (_RIDGE + _RIDGE_PER_HIT * examples.targets.sum()) * (
        design(examples.features.take(slice(256))).var(2).mean(0) + 1e-3
    )
    full = _newton(examples, everyone, np.zeros(len(columns)), ridge)
    start, gains, dropped = _without_idle_signals(full, columns, float(examples.targets.sum()), least_rise, wanted)
    used, in_context = ~np.isin(columns, dropped), np.r_[~np.isin(owners.shares, dropped), True]
    shares, plain, context, filled = examples.features
    if dropped:
        kept = shares[:, in_context[:-1]], plain[:, ~np.isin(owners.plain, dropped)], context[:, in_context]
        examples = Examples(Features(*kept, filled), examples.hits)

    folds = [everyone[fold::_FOLDS] for fold in range(_FOLDS)]

    def without_fold(number: int) -> tuple[Reranker, Reranker]:
        others, rng = np.setdiff1d(everyone, folds[number]), np.random.default_rng([seed, number])
        weights = _newton(examples, others, start[used], ridge[used] * len(others) / len(everyone)).weights
        linear = _linear_reranker(weights, int(in_context.sum()))
        return linear, _with_hidden_units(examples, others, weights, rng, steps)

    with ThreadPoolExecutor(_FOLDS) as threads:
        variants = [list(each) for each in zip(*threads.map(without_fold, range(_FOLDS)))]
    variants.append([_mean_of(list(pair)) for pair in zip(*variants)])  # halfway, for data between small and large
    logits = np.zeros((len(variants), *examples.hits.shape), np.float32)
    for kind, rerankers in enumerate(variants):
        for fold, reranker in zip(folds, rerankers):
            for part in chunks(len(fold), _USERS_PER_PASS):
                logits[kind, fold[part]] = reranker.logits(examples.features.take(fold[part]))
    likelihoods = [(log_softmax(each, filled) * examples.targets).sum() for each in logits]
    best = int(np.argmax(likelihoods))
    return RerankerFit(_with_ranges(_mean_of(variants[best]), examples.features), logits[best], gains, dropped)


def _with_ranges(reranker: Reranker, features: Features) -> Reranker:
    lowest, highest = [], []
    for part in chunks(len(features.filled), _USERS_PER_PASS):
        inputs, filled = design(features.take(part)), features.filled[part, None]
        lowest.append(inputs.min((0, 2), where=filled, initial=np.inf))
        highest.append(inputs.max((0, 2), where=filled, initial=-np.inf))
    input_ranges = Ranges(np.min(lowest, 0), np.max(highest, 0))
    context_ranges = Ranges(features.context.min(0), features.context.max(0))
    return replace(reranker, input_ranges=input_ranges, context_ranges=context_ranges)


def linear_sums(examples: Examples, rows: Ints, weights: Floats) -> tuple[float, Floats, Floats]:
    """The loss, its gradient and its Hessian."""
    loss, gradient, hessian = 0.0, np.zeros(len(weights)), np.zeros((len(weights), len(weights)))
    for part in chunks(len(rows), _USERS_PER_PASS):
        some = examples[rows[part]]
        inputs, targets = design(some.features), some.targets
        logs = log_softmax(weights.astype(np.float32) @ inputs, some.features.filled)
        inputs -= inputs @ (chances := np.exp(logs))[:, :, None]
        loss -= float((logs * targets).sum())
        gradient -= (inputs @ targets[:, :, None]).sum((0, 2))
        inputs *= np.sqrt(chances * targets.sum(1, keepdims=True))[:, None]
        hessian += (inputs @ inputs.transpose(0, 2, 1)).sum(0)
    return loss, gradient, hessian


def _newton(examples: Examples, rows: Ints, weights: Floats, ridge: Floats) -> _Linear:
    """Where one signal nearly always names the hit, a full step overshoots many times over."""
    best, least, trial = _Linear(weights, np.diag(ridge)), np.inf, weights
    for _ in range(_MOST_NEWTON_TRIALS):
        loss, gradient, hessian = linear_sums(examples, rows, trial)
        if (loss := loss + ridge @ trial**2 / 2) > least:
            trial = best.weights + (trial - best.weights) / 3
            continue
        best, least, gradient = _Linear(trial, hessian + np.diag(ridge)), loss, gradient + ridge * trial
        trial = trial - (step := np.linalg.solve(best.curvature, gradient))
        if gradient @ step < 1e-3 * len(rows):
            return best._replace(weights=trial)
    return best


def _without_idle_signals(
    full: _Linear, columns: Ints, hits: float, least_rise: float, wanted: Collection[str]
) -> tuple[Floats, dict[str, float], list[str]]:
    """Drop the idlest signal until all add more than chance would. The loss is taken as quadratic."""
    weights, covariance, dropped = full.weights.copy(), np.linalg.inv(full.curvature), list[str]()
    gains: dict[str, float] = {}
    while True:
        worth = {}
        for name in (name for name in dict.fromkeys(columns.tolist()) if name not in dropped):
            mine = columns == name
            rise = weights[mine] @ np.linalg.solve(covariance[np.ix_(mine, mine)], weights[mine]) / 2
            gains[name] = float(np.expm1(rise / hits))
            if name not in (EXPOSURE, TREND, *wanted):  # those two cost nothing, and the baselines are made of them
                worth[name] = rise / max(_LEAST_RISE_PER_COLUMN * mine.sum(), least_rise * hits)
        if not worth or worth[idlest := min(worth, key=worth.__getitem__)] >= 1:
            return weights, gains, dropped
        mine = columns == idlest
        shift = covariance[:, mine] @ np.linalg.inv(covariance[np.ix_(mine, mine)])
        weights, covariance = weights - shift @ weights[mine], covariance - shift @ covariance[mine]
        dropped.append(idlest)


def _linear_reranker(weights: Floats, context_width: int) -> Reranker:
    shapes = (0, len(weights)), (0, context_width), (0,), (0,)
    inputs, context, biases, outputs = (np.zeros(shape, np.float32) for shape in shapes)
    return Reranker(weights.astype(np.float32), inputs, context, biases, outputs)


def reranker_gradient(reranker: Reranker, inputs: Floats, context: Floats, filled: Bools, targets: Floats) -> Reranker:
    """Of the loss per unit of target."""
    layer = reranker.layer(inputs, context)
    chances = np.exp(log_softmax(reranker.linear @ inputs + reranker.outputs @ layer, filled))
    miss = (chances * targets.sum(1, keepdims=True) - targets) / targets.sum()
    inner = (layer > 0) * miss[:, None] * reranker.outputs[:, None]
    by_user = inner.sum(2)
    linear, outputs = ((each @ miss[:, :, None]).sum((0, 2)) for each in (inputs, layer))
    return Reranker(linear, (inner @ inputs.transpose(0, 2, 1)).sum(0), by_user.T @ context, by_user.sum(0), outputs)


def _with_hidden_units(
    examples: Examples, rows: Ints, linear: Floats, rng: np.random.Generator, most_steps: int
) -> Reranker:
    """By Adam, from the linear fit and on standardised inputs."""
    sample, units, steps = examples.features.take(rows[:256]), _UNITS, min(most_steps, len(rows) // 2)
    inputs = design(sample)
    centre, spread = inputs.mean((0, 2))[:, None], inputs.std((0, 2))[:, None] + np.float32(0.02)
    context_centre, context_spread = sample.context.mean(0), sample.context.std(0) + np.float32(0.1)
    width = len(centre) + len(context_centre)
    drawn = (rng.normal(0, width**-0.5, (units, size)) for size in (len(centre), len(context_centre)))
    start = [linear * spread[:, 0], *drawn, np.zeros(units), np.zeros(units)]
    weights = [each.astype(np.float32) for each in start]
    anchors, adams = [weights[0].copy(), 0, 0, 0, 0], [Adam(0.9, 0.99, 1e-8) for _ in weights]
    decay = _DECAY + _DECAY_IN_USERS / len(rows)

    def unscaled() -> Reranker:
        inputs, context = weights[1] / spread.T, weights[2] / context_spread
        biases = weights[3] - inputs @ centre[:, 0] - context @ context_centre
        return Reranker(weights[0] / spread[:, 0], inputs, context, biases, weights[4])

    for step in range(steps):
        batch = examples[rng.choice(rows, _BATCH)]
        raw = reranker_gradient(
            unscaled(), design(batch.features), batch.features.context, batch.features.filled, batch.targets
        )
        by_input = (raw.inputs - raw.biases[:, None] * centre.T) / spread.T
        by_context = (raw.context - raw.biases[:, None] * context_centre) / context_spread
        gradients = raw.linear / spread[:, 0], by_input, by_context, raw.biases, raw.outputs
        for each, gradient, anchor, adam in zip(weights, gradients, anchors, adams):
            each -= adam.step(gradient + decay * (each - anchor), _RATE * (1 - step / steps))
    return unscaled()


def _mean_of(rerankers: list[Reranker]) -> Reranker:
    inputs, context, biases, outputs = (
        np.concatenate([getattr(reranker, name) for reranker in rerankers])
        for name in ("inputs", "context", "biases", "outputs")
    )
    linear = np.mean([reranker.linear for reranker in rerankers], 0)
    return Reranker(linear, inputs, context, biases, outputs / np.float32(len(rerankers)))
