"""All the checks of a new version: against the served one, against its baseline, and by itself."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from sparkcf.core.arrays import Floats
from sparkcf.core.metrics import NDCG
from sparkcf.core.rank_by import RankBy
from sparkcf.core.scale import Scale
from sparkcf.core.setting_groups import GateSettings
from sparkcf.core.task import RATINGS
from sparkcf.dataset.days import DayProfile
from sparkcf.models.registry import entry
from sparkcf.models.scorer import Scorer
from sparkcf.store.gate.checks import Check, is_off, lacking
from sparkcf.store.gate.column_checks import against_columns
from sparkcf.store.gate.comparison import Comparison, Overlap
from sparkcf.store.gate.day_checks import against_additions, against_past
from sparkcf.store.gate.deletions import Remainder
from sparkcf.store.gate.latest_days import accepted_changes
from sparkcf.store.gate.lead_checks import against_lead, against_trending, judged_lists
from sparkcf.store.manifest import Manifest, baseline_of, metric_of, validation_figures

# With this many times the ratings, a model has good reason to list other items.
_GROWTH_THAT_MOVES_LISTS = 2
_ENOUGH_PAIRS = 30  # for a mean to be judged
_ENOUGH_ROWS = 1000  # for an id in each to be no chance


def against_version(
    manifests: tuple[Manifest, Manifest],
    scorers: tuple[Scorer, Scorer],
    days: tuple[DayProfile, DayProfile],
    comparison: Comparison,
    settings: GateSettings,
) -> Iterator[Check]:
    """Yields every check against the served version. Each pair has the new version's, and then the served one's."""
    new, served = manifests
    new_scorer, served_scorer = scorers
    _, served_days = days
    yield from against_data(manifests, days, comparison.remainder, settings, comparison.has_same_ids)
    yield from against_columns(new, served, (new_scorer.goal, served_scorer.goal), settings)
    if new_scorer.task is served_scorer.task is RATINGS:
        yield against_scale(new_scorer.scale, served_scorer.scale, served, settings)
    yield from against_served(comparison, new, served, served_scorer, settings)
    if accepted_changes(served_days, settings):
        yield Check("gate_lead", None, "the held-out days follow a change that was accepted")
    else:
        yield from against_lead(new, served, settings)


def against_data(
    manifests: tuple[Manifest, Manifest],
    days: tuple[DayProfile, DayProfile],
    remainder: Callable[[], Remainder | None],
    settings: GateSettings,
    same_ids: bool = True,
) -> list[Check]:
    """Returns the checks that need no model. Each pair has the new version's, and then the served one's."""
    new, served = manifests
    today, before = days
    if new["task"] != served["task"]:
        return list(against_counts(new, served, (today.totals, before.totals), settings))

    def losses_since(past: DayProfile) -> list[Check]:
        counts = against_counts(new, served, (today.totals, past.totals), settings)
        return [*counts, *against_past(today, past, settings, same_ids)]

    checks = losses_since(before)
    left = remainder() if any(check.passed is False for check in checks) else None
    # An export of the latest days alone is no shorter window, but a history that is missing.
    if left and today.rows >= (1 - settings.gate_history) * left.rows_of_all_days:
        checks = losses_since(left.days)
    return [*checks, *against_additions(today, before, settings)]


def against_baseline(new: Manifest, served: Manifest | None, settings: GateSettings) -> Check:
    """Returns the check that the new version does no worse on validation than its simple baseline."""
    figure, baseline = validation_figures(new)
    metric = metric_of(new)
    if figure is None or baseline is None:
        was_wanted = bool(new["settings"]["validation"])
        return Check("gate_error", None, "there is no validation figure", lacks_data=was_wanted)
    if not math.isfinite(figure):
        return Check("gate_error", False, "its validation error is not finite")
    if entry(new["model"]).is_simple:
        return Check("gate_error", None, f"the lists of {new['model']} do not rest on its predictions")
    findings = new["ranker"] if metric is NDCG else None
    if findings:
        check = against_trending(findings, settings)
        if not check.passed and not judged_lists(served):
            return check
        # With a reranker the best order is served, so only `against_lead` can find it wanting.
        if RankBy.RERANKER in findings["ndcg"]:
            return replace(check, passed=True)
    limit = _most_cost_over_baseline(new, served, settings)
    name = baseline_of(new)
    finding = f"its validation {metric.label} is {figure:.4f}, against the {name} baseline's {baseline:.4f}"
    # A few hundred users' nDCG is noisy, so only a loss beyond chance counts.
    chance = (findings["margin"] or 0) * math.sqrt(2) if findings else 0
    return Check("gate_error", metric.cost(figure + chance) <= metric.cost(baseline) * limit, finding)


def _most_cost_over_baseline(new: Manifest, served: Manifest | None, settings: GateSettings) -> float:
    """Returns the ratio that passes. A model that was served although it trails must only not fall further behind."""
    limit = 1 + settings.gate_error
    if not served or (served["model"], served["task"]) != (new["model"], new["task"]):
        return limit
    if not all(validation_figures(served)):
        return limit
    cost, baseline = map(metric_of(new).cost, validation_figures(served))
    return limit * (cost / baseline) if cost > limit * baseline else limit


def of_first_version(new: Manifest, settings: GateSettings) -> Iterator[Check]:
    """Yields a check if nearly every row has an id of its own."""
    data = new["data"]
    for side, ids in (("user", data["raters"]), ("item", data["rated_items"])):
        if ids >= max(_ENOUGH_ROWS, 0.999 * data["ratings"]):
            finding = f"its {data['ratings']:,} {new['task']} have {ids:,} {side}s, as if the ids were row numbers"
            yield Check("gate_history", is_off("gate_history", settings), finding)


def against_counts(
    new: Manifest, served: Manifest, rows: tuple[Mapping[str, int], Mapping[str, int]], settings: GateSettings
) -> Iterator[Check]:
    """Yields the checks of size. `rows` has the new and the served version's numbers of ratings and of events."""
    task = new["task"]
    now, before = rows
    if task != served["task"]:
        yield Check("gate_shrink", None, f"it learnt from {task}, and the served version from {served['task']}")
        return
    for name in ("ratings", "events"):
        if before.get(name) and now.get(name):
            verb = "shrank" if now[name] < before[name] else "went"
            passed = now[name] >= before[name] * (1 - settings.gate_shrink)
            yield Check("gate_shrink", passed, f"its data {verb} from {before[name]:,} {name} to {now[name]:,}")
    each_now = now[task] / new["data"]["raters"]
    each_before = before[task] / served["data"]["raters"]
    yield Check(
        "gate_history",
        each_now >= each_before * (1 - settings.gate_history),
        f"the {task} per user went from {each_before:,.1f} to {each_now:,.1f}",
    )
    for side in ("user", "item"):
        count, share = _described(new, side)
        usual_count, usual = _described(served, side)
        # A table that has kept its rows, or its share of the ids, is whole.
        kept = max(share / (usual or 1e-9), count / max(usual_count, 1))
        if share and kept < 1 - settings.gate_shrink:
            finding = f"its {side}s table describes {share:.0%} of the {side}s, against {usual:.0%}"
            yield Check("gate_shrink", False, finding)


