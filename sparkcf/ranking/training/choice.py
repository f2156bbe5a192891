"""Whether the reranker is served, or a simpler order. Cross-validation on the held-out users decides."""

import logging
import math
from collections.abc import Collection
from typing import TypedDict

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.rank_by import RankBy
from sparkcf.dataset.timeline import FEWEST_USERS
from sparkcf.ranking.features.matrix import Features
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.training.examples import Examples
from sparkcf.ranking.training.list_validation import ValidatedUsers
from sparkcf.ranking.training.reranker_fitting import fit_reranker

log = logging.getLogger(__name__)


class _OfLaterReleases(TypedDict, total=False):
    margins: dict[str, float]  # two standard errors of each order's lead over trending


class RankerFindings(_OfLaterReleases):
    """The manifest's `ranker`."""

    serves: str
    users: int  # held out and measured
    ndcg: dict[str, float]  # by order
    margin: float | None  # two standard errors of the served order's lead over the baseline
    gains: dict[str, float]  # by signal: how much it raises the chance that the held-out items are given
    dropped: list[str]  # the signals that added too little


def fit_and_choose(
    blocks: list[ValidatedUsers], if_too_few_users: RankBy, seed: int, least_gain: float, always_kept: Collection[str]
) -> tuple[RankerFindings, Reranker | None]:
    """Fits a reranker to the blocks' examples. Returns the findings, and the reranker if it is the best order.

    It empties `blocks`, so that the examples are held only once.
    """
    ndcg = ndcg_per_user(blocks)
    sources = blocks[0].sources if blocks else None
    if not sources or sum(int(block.has_hit.sum()) for block in blocks) < FEWEST_USERS:
        return findings_of(if_too_few_users, ndcg), None

    has_hit = np.concatenate([block.has_hit for block in blocks])
    relevant = np.concatenate([block.relevant for block in blocks])
    examples = _moved_together(blocks, int(has_hit.sum()))
    fit = fit_reranker(examples, sources, seed, least_gain, always_kept)
    ndcg[RankBy.RERANKER] = np.zeros(len(has_hit))
    ndcg[RankBy.RERANKER][has_hit] = examples.ndcg(fit.logits, relevant[has_hit])

    serves = best_order(ndcg)
    findings = findings_of(serves, ndcg)
    findings["gains"] = fit.gains
    findings["dropped"] = fit.dropped
    return findings, fit.reranker if serves is RankBy.RERANKER else None


def best_order(ndcg: dict[RankBy, Floats]) -> RankBy:
    """Returns the order with the highest mean, except that exposure must lead the reranker by a standard error.

    The reranker reads the exposure, and its figure is that of fits to only part of the users. So a smaller lead is
    chance, and following it would swap the lists from one night to the next. The first stage is measured too, but it
    is served only when there are too few users to learn a reranker, which reads all that it does.
    """
    orders = [order for order in ndcg if order is not RankBy.RETRIEVAL]
    first, second, *_ = sorted(orders, key=lambda order: -ndcg[order].mean())
    if first is RankBy.EXPOSURE and second is RankBy.RERANKER:
        leads = ndcg[first] - ndcg[second]
        if leads.mean() < _standard_error(leads):
            return second
    return first


def ndcg_per_user(blocks: list[ValidatedUsers]) -> dict[RankBy, Floats]:
    if not blocks:
        return {}
    return {order: np.concatenate([block.ndcg[order] for block in blocks]) for order in blocks[0].ndcg}


def findings_of(serves: RankBy, ndcg: dict[RankBy, Floats]) -> RankerFindings:
    leads = np.zeros(0)
    if serves in ndcg:
        leads = ndcg[serves] - ndcg.get(RankBy.BUY_AGAIN, ndcg[RankBy.TRENDING])
    return RankerFindings(
        serves=serves.value,
        users=len(leads),
        ndcg={order.value: float(figures.mean()) for order, figures in ndcg.items()},
        margin=2 * _standard_error(leads) if len(leads) else None,
        margins={order.value: 2 * _standard_error(figures - ndcg[RankBy.TRENDING]) for order, figures in ndcg.items()},
        gains={},
        dropped=[],
    )


def served_figures(findings: RankerFindings | None) -> tuple[float | None, float | None]:
    """Returns the nDCG of the served order, and the baseline's: buy-again where that was measured, or trending."""
    if not findings:
        return None, None
    ndcg = findings["ndcg"]
    return ndcg.get(findings["serves"]), ndcg.get(RankBy.BUY_AGAIN, ndcg.get(RankBy.TRENDING))


def report(findings: RankerFindings) -> None:
    if not findings["gains"]:
        log.info(f"Ranker: too few users are held out to learn a reranker, so it ranks by {findings['serves']}.")
        return
    gains = sorted(findings["gains"].items(), key=lambda pair: -pair[1])
    kept = ", ".join(f"{name} {gain:+.1%}" for name, gain in gains if name not in findings["dropped"])
    dropped = ", ".join(f"{name} {gain:+.1%}" for name, gain in gains if name in findings["dropped"])
    figures = ", ".join(f"{name} {figure:.4f}" for name, figure in findings["ndcg"].items())
    log.info(f"Ranker: nDCG@10 of {findings['users']:,} held-out lists: {figures}. Serving: {findings['serves']}.")
    log.debug(
        f"  what each signal adds to the chance given to their items, beside the others: {kept}\n"
        f"  dropped, for adding too little: {dropped or 'none'}"
    )


def _standard_error(values: Floats) -> float:
    return float(values.std()) / math.sqrt(len(values))


def _moved_together(blocks: list[ValidatedUsers], count: int) -> Examples:
    """Returns all the blocks' examples in one set of arrays. Each block is let go as soon as it has been copied."""
    arrays: list[Floats] = []
    end = count
    while blocks:
        fields = blocks.pop().examples
        assert fields is not None
        examples = Examples(*fields)
        parts = (*examples.features, examples.hits, examples.items)
        if not arrays:
            arrays = [np.empty((count, *part.shape[1:]), part.dtype) for part in parts]
        for array, part in zip(arrays, parts):
            array[end - len(examples) : end] = part
        end -= len(examples)
    *features, hits, items = arrays
    return Examples(Features(*features), hits, items)
