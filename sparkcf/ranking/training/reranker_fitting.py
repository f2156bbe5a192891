"""Fitting the reranker on the driver, by a softmax over each sampled query's candidates."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.numerics.batches import chunks
from sparkcf.ranking.features.matrix import ColumnSources, Features, design
from sparkcf.ranking.reranking.reranker import Ranges, Reranker, log_softmax
from sparkcf.ranking.shop_features.evidence import evidence_for_features, gains_by_shuffling
from sparkcf.ranking.signals.signal_set import EXPOSURE, TREND
from sparkcf.ranking.signals.svd import SVD
from sparkcf.ranking.training.examples import QUERIES_PER_PASS, Examples
from sparkcf.ranking.training.hidden_units import fit_hidden_units
from sparkcf.ranking.training.linear_term import eliminate_signals, fit_linear, ridge_of

_FOLDS = 3  # so that the reranker is judged on users that it did not train on
_MOST_STEPS = 900  # of Adam, in each fold
# On few examples a network is quick to train and owes much to its random start, so each fold averages several.
_EXAMPLES_FOR_ONE_NETWORK = 3000
_MOST_NETWORKS = 3
# Tonight's hottest item is often a little hotter than any in the examples, and must not be cut down to their level.
# So a column's range reaches beyond the examples' by this share of its width.
_RANGE_MARGIN = 0.05
_LEAST_SVD_GAIN = 0.004  # more than other signals': it costs the most, and its weak directions are mostly noise


class RerankerFit(NamedTuple):
    reranker: Reranker
    logits: Floats  # of each example, by weights that were learnt without it
    gains: dict[str, float]  # by what share each signal raises the chance that the hits are given
    dropped: list[str]


def fit_reranker(
    examples: Examples,
    sources: ColumnSources,
    seed: int,
    least_gain: float = 0.0,
    always_kept: Collection[str] = (),
    steps: int = _MOST_STEPS,
) -> RerankerFit:
    """Drops the signals that add less than `least_gain`, and returns the mean of one reranker for each fold."""
    everyone = np.arange(len(examples))
    columns = np.array([*sources.shares, *sources.shares, *sources.plain])  # as in the design matrix
    ridge = ridge_of(examples)
    linear = fit_linear(examples, everyone, np.zeros(len(columns)), ridge)

    always_kept = {EXPOSURE, TREND, *always_kept}  # those two cost nothing, and the baselines are made of them
    evidence = evidence_for_features(examples, linear, columns)
    always_kept.update(evidence.interacting)
    hits = float(examples.targets.sum())
    least_rises = {SVD: max(_LEAST_SVD_GAIN, 2 * least_gain) * hits, **evidence.least_rises}
    start, gains, dropped = eliminate_signals(linear, columns, hits, least_gain, always_kept, least_rises)
    is_used = ~np.isin(columns, dropped)
    examples = _without(dropped, examples, sources)

    folds = [everyone[fold::_FOLDS] for fold in range(_FOLDS)]
    variants = _variants_by_fold(examples, folds, start[is_used], ridge[is_used], seed, steps)
    logits = [_out_of_fold_logits(examples, folds, rerankers) for rerankers in variants]
    likelihoods = [(log_softmax(each, examples.features.filled) * examples.targets).sum() for each in logits]
    best = int(np.argmax(likelihoods))
    plain = [name for name in sources.plain if name not in dropped]
    gains |= gains_by_shuffling(
        examples, evidence.interacting, plain, lambda each: _out_of_fold_logits(each, folds, variants[best]), seed
    )
    reranker = _with_ranges(_mean_of(variants[best]), examples.features)
    return RerankerFit(reranker, logits[best], gains, dropped)


def _without(dropped: list[str], examples: Examples, sources: ColumnSources) -> Examples:
    if not dropped:
        return examples
    shares, plain, context, filled = examples.features
    is_share_kept = ~np.isin(sources.shares, dropped)
    is_plain_kept = ~np.isin(sources.plain, dropped)
    is_context_kept = np.r_[is_share_kept, True]  # its last column is the history's length
    features = Features(shares[:, is_share_kept], plain[:, is_plain_kept], context[:, is_context_kept], filled)
    return replace(examples, features=features)


def _variants_by_fold(
    examples: Examples, folds: list[Ints], start: Floats, ridge: Floats, seed: int, steps: int
) -> list[list[Reranker]]:
    """Returns three variants: linear, with hidden units, and their mean. Each has a reranker for every fold.

    That reranker did not see its fold. Few examples favour the first, and many the second.
    """
    everyone = np.arange(len(examples))
    networks = int(np.clip(_EXAMPLES_FOR_ONE_NETWORK // len(examples), 1, _MOST_NETWORKS))

    def without_fold(fold: int) -> tuple[Reranker, Reranker]:
        rows = np.setdiff1d(everyone, folds[fold])
        weights = fit_linear(examples, rows, start, ridge * len(rows) / len(everyone)).weights
        linear = _linear_reranker(weights, examples.features.context.shape[1])
        rng = np.random.default_rng([seed, fold])
        return linear, _mean_of([fit_hidden_units(examples, rows, weights, rng, steps) for _ in range(networks)])

    with ThreadPoolExecutor(len(folds)) as threads:
        pairs = list(threads.map(without_fold, range(len(folds))))
    linear = [pair[0] for pair in pairs]
    with_hidden_units = [pair[1] for pair in pairs]
    between = [_mean_of(list(pair)) for pair in pairs]
    return [linear, with_hidden_units, between]


def _out_of_fold_logits(examples: Examples, folds: list[Ints], rerankers: list[Reranker]) -> Floats:
    logits = np.zeros(examples.hits.shape, np.float32)
    for fold, reranker in zip(folds, rerankers):
        for part in chunks(len(fold), QUERIES_PER_PASS):
            logits[fold[part]] = reranker.logits(examples.features.take(fold[part]))
    return logits


def _linear_reranker(weights: Floats, context_width: int) -> Reranker:
    return Reranker(
        linear=weights.astype(np.float32),
        inputs=np.zeros((0, len(weights)), np.float32),
        context=np.zeros((0, context_width), np.float32),
        biases=np.zeros(0, np.float32),
        outputs=np.zeros(0, np.float32),
    )


def _mean_of(rerankers: list[Reranker]) -> Reranker:
    """Returns one reranker whose logits are the mean of theirs. It has all of their hidden units."""
    return Reranker(
        linear=np.mean([each.linear for each in rerankers], 0),
        inputs=np.concatenate([each.inputs for each in rerankers]),
        context=np.concatenate([each.context for each in rerankers]),
        biases=np.concatenate([each.biases for each in rerankers]),
        outputs=np.concatenate([each.outputs for each in rerankers]) / np.float32(len(rerankers)),
    )


def _with_ranges(reranker: Reranker, features: Features) -> Reranker:
    lowest = []
    highest = []
    for part in chunks(len(features.filled), QUERIES_PER_PASS):
        inputs = design(features.take(part))
        filled = features.filled[part, None]
        lowest.append(inputs.min((0, 2), where=filled, initial=np.inf))
        highest.append(inputs.max((0, 2), where=filled, initial=-np.inf))
    input_ranges = _widened(np.min(lowest, 0), np.max(highest, 0))
    context_ranges = _widened(features.context.min(0), features.context.max(0))
    return replace(reranker, input_ranges=input_ranges, context_ranges=context_ranges)


def _widened(lowest: Floats, highest: Floats) -> Ranges:
    margins = np.float32(_RANGE_MARGIN) * (highest - lowest)
    return Ranges(lowest - margins, highest + margins)
