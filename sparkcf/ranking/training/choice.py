"""Whether the reranker is served, or a simpler order: by users that it did not learn from."""

import logging
import math
from collections.abc import Collection
from typing import TypedDict

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.metrics import ndcg_of_hits
from sparkcf.core.rank_by import RankBy
from sparkcf.dataset.timeline import FEWEST_USERS
from sparkcf.ranking.features.columns import Features
from sparkcf.ranking.reranking.reranker import Reranker
from sparkcf.ranking.training.reranker_fitting import Examples, fit_reranker
from sparkcf.ranking.training.validation import Judgement

log = logging.getLogger(__name__)


class _OfLaterReleases(TypedDict, total=False):
    margins: dict[str, float]  # two standard errors of each order's lead over trending


class RankerFindings(_OfLaterReleases):
    """The manifest's `ranker`."""

    serves: str
    users: int  # held out and judged
    ndcg: dict[str, float]
    margin: float | None  # two standard errors of the served ranking's lead over the baseline
    gains: dict[str, float]
    dropped: list[str]


def per_user(blocks: list[Judgement]) -> dict[RankBy, Floats]:
    """Each order's nDCG."""
    return {name: np.concatenate([each.ndcg[name] for each in blocks]) for name in (blocks[0].ndcg if blocks else ())}


def findings_of(serves: RankBy, ndcg: dict[RankBy, Floats]) -> RankerFindings:
    lead = ndcg[serves] - ndcg.get(RankBy.BUY_AGAIN, ndcg[RankBy.TRENDING]) if serves in ndcg else np.zeros(0)
    return RankerFindings(
        serves=serves.value,
        users=len(lead),
        ndcg={name.value: float(each.mean()) for name, each in ndcg.items()},
        margin=_margin(lead) if len(lead) else None,
        margins={name.value: _margin(each - ndcg[RankBy.TRENDING]) for name, each in ndcg.items()},
        gains={},
        dropped=[],
    )


def _margin(leads: Floats) -> float:
    return 2 * float(leads.std()) / math.sqrt(len(leads))


def served_figures(findings: RankerFindings | None) -> tuple[float | None, float | None]:
    """The nDCG of the order that is served, and the baseline's: buy-again where that was judged, or trending."""
    ndcg = findings["ndcg"] if findings else {}
    return ndcg.get(findings["serves"]) if findings else None, ndcg.get(RankBy.BUY_AGAIN, ndcg.get(RankBy.TRENDING))


def choose(
    blocks: list[Judgement], without_evidence: RankBy, seed: int, users: int = 0, wanted: Collection[str] = ()
) -> tuple[RankerFindings, Reranker | None]:
    """It empties `blocks`, so that the sample is held only once."""
    ndcg = per_user(blocks)
    if sum(int(each.has_hit.sum()) for each in blocks) < FEWEST_USERS or not (owners := blocks[0].owners):
        return findings_of(without_evidence, ndcg), None
    has_hit, relevant = (np.concatenate(each) for each in zip(*((block.has_hit, block.relevant) for block in blocks)))
    examples = _joined(blocks, int(has_hit.sum()))
    fit = fit_reranker(examples, owners, seed, users, wanted)
    order = np.argsort(np.where(examples.features.filled, -fit.logits, np.inf), kind="stable")
    ndcg[RankBy.RERANKER] = np.zeros(len(has_hit))
    ndcg[RankBy.RERANKER][has_hit] = ndcg_of_hits(np.take_along_axis(examples.hits, order, 1), relevant[has_hit])
    serves = best_order(ndcg)
    findings: RankerFindings = {**findings_of(serves, ndcg), "gains": fit.gains, "dropped": fit.dropped}
    return findings, fit.reranker if serves is RankBy.RERANKER else None


def best_order(ndcg: dict[RankBy, Floats]) -> RankBy:
    """The order with the highest mean, except that exposure must lead the reranker by a standard error.

    The reranker reads the exposure, and its figure is that of fits to only part of the users. So a smaller lead is
    chance, and following it would swap the lists from one night to the next.
    """
    orders = [order for order in ndcg if order is not RankBy.RETRIEVAL]
    first, second, *_ = sorted(orders, key=lambda order: -ndcg[order].mean())
    lead = ndcg[first] - ndcg[second]
    is_close = lead.mean() < lead.std() / math.sqrt(len(lead))
    return second if (first, second) == (RankBy.EXPOSURE, RankBy.RERANKER) and is_close else first


def report(findings: RankerFindings) -> None:
    if not findings["gains"]:
        log.info(f"Ranker: too few users are held out to learn a reranker, so it ranks by {findings['serves']}.")
        return
    gains = sorted(findings["gains"].items(), key=lambda pair: -pair[1])
    kept = ", ".join(f"{name} {gain:+.1%}" for name, gain in gains if name not in findings["dropped"])
    dropped = ", ".join(f"{name} {gain:+.1%}" for name, gain in gains if name in findings["dropped"])
    figures = ", ".join(f"{name} {figure:.4f}" for name, figure in findings["ndcg"].items())
    log.info(f"Ranker: nDCG@10 of {findings['users']:,} held-out users: {figures}. Serving: {findings['serves']}.")
    log.debug(
        f"  what each signal adds to the chance given to their items, beside the others: {kept}\n"
        f"  dropped, for adding nothing: {dropped or 'none'}"
    )


def _joined(blocks: list[Judgement], count: int) -> Examples:
    whole: list[Floats] = []
    while blocks:
        examples = blocks.pop().examples
        assert examples is not None
        parts = (*examples.features, examples.hits)
        whole = whole or [np.empty((count, *each.shape[1:]), each.dtype) for each in parts]
        count -= len(examples)
        for target, part in zip(whole, parts):
            target[count : count + len(part)] = part
    return Examples(Features(*whole[:-1]), whole[-1])