def _described(manifest: Manifest, side: str) -> tuple[int, float]:
    """Returns the number and the share of the users, or the items, with rows whose attributes are known."""
    data = manifest["data"]
    if side == "user":
        return data["raters_described"], data["raters_described"] / data["raters"]
    return data["rated_items_described"], data["rated_items_described"] / data["rated_items"]


def against_scale(new: Scale, served: Scale, served_manifest: Manifest, settings: GateSettings) -> Check:
    """Returns the check that the ends of the rating scale have not moved."""
    if served_manifest["data"].get("stray_ratings") and served.low <= new.low and new.high <= served.high:
        return Check("gate_scale", None, "the served version had stray ratings")
    # The extremes of a continuous scale move whenever the data grows. Its levels do not.
    old_low, old_high = (served.low, served.high) if served.discrete else served.levels[[0, -1]]
    low, high = (new.low, new.high) if served.discrete else new.levels[[0, -1]]
    moved = max(abs(low - old_low), abs(high - old_high)) / (old_high - old_low)
    return Check("gate_scale", bool(moved <= settings.gate_scale), f"its scale is {new}, and the served one's {served}")


def against_served(
    comparison: Comparison, new: Manifest, served: Manifest, scorer: Scorer, settings: GateSettings
) -> Iterator[Check]:
    """Yields the checks of what the comparison found on the two versions' shared users."""
    yield _overlap("users", comparison.users, settings.gate_users)
    yield _overlap("items", comparison.items, settings.gate_items)
    if comparison.leads:
        yield _lead(*comparison.leads, settings)
    elif new["task"] == served["task"]:
        usual_ratings = served["data"]["validation_ratings"] or served["data"]["ratings"]
        yield _drift(comparison, scorer.noise, usual_ratings, settings)
        yield _changed(comparison.changes, scorer.scale, settings)
    if comparison.lists_moved is None:
        yield lacking("gate_lists", "the two versions share no user with an item left to list")
    elif reason := _reason_to_move(new, served):
        yield Check("gate_lists", None, reason)
    else:
        finding = (
            f"{comparison.lists_moved:.0%} of the listed items changed, and {1 - comparison.lists_moved:.0%} stayed"
        )
        yield Check("gate_lists", comparison.lists_moved <= settings.gate_lists, finding)


