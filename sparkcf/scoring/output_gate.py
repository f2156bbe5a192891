"""What the readers of an output would lose if new scores replaced it."""

from collections.abc import Mapping
from typing import Any

_Summary = Mapping[str, Any]
# Each run brings its own carts or items, so only the length of their lists can be compared.
_OWN_QUERIES = ("recommend --for-baskets", "audience", "similar --for-items")


def why_held_back(before: _Summary, now: _Summary, top_k: int) -> str | None:
    """Returns, from their summaries, why the new scores are much smaller than the old, or None if they are not."""
    # A few items' pages must not replace every item's unnoticed.
    same_command = before.get("command", "recommend") in (now["command"], now["command"].removesuffix(" --for-items"))
    if not before.get("rows") or (same_command and now.get("lists_asked") == 0):
        return None
    if not now["rows"]:
        return f"they have no rows, and would replace {before['rows']:,}"
    if not same_command:
        return None
    if now["command"] == "recommend" and "users_scored" in before:
        return _lost_users(before, now) or _lost_rows(before, now, before["users_scored"], top_k)
    if before.get("lists_asked"):
        return _lost_rows(before, now, before["lists_asked"], top_k)
    return None


def _lost_users(before: _Summary, now: _Summary) -> str | None:
    if now["users_scored"] < before["users_scored"] / 2:
        return (
            f"they have lists for {now['users_scored']:,} users, and would replace those of {before['users_scored']:,}"
        )
    personal_before = before["users_scored"] * (1 - before["basis"]["fallback"])
    personal_now = now["users_scored"] * (1 - now["basis"]["fallback"])
    if personal_now < personal_before / 2:
        return f"{now['basis']['fallback']:.0%} of their rows are fallbacks, against {before['basis']['fallback']:.0%}"
    return None


def _lost_rows(before: _Summary, now: _Summary, lists_before: int, top_k: int) -> str | None:
    """Returns a finding if half the rows have gone. The old lists count as cut to the new `top_k`."""
    length = min(before["rows"] / lists_before, top_k)
    lists = now["lists_asked"] if before.get("command") in _OWN_QUERIES else lists_before
    if now["rows"] < lists * length / 2:
        return f"they have {now['rows']:,} rows, where lists as long as the old ones would have {lists * length:,.0f}"
    return None
