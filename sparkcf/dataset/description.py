"""How the data was understood, for a person to check."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sparkcf.core.budgets import Budgets
from sparkcf.core.limits import MOST_EVENTS_PER_USER
from sparkcf.dataset.columns.interactions import InteractionTable
from sparkcf.dataset.inputs import Inputs
from sparkcf.dataset.summary import EventSummary

_SHOWN = {"prose": "text, if it helps"}


def describe(inputs: Inputs, summary: Mapping[str, Any], budgets: Budgets) -> str:
    """Returns the whole description, which `--verbose` and `--dry-run` show."""
    lines = []
    if inputs.ratings:
        lines += [
            _heading(inputs.ratings),
            f"  {summary['ratings']:,} ratings by {summary['raters']:,} users of {summary['rated_items']:,} items; "
            f"scale {summary['scale']}",
            f"  {summary['dropped']:,} rows dropped for a missing id or rating; "
            f"{summary['repeats']:,} repeated ratings merged{_untimed(inputs, summary)}",
            f"  {summary['validation_ratings']:,} held out for validation; {summary['shards']} shards",
        ]
    if inputs.events:
        alone = (
            f" of {summary['rated_items']:,} items, {summary['repeats']:,} of them repeats; {summary['shards']} shards"
        )
        lines.append(_heading(inputs.events))
        lines += _events(summary["events"], "" if inputs.ratings else alone)
    tail = summary["items"] - summary["head_items"]
    if tail:
        lines.append(
            f"Long tail: the {summary['head_items']:,} most seen items, with {summary['min_evidence']} users or more, "
            f"get their own factors; the other {tail:,} have a bias, their attributes and their neighbours"
        )
    if summary["time"]:
        lines.append(f"Time: {summary['time']}; {summary['untimed']:,} rows have none, or one far from all the others")
    lines.append(f"Holdout for lists: {summary['holdout']}")
    lines += _attribute_tables(inputs, summary)
    for side, kernel in (("User", inputs.user_kernel), ("Item", inputs.item_kernel)):
        if kernel:
            lines.append(f"{side} kernel: {kernel.name} ({kernel.how})")
    lines.append(f"Budgets for this size, unless a setting overrides one: {budgets}")
    return "\n".join(lines)


def _attribute_tables(inputs: Inputs, summary: Mapping[str, Any]) -> list[str]:
    lines = []
    for side, table, rated in (("user", inputs.users, "raters"), ("item", inputs.items, "rated_items")):
        if table:
            lines.append(
                f"{side.title()}s: {table.name} ({table.how}): describes {summary[f'{rated}_described']:,} of the "
                f"{summary[rated]:,} {side}s with {inputs.task.name}; "
                f"{summary[f'{side}s'] - summary[rated]:,} more have none"
            )
            lines += [f"  {column}: {note}" for column, note in summary[f"{side}_attributes"].items()]
    return lines


def in_brief(inputs: Inputs, summary: Mapping[str, Any]) -> str:
    """Returns a line for each table."""
    size = f"{summary['raters']:,} users and {summary['rated_items']:,} items"
    lines = []
    if inputs.ratings:
        lines.append(
            f"Ratings: {inputs.ratings.name}: {summary['ratings']:,} among {size}; scale {summary['scale']}; "
            f"{summary['dropped']:,} rows dropped, {summary['repeats']:,} repeats merged{_untimed(inputs, summary)}"
        )
    events = summary["events"]
    if inputs.events and events:
        among = "" if inputs.ratings else f" among {size}"
        lines.append(
            f"Events: {inputs.events.name}: {events['events']:,}{among}; left out: "
            f"{events['guests']:,} of guests, {events['returns']:,} returns, {events['dropped']:,} with no item, "
            f"{events['capped_events']:,} past a user's limit{_also_left_out(events)}"
        )
    for side, table, rated in (("user", inputs.users, "raters"), ("item", inputs.items, "rated_items")):
        if table:
            kinds = summary["attribute_kinds"][side]
            used = [f"{name} ({_SHOWN.get(kind, kind)})" for name, kind in kinds.items() if kind != "skip"]
            lines.append(
                f"{side.title()}s: {table.name}: describes {summary[f'{rated}_described']:,} of {summary[rated]:,}, "
                f"by {', '.join(used) or 'no column'}"
            )
            lines += _unused(kinds, summary[f"{side}_attributes"])
    return "\n".join(lines)


def _unused(kinds: Mapping[str, str], notes: Mapping[str, str]) -> list[str]:
    """Returns a line for each reason why columns are not used."""
    by_reason = defaultdict(list)
    for name, kind in kinds.items():
        if kind == "skip":
            by_reason[notes[name].removeprefix("skipped").strip(":, ").partition(" (")[0]].append(name)
    return [f"  not used ({reason}): {', '.join(names)}" for reason, names in by_reason.items()]


def _untimed(inputs: Inputs, summary: Mapping[str, Any]) -> str:
    is_blind = summary["repeats"] and not inputs.resolved_names.time
    return " without a time column, so the latest cannot win (name one with --time-col)" if is_blind else ""


def _heading(table: InteractionTable) -> str:
    roles = table.roles
    names = {meaning: f'"{name}"' for meaning, name in table.names.named().items()}
    if roles.time_of_day:
        names["time"] += f' with "{roles.time_of_day}"'
    columns = ", ".join(f"{meaning} {name}" for meaning, name in names.items())
    unused = ", ".join(f"{name} (money)" if name == roles.money else name for name in roles.unused)
    if unused:
        columns += f"; not used: {unused}"
    return f"{table.role.title()}: {table.name} ({table.how}): {columns}"


def _also_left_out(events: EventSummary) -> str:
    counts = {"copies of other rows": events["copies"], "shown and passed over": events["passed_over"]}
    kinds = ", ".join(events["no_interest"])
    if events["dislikes"]:
        kinds += f"; {events['dislikes']:,} bar their item"
    counts[f"of kinds that show no interest ({kinds})"] = sum(events["no_interest"].values())
    return "".join(f", {count:,} {what}" for what, count in counts.items() if count)


def _events(events: EventSummary, more: str) -> list[str]:
    lines = [
        f"  {events['events']:,} events by {events['users']:,} users{more}",
        f"  left out: {events['guests']:,} rows of guests (no user), {events['returns']:,} returns, "
        f"{events['dropped']:,} with no item{_also_left_out(events)}",
    ]
    if events["capped_users"]:
        lines.append(
            f"  capped: {events['capped_users']:,} users have over {MOST_EVENTS_PER_USER:,} events, "
            f"and {events['capped_events']:,} of their older repeats are left out"
        )
    if events["kinds"]:
        kinds = ", ".join(f"{name or '(blank)'} {count:,}" for name, count in events["kinds"].items())
        lines.append(f"  kinds: {kinds}; goal: {', '.join(events['goal']) or 'any'}")
    return lines