def _overlap(side: str, overlap: Overlap, most_lost: float) -> Check:
    if overlap.share is None:
        return lacking(f"gate_{side}", f"the versions' numbers of {side} are too far apart to sample")
    return Check(
        f"gate_{side}",
        1 - overlap.share <= most_lost,
        f"it has {overlap.new:,} {side} and the served version {overlap.served:,}, "
        f"and {1 - overlap.share:.0%} of the smaller set is not in the other",
    )


def _drift(comparison: Comparison, usual_error: float, usual_ratings: int, settings: GateSettings) -> Check:
    if comparison.served_error is None:
        return lacking("gate_drift", "the served version knows the user and item of none of today's ratings")
    chance = math.sqrt(2 / comparison.judged_ratings + 2 / usual_ratings)  # two standard errors of the ratio
    return Check(
        "gate_drift",
        comparison.served_error <= usual_error * (1 + max(settings.gate_drift, chance)),
        f"the served version's RMSE is {comparison.served_error:.4f} on today's ratings, and was {usual_error:.4f}",
    )


def _lead(usual: Floats, today: Floats, settings: GateSettings) -> Check:
    if min(len(usual), len(today)) < _ENOUGH_PAIRS:
        return lacking("gate_lead", "the two versions have too few users in common")
    chance = 2 * math.sqrt(usual.var() / len(usual) + today.var() / len(today))
    return Check(
        "gate_lead",
        bool(usual.mean() - today.mean() <= max(settings.gate_lead * usual.mean(), chance)),
        f"the served version's lead over popularity is nDCG {today.mean():+.4f} on today's events, "
        f"and {usual.mean():+.4f} on its own",
    )


def _changed(changes: Floats, scale: Scale, settings: GateSettings) -> Check:
    if len(changes) < _ENOUGH_PAIRS:
        return lacking("gate_changed", "the two versions have too few rated pairs in common")
    typical = math.sqrt(changes @ changes / len(changes))
    unrelated = math.sqrt(2) * scale.deviation
    return Check(
        "gate_changed",
        (typical / unrelated) ** 2 <= settings.gate_changed,
        f"the same pairs' ratings typically changed by {typical:.3g}, where unrelated ones differ by {unrelated:.3g}",
    )


def _reason_to_move(new: Manifest, served: Manifest) -> str | None:
    """Returns why the lists may well have changed, or None if they should not have."""
    if new["task"] != served["task"] or bool(new["data"].get("events")) != bool(served["data"].get("events")):
        return "the two versions learnt from other kinds of table"
    if new["data"]["ratings"] > _GROWTH_THAT_MOVES_LISTS * served["data"]["ratings"]:
        return f"the {new['task']} have more than doubled"
    if served["data"].get("stray_ratings") and not new["data"].get("stray_ratings"):
        return "the served version had stray ratings"
    if any(new["settings"][name] != served["settings"][name] for name in ("exposure_rank", "exposure_rounds")):
        return "the exposure settings have changed"
    return None
