"""Whether users' histories still tell the model anything: the lead of its lists over trending, which reads none."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from sparkcf.core.metrics import NDCG
from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import GateSettings
from sparkcf.ranking.training.choice import RankerFindings
from sparkcf.store.gate.checks import Check
from sparkcf.store.manifest import Manifest, metric_of

_ENOUGH_USERS = 30
_SMALL_LEAD = 0.25  # of trending's nDCG. A reranker can gain so much from the trends alone
_WHAT_IS_JUDGED = ("repeats", "goal", "holdout", "ranker")


class _Lead(NamedTuple):
    ndcg: float  # above trending's
    margin: float  # two standard errors


def against_trending(findings: RankerFindings, settings: GateSettings) -> Check:
    """Returns a check that fails if the model's own lists trail trending, and no personal order makes up for that.

    So it goes with shuffled ids, but also in a shop whose users all want the same. Only a served version can tell
    the two apart.
    """
    trending = findings["ndcg"][RankBy.TRENDING]
    own = _own_lead(findings)
    best = _best_lead(findings)
    finding = (
        f"from users' histories alone its validation {NDCG.label} is {trending + own.ndcg:.4f}, and its best personal "
        f"order has {trending + best.ndcg:.4f}, against the trending baseline's {trending:.4f}"
    )
    trails = (trending + own.ndcg + own.margin / 2) * (1 + settings.gate_error) < trending
    # The best of several orders is flattered by chance, so its margin is wider.
    if trails and best.ndcg <= math.sqrt(2) * best.margin:
        return Check("gate_error", False, f"{finding}, as if the user ids were shuffled")
    return Check("gate_error", True, finding)


def against_lead(new: Manifest, served: Manifest, settings: GateSettings) -> Iterator[Check]:
    """Yields the checks that the served version's lead is kept. It is lost if the latest rows are noise."""
    now = judged_lists(new)
    before = judged_lists(served)
    if not (now and before) or min(now["users"], before["users"]) < _ENOUGH_USERS:
        return
    check = against_trending(now, settings)
    if not check.passed and _has_lost_lead(now, before, share=0):
        yield check
    is_alike = all(new["settings"].get(name) == served["settings"].get(name) for name in _WHAT_IS_JUDGED)
    if is_alike and new["model"] == served["model"]:
        lead = _best_lead(now).ndcg
        usual = _best_lead(before).ndcg
        finding = f"its lead over trending is nDCG {lead:+.4f}, and the served version's was {usual:+.4f}"
        yield Check("gate_lead", not _has_lost_lead(now, before, settings.gate_lead), finding)


def judged_lists(manifest: Manifest | None) -> RankerFindings | None:
    """Returns the findings of a model of events, if its lists were judged."""
    findings = manifest.get("ranker") if manifest and metric_of(manifest) is NDCG else None
    return findings if findings and RankBy.TRENDING in findings["ndcg"] else None


def _has_lost_lead(now: RankerFindings, before: RankerFindings, share: float) -> bool:
    """Returns whether the best lead fell by that share, and the model's own fell too: a reranker's swings nightly."""
    usual = _best_lead(before)
    if usual.ndcg <= _SMALL_LEAD * before["ndcg"][RankBy.TRENDING]:
        return False
    return _has_fallen(_best_lead(now), usual, share) and _has_fallen(_own_lead(now), _own_lead(before), share=0)


def _has_fallen(now: _Lead, before: _Lead, share: float) -> bool:
    return before.ndcg - now.ndcg > max(share * before.ndcg, math.hypot(before.margin, now.margin))


def _own_lead(findings: RankerFindings) -> _Lead:
    """Returns the lead of the order that knows nothing of trends."""
    return _lead_of(RankBy.EXPOSURE if RankBy.EXPOSURE in findings["ndcg"] else findings["serves"], findings)


def _best_lead(findings: RankerFindings) -> _Lead:
    leads = [_lead_of(order, findings) for order in findings["ndcg"] if order != RankBy.TRENDING]
    return max(leads, default=_Lead(0, 0))


def _lead_of(order: str, findings: RankerFindings) -> _Lead:
    """Returns that order's lead over trending. An earlier release recorded only the served order's margin."""
    margin = findings.get("margins", {}).get(order, findings["margin"] or 0)
    return _Lead(findings["ndcg"][order] - findings["ndcg"][RankBy.TRENDING], margin)
