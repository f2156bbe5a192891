"""Whether the mix is served, or a floor: by users that it did not learn from."""

import logging
import math
from collections.abc import Collection
from typing import NamedTuple, TypedDict

import numpy as np

from sparkcf.core.arrays import Floats
from sparkcf.core.metrics import ndcg_of_hits
from sparkcf.dataset.timeline import FEWEST_USERS
from sparkcf.ranking.judging import Judged
from sparkcf.ranking.learnt import BUY_AGAIN, FIXED_WEIGHTS, MIX, TRENDING
from sparkcf.ranking.mix import Mix
from sparkcf.ranking.mix_fitting import Examples, learn_mix
from sparkcf.ranking.shortlist import EXPOSURE, Features

log = logging.getLogger(__name__)

BASELINES = {"trend": TRENDING, "repeats": BUY_AGAIN}  # by their `rank_by`


class RankerFindings(TypedDict):
    """The manifest's `ranker`."""

    serves: str
    users: int  # held out and judged
    ndcg: dict[str, float]
    margin: float | None  # two standard errors of the served ranking's lead over the baseline
    gains: dict[str, float]
    dropped: list[str]


class Choice(NamedTuple):
    findings: RankerFindings
    mix: Mix | None = None


def per_user(blocks: list[Judged], names: dict[str, str]) -> dict[str, Floats]:
    """Each ranking's nDCG, under the name that it is shown by."""
    return {
        shown: np.concatenate([each.ndcg[name] for each in blocks])
        for name, shown in names.items()
        if blocks and name in blocks[0].ndcg
    }


def findings_of(serves: str, ndcg: dict[str, Floats]) -> RankerFindings:
    lead = ndcg[serves] - ndcg.get(BUY_AGAIN, ndcg[TRENDING]) if serves in ndcg else np.zeros(0)
    return RankerFindings(
        serves=serves,
        users=len(lead),
        ndcg={name: float(each.mean()) for name, each in ndcg.items()},
        margin=2 * float(lead.std()) / math.sqrt(len(lead)) if len(lead) else None,
        gains={},
        dropped=[],
    )


def served_figures(findings: RankerFindings | None) -> tuple[float | None, float | None]:
    """The nDCG of the ranking that is served, and the baseline's: buy-again where that was judged, or trending."""
    if not findings:
        return None, None
    ndcg = findings["ndcg"]
    return ndcg.get(findings["serves"]), ndcg.get(BUY_AGAIN, ndcg.get(TRENDING))


def choose(
    blocks: list[Judged], without_evidence: str, seed: int, users: int = 0, wanted: Collection[str] = ()
) -> Choice:
    """It empties `blocks`, so that the sample is held only once."""
    ndcg = per_user(blocks, {"relevance": EXPOSURE, **BASELINES, "rough": FIXED_WEIGHTS})
    if sum(int(each.has_hit.sum()) for each in blocks) < FEWEST_USERS or not (owners := blocks[0].owners):
        return Choice(findings_of(without_evidence, ndcg))
    has_hit, relevant = (np.concatenate(each) for each in zip(*((block.has_hit, block.relevant) for block in blocks)))
    examples = _joined(blocks, int(has_hit.sum()))
    learnt = learn_mix(examples, owners, seed, users, wanted)
    order = np.argsort(np.where(examples.features.real, -learnt.logits, np.inf), kind="stable")
    ndcg[MIX] = np.zeros(len(has_hit))
    ndcg[MIX][has_hit] = ndcg_of_hits(np.take_along_axis(examples.hits, order, 1), relevant[has_hit])
    serves = max((name for name in ndcg if name != FIXED_WEIGHTS), key=lambda name: ndcg[name].mean())
    findings: RankerFindings = {**findings_of(serves, ndcg), "gains": learnt.gains, "dropped": learnt.dropped}
    return Choice(findings, learnt.mix if serves == MIX else None)


def report(findings: RankerFindings) -> None:
    if not findings["gains"]:
        log.info(f"Ranker: too few users are held out to learn a mix, so it serves {findings['serves']}.")
        return
    gains = sorted(findings["gains"].items(), key=lambda pair: -pair[1])
    kept = ", ".join(f"{name} {gain:+.1%}" for name, gain in gains if name not in findings["dropped"])
    dropped = ", ".join(f"{name} {gain:+.1%}" for name, gain in gains if name in findings["dropped"])
    figures = ", ".join(f"{name} {figure:.4f}" for name, figure in findings["ndcg"].items())
    serves = "the mix" if findings["serves"] == MIX else f"{findings['serves']}, which the mix did not beat"
    log.info(f"Ranker: nDCG@10 of {findings['users']:,} held-out users: {figures}. It serves {serves}.")
    log.debug(
        f"  what each signal adds to the chance given to their items, beside the others: {kept}\n"
        f"  dropped, for adding nothing: {dropped or 'none'}"
    )


def _joined(blocks: list[Judged], count: int) -> Examples:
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
