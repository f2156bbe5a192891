"""Do the latest days look like the log's earlier ones? Volume may swing widely, but these shares do not."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Ints
from sparkcf.core.setting_groups import GateSettings
from sparkcf.dataset.days import DayProfile
from sparkcf.store.gate.checks import Check, lacking

# A short stretch shows one bad night, and a long one shows a smaller change that lasts.
STRETCHES = (1, 3, 7)  # in days that have rows
THIN = 0.2  # of a usual day's size: such a day has only begun, or holds strays
_FEWEST_EARLIER_DAYS = 7  # so that every weekday is among them
_MOST_EARLIER_DAYS = 120  # about a season; over longer, nearly any share has been low once
_KEPT_WHILE_SETTLING = 0.2
_KNOWN_ITEMS = "the share of rows whose item is over a week old"
_OWN_ITEMS = "the share of rows whose user had the item before"
_OF_A_NEW_RANGE = {_KNOWN_ITEMS, _OWN_ITEMS}  # a new range of products takes both to 0, and either may be first


class _Share(NamedTuple):
    part: str
    whole: str
    what: str
    lasts: bool = False  # wrong ids stay in the log, where missing rows do little harm once they come again
    swells: bool = True  # the whole may well multiply, as with a campaign or a bot
    days: int = 1  # the shortest stretch to judge it on


_SHARES = (
    _Share("returning_users", "users", "the share of users who were seen before", lasts=True),
    _Share("users", "pairs", "the number of users per row", lasts=True),
    _Share("on_known_items", "users", _KNOWN_ITEMS, lasts=True, swells=False),
    _Share(
        "off_top_item", "users", "the share of rows that are not of one and the same item", lasts=True, swells=False
    ),
    _Share("on_own_items", "returning_users", _OWN_ITEMS, lasts=True, swells=False),
    _Share("pairs", "rows", "the share of rows that have a user and an item", days=3),
)


def against_earlier_days(new: DayProfile, served: DayProfile, settings: GateSettings) -> Check:
    """Returns the check that the latest days look like the earlier ones.

    An accepted change moves several shares, and some take days to show it. So until there are earlier days since the
    change to judge by, a share is unusual only if it all but vanishes.
    """
    accepted = accepted_changes(served, settings)
    found = _unusual(new, served.end, settings.gate_days, is_settling=bool(accepted))
    if found is None:
        return lacking("gate_days", "it has too few earlier days to judge the latest by")
    objections = [finding for name, finding in found.items() if name not in accepted]
    return Check("gate_days", not objections, ", and ".join(objections) or "its latest days look like the earlier ones")


def accepted_changes(served: DayProfile, settings: GateSettings) -> set[str]:
    """Returns the shares that are unusual in the served version's last days, and so have been accepted."""
    found = _unusual(served, served.end, settings.gate_days) if len(served.days) else None
    accepted = set(found or ())
    return accepted | _OF_A_NEW_RANGE if accepted & _OF_A_NEW_RANGE else accepted


def _unusual(profile: DayProfile, since: int, most_lost: float, is_settling: bool = False) -> dict[str, str] | None:
    """Returns a finding for each share that leaves the earlier days' range, in the last week or after day `since`.

    It returns None if there are too few earlier days.
    """
    table = profile.table().assign(**profile.by_kind)
    table = table.assign(rows=table["pairs"] + table["unnamed"], off_top_item=table["users"] - table["on_top_item"])
    if table["rows"].iloc[-1] < THIN * table["rows"].median():
        table = table[:-1]
    recent = min(int((table.index <= since).sum()), len(table) - STRETCHES[-1])
    first = max(recent // 2, recent - _MOST_EARLIER_DAYS)  # at a log's start, everyone and everything is new
    if recent - first < _FEWEST_EARLIER_DAYS:
        return None
    shares = [*_SHARES, *(_Share(name, "users", f"the share of users with {name}") for name in profile.by_kind)]
    found = {}
    for length in STRETCHES:
        sums = table.rolling(length).sum().round(6)
        earlier = sums[first:recent].dropna()
        latest = sums[recent + length - 1 :]
        kept = 1 - most_lost
        # Wrong ids do more harm the longer they go on, and a longer stretch varies less.
        of_ids = 1 - most_lost / length ** (1 / 3) if most_lost < 1 else 0
        if is_settling:
            kept = min(kept, _KEPT_WHILE_SETTLING)
            of_ids = kept
        outliers = {}
        for share in shares:
            if length < share.days:
                continue
            if share.lasts:
                outliers[share.what] = _fallen(share, earlier, latest, of_ids)
            else:
                outliers[share.what] = _fallen(share, earlier, latest[-1:], kept)
        outliers["the share of rows that are of one new item"] = _new_leader(earlier, latest, of_ids)
        for what, (values, usual) in outliers.items():
            if len(values):
                stretch = stretch_in_words(table.index, values.index[0], length)
                found[what] = f"{what} is {values.iloc[0]:.2g} {stretch}, where {len(earlier)} earlier days {usual}"
    return found


def _fallen(share: _Share, earlier: pd.DataFrame, latest: pd.DataFrame, kept: float) -> tuple[pd.Series, str]:
    """Returns the share in those latest stretches where it has fallen, and what is usual, in words."""
    usual = (earlier[share.part] / earlier[share.whole]).dropna()
    part = latest[share.part]
    whole = latest[share.whole]
    expected = usual.median() * whole
    chance = 4 * (expected * max(1 - usual.median(), 0.5)) ** 0.5
    # A share also falls when more comes beside it, so its own rows must be few too.
    few = kept * (earlier[share.part].min() if share.swells else earlier[share.part].median())
    is_low = (part < kept * usual.min() * whole) & (part < expected - chance) & (part < few)
    return (part / whole)[is_low], f"had {usual.min():.2g} or more"


def _new_leader(earlier: pd.DataFrame, latest: pd.DataFrame, kept: float) -> tuple[pd.Series, str]:
    """Returns a new item's share where it outsells all earlier ones, as an id that stands for lost ones does."""
    usual = (earlier["on_top_item"] / earlier["users"]).median()
    part = latest["on_top_new_item"]
    whole = latest["users"]
    most = max(usual, (earlier["on_top_new_item"] / earlier["users"]).max())
    expected = usual * whole
    is_high = (part * kept**2 > most * whole) & (part > expected + 3 * expected**0.5)
    return (part / whole)[is_high], f"had no new item above {most:.2g}"


def stretch_in_words(days: Ints, last: int, length: int) -> str:
    first = days[np.searchsorted(days, last) - length + 1]
    return f"on {day_in_words(last)}" if first == last else f"from {day_in_words(first)} to {day_in_words(last)}"


def day_in_words(day: int) -> str:
    return str(np.datetime64(int(day), "D"))
