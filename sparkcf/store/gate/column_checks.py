"""The gate's checks for what an export can lose while it keeps its rows: a column's values, or the dislikes."""

import math
from collections.abc import Iterator

from sparkcf.core.goal import Goal
from sparkcf.core.kinds import known_weight
from sparkcf.core.setting_groups import GateSettings
from sparkcf.dataset.column_counts import ColumnCounts
from sparkcf.io.names import squeeze
from sparkcf.store.gate.checks import Check, is_off
from sparkcf.store.manifest import Manifest

# A column's values may well shift towards one of them, as discounts do towards 0 when a sale ends.
_OVERWRITTEN_SHARE = 0.9
_MISSING = "is missing"


def against_columns(
    new: Manifest, served: Manifest, goals: tuple[Goal, Goal], settings: GateSettings
) -> Iterator[Check]:
    """Yields a failed check if a table that is still given has lost a column's values, or the log its dislikes.

    `goals` has the new version's, and then the served one's.
    """
    if is_off("gate_shrink", settings):
        return
    tables = new["data"].get("column_counts", {})
    findings: list[str] = []
    for side in ("user", "item"):
        if side in tables:
            findings += _lost_attributes(side, new, served, settings.gate_shrink)
    if "event" in tables and served["data"].get("events"):
        findings += _lost_event_columns(new, served, goals, settings.gate_shrink)
        findings += _lost_dislikes(new, served, settings.gate_shrink)
    if findings:
        yield Check("gate_shrink", False, ", and ".join(findings))


def _lost_attributes(side: str, new: Manifest, served: Manifest, most_lost: float) -> Iterator[str]:
    """Yields a finding for each column that the served version learnt from, and that has lost its values."""
    new_notes = _notes(new, side)
    served_notes = _notes(served, side)
    today = {squeeze(name): counts for name, counts in _counts(new, side).items()}
    may_be_renamed = bool(today.keys() - set(map(squeeze, served_notes)))
    skipped = {squeeze(name) for name, note in new_notes.items() if note == "skipped, as asked"}
    for name, note in served_notes.items():
        if note.startswith("skipped") or squeeze(name) in skipped:
            continue
        loss = _loss(today.get(squeeze(name)), _counts(served, side).get(name), most_lost, is_flag=note == "flag")
        if loss and not (loss == _MISSING and may_be_renamed):
            yield f'column "{name}" of its {side}s table {loss}'


def _lost_event_columns(new: Manifest, served: Manifest, goals: tuple[Goal, Goal], most_lost: float) -> Iterator[str]:
    options = new["options"].get("events", {})
    ignored = set(map(squeeze, options.get("ignore", ())))
    # A version of an earlier release has no counts, and only these signs that a column was of use.
    usual_amounts = [each.usual_amount or 1.0 for each in goals]
    was_used = {"amount": not math.isclose(*usual_amounts, rel_tol=1e-4), "basket": bool(served.get("baskets"))}
    # Values are read only when their column is named, so a training without them is meant to be so.
    roles = ("amount", "basket", "value") if "value" in new["columns"] else ("amount", "basket")
    for role in roles:
        column = served["columns"].get(role)
        before = _counts(served, "event").get(role)
        if not column or squeeze(column["name"]) in ignored:
            continue
        if not (before["varied"] if before else was_used[role]):
            continue
        loss = _loss(_counts(new, "event").get(role), before, most_lost)
        if loss:
            yield f'column "{column["name"]}" of its events {loss}'


def _lost_dislikes(new: Manifest, served: Manifest, most_lost: float) -> Iterator[str]:
    """Yields a finding for each kind of dislike whose rows have gone. One that is now read as interest passes."""
    now = new["data"]["events"]
    before = served["data"]["events"]
    if not (now and before and before.get("dislikes")):
        return
    for kind, had in before["no_interest"].items():
        has = now["no_interest"].get(kind, 0) + now["kinds"].get(kind, 0)
        if is_dislike(kind, served) and _has_fallen(has, had, now["events"] / before["events"], most_lost):
            yield f'its "{kind}" events, which bar an item, went from {had:,} to {has:,}'


def is_dislike(kind: str, manifest: Manifest) -> bool:
    """Returns whether a kind that the version left out bars its item, and is not merely ignored."""
    return bool(manifest["settings"].get("kinds", {}).get(kind, known_weight(kind)) != 0)


def _loss(now: ColumnCounts | None, before: ColumnCounts | None, most_lost: float, is_flag: bool = False) -> str | None:
    """Returns what happened to the column, if anything. A flag may come to hold one value, as when all is in stock."""
    if now is None:
        return _MISSING
    if before is None:
        if not now["filled"]:
            return "is blank"
        return None if now["varied"] or is_flag else "holds only one value"
    growth = now["rows"] / before["rows"]
    if _has_fallen(now["filled"], before["filled"], growth, most_lost):
        return f"is blank or of no use in {_blank(now):.0%} of the rows, against {_blank(before):.0%}"
    if not is_flag and _has_fallen(now["varied"], before["varied"], growth, max(most_lost, _OVERWRITTEN_SHARE)):
        return f"has one and the same value in all but {now['varied']:,} rows, against {before['varied']:,}"
    return None


def _has_fallen(now: int, before: int, growth: float, most_lost: float) -> bool:
    """Returns whether a count has fallen by more than its table did, and by more than chance."""
    expected = before * min(growth, 1)
    return expected - now > max(most_lost * expected, 2 * math.sqrt(expected))


def _blank(counts: ColumnCounts) -> float:
    return 1 - counts["filled"] / counts["rows"]


def _counts(manifest: Manifest, table: str) -> dict[str, ColumnCounts]:
    return manifest["data"].get("column_counts", {}).get(table, {})


def _notes(manifest: Manifest, side: str) -> dict[str, str]:
    data = manifest["data"]
    return data["user_attributes"] if side == "user" else data["item_attributes"]
