"""The quality gate: whether a new version may replace the served one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sparkcf.arrays import Floats
from sparkcf.data.scale import Scale
from sparkcf.models.registry import entry
from sparkcf.models.scorer import Scorer
from sparkcf.publishing.comparison import Comparison, Overlap
from sparkcf.settings import Settings

Manifest = dict[str, Any]

# With this many times the ratings, a model has good reason to list other items.
_GROWTH_THAT_MOVES_LISTS = 2
_ENOUGH_PAIRS = 30


@dataclass(frozen=True)
class Check:
    setting: str
    passed: bool | None  # None if it cannot apply
    finding: str  # both figures, or why it cannot apply

    def objection(self, settings: Settings) -> str:
        return f"{self.finding}, past {self.setting} ({getattr(settings, self.setting):g})"


def against_baseline(new: Manifest, served: Manifest | None, settings: Settings) -> Check:
    error, baseline = new["validation_rmse"], new["baseline_rmse"]
    if error is None or baseline is None:
        return Check("gate_error", None, "there is no validation figure")
    if not math.isfinite(error):
        return Check("gate_error", False, "its validation error is not finite")
    if entry(new["model"]).rank_by == "popularity":
        return Check("gate_error", None, f"the lists of {new['model']} do not rest on its predictions")
    limit = 1 + settings.gate_error
    if served and served["model"] == new["model"] and served["validation_rmse"] and served["baseline_rmse"]:
        # A model that was served although it trails must only not fall further behind.
        behind = served["validation_rmse"] / served["baseline_rmse"]
        limit *= behind if behind > limit else 1
    finding = f"its validation RMSE is {error:.4f}, against the bias baseline's {baseline:.4f}"
    return Check("gate_error", error <= baseline * limit, finding)


def against_counts(new: Manifest, served: Manifest, settings: Settings) -> Iterator[Check]:
    now, before = new["data"], served["data"]
    verb = "shrank" if now["ratings"] < before["ratings"] else "went"
    yield Check(
        "gate_shrink",
        now["ratings"] >= before["ratings"] * (1 - settings.gate_shrink),
        f"its data {verb} from {before['ratings']:,} ratings to {now['ratings']:,}",
    )
    each_before, each_now = (data["ratings"] / data["raters"] for data in (before, now))
    yield Check(
        "gate_history",
        each_now >= each_before * (1 - settings.gate_history),
        f"the ratings per user went from {each_before:,.1f} to {each_now:,.1f}",
    )


def against_scale(new: Scale, served: Scale, served_manifest: Manifest, settings: Settings) -> Check:
    if served_manifest["data"].get("stray_ratings") and served.low <= new.low and new.high <= served.high:
        return Check("gate_scale", None, "the served version had stray ratings")
    # The extremes of a continuous scale move whenever the data grows. Its levels do not.
    before, now = ((each.low, each.high) if served.discrete else each.levels[[0, -1]] for each in (served, new))
    moved = max(abs(now[0] - before[0]), abs(now[1] - before[1])) / (before[1] - before[0])
    return Check("gate_scale", bool(moved <= settings.gate_scale), f"its scale is {new}, and the served one's {served}")


def against_served(
    found: Comparison, new: Manifest, served: Manifest, scorer: Scorer, settings: Settings
) -> Iterator[Check]:
    yield _overlap("users", found.users, settings.gate_users)
    yield _overlap("items", found.items, settings.gate_items)
    yield _drift(found, scorer.noise, served["data"]["validation_ratings"] or served["data"]["ratings"], settings)
    yield _changed(found.changes, scorer.scale, settings)
    if found.lists_moved is None:
        yield Check("gate_lists", None, "the two versions share no user with an item left to list")
    elif reason := _reason_to_move(new, served):
        yield Check("gate_lists", None, reason)
    else:
        finding = f"{found.lists_moved:.0%} of the listed items changed, and {1 - found.lists_moved:.0%} stayed"
        yield Check("gate_lists", found.lists_moved <= settings.gate_lists, finding)


def _overlap(side: str, overlap: Overlap, most_lost: float) -> Check:
    if overlap.share is None:
        return Check(f"gate_{side}", None, f"the versions' numbers of {side} are too far apart to sample")
    return Check(
        f"gate_{side}",
        1 - overlap.share <= most_lost,
        f"it has {overlap.new:,} {side} and the served version {overlap.served:,}, "
        f"and {1 - overlap.share:.0%} of the smaller set is not in the other",
    )


def _drift(found: Comparison, usual_error: float, usual_ratings: int, settings: Settings) -> Check:
    if found.served_error is None:
        return Check("gate_drift", None, "the served version knows the user and item of none of today's ratings")
    chance = math.sqrt(2 / found.judged_ratings + 2 / usual_ratings)  # two standard errors of the ratio
    return Check(
        "gate_drift",
        found.served_error <= usual_error * (1 + max(settings.gate_drift, chance)),
        f"the served version's RMSE is {found.served_error:.4f} on today's ratings, and was {usual_error:.4f}",
    )


def _changed(changes: Floats, scale: Scale, settings: Settings) -> Check:
    if len(changes) < _ENOUGH_PAIRS:
        return Check("gate_changed", None, "the two versions have too few rated pairs in common")
    typical, unrelated = math.sqrt(changes @ changes / len(changes)), math.sqrt(2) * scale.deviation
    return Check(
        "gate_changed",
        (typical / unrelated) ** 2 <= settings.gate_changed,
        f"the same pairs' ratings typically changed by {typical:.3g}, where unrelated ones differ by {unrelated:.3g}",
    )


def _reason_to_move(new: Manifest, served: Manifest) -> str | None:
    if new["data"]["ratings"] > _GROWTH_THAT_MOVES_LISTS * served["data"]["ratings"]:
        return "the ratings have more than doubled"
    if served["data"].get("stray_ratings") and not new["data"].get("stray_ratings"):
        return "the served version had stray ratings"
    if any(new["settings"][name] != served["settings"][name] for name in ("exposure_rank", "exposure_rounds")):
        return "the exposure settings have changed"
    return None
