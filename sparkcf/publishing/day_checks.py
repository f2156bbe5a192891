"""The gate's checks of the data alone: is the past still the past, and do the new days look like days?

In a whole history a bad night is a rounding error, so each check looks at short stretches of days.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Ints
from sparkcf.core.setting_groups import GateSettings
from sparkcf.data.days import BUCKETS, DayProfile
from sparkcf.publishing.checks import Check, is_off, lacking

_STRETCHES = (1, 3, 7)  # in days that have rows
_PAST_SHARE = 0.025
_ERASED_USERS, _ERASED_SHARE = 5, 0.075  # so many may leave any stretch
_FEWEST_EARLIER_DAYS, _MOST_EARLIER_DAYS = 7, 120
_THIN = 0.2  # of a usual day's size: such a day has only begun, or holds strays
_STRAY_SHARE = 0.005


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
    _Share("on_known_items", "users", "the share of rows whose item is over a week old", lasts=True, swells=False),
    _Share(
        "off_top_item", "users", "the share of rows that are not of one and the same item", lasts=True, swells=False
    ),
    _Share(
        "on_own_items", "returning_users", "the share of rows whose user had the item before", lasts=True, swells=False
    ),
    _Share("pairs", "rows", "the share of rows that have a user and an item", days=3),
)


def against_days(new: DayProfile, served: DayProfile, settings: GateSettings, same_ids: bool = True) -> Iterator[Check]:
    """`same_ids` is false after a change of the whole log's id format, which other checks judge."""
    yield from _times(new, served, settings)
    yield from _copies(new, served, settings)
    if not (len(new.days) and len(served.days)):
        yield from _kind_totals(new, served, settings)
        return
    yield from _past(new, served, settings, same_ids)
    yield _new_days(new, served, settings)


def _rows(profile: DayProfile) -> int:
    return profile.totals["ratings"] + profile.totals["events"] + profile.totals["copies"]


def _times(new: DayProfile, served: DayProfile, settings: GateSettings) -> Iterator[Check]:
    before, now = (1 - each.totals["timed"] / _rows(each) for each in (served, new))
    if before < 1 and (now == 1 or (len(served.days) and not len(new.days))):
        finding = "its rows have lost their times, which are missing, constant or no longer dates"
        yield Check("gate_shrink", is_off("gate_shrink", settings), finding)
    elif now > min(2 * before, before + 0.05) + _STRAY_SHARE + _ERASED_USERS / _rows(new):
        finding = (
            f"{now:.1%} of its rows have no time, or one in the future or far from the others, against {before:.1%}"
        )
        yield Check("gate_days", is_off("gate_days", settings), finding)


def _copies(new: DayProfile, served: DayProfile, settings: GateSettings) -> Iterator[Check]:
    before, now = (_rows(each) / (_rows(each) - each.totals["copies"]) for each in (served, new))
    if now / before - 1 > settings.gate_changed:
        finding = f"it holds each row {now:.2f} times, as if loaded twice, and the served version {before:.2f} times"
        yield Check("gate_changed", False, finding)


def _kind_totals(new: DayProfile, served: DayProfile, settings: GateSettings) -> Iterator[Check]:
    for name, before in served.kind_totals.items():
        now = new.kind_totals.get(name, 0)
        if _is_comparable(name, new, served) and before - now > settings.gate_shrink * before + 3 * before**0.5:
            yield Check("gate_shrink", False, f"its {name} went from {before:,} to {now:,}")


def _is_comparable(kind: str, new: DayProfile, served: DayProfile) -> bool:
    """Not where a table has come or gone, or the kinds are named for the first time."""
    is_newly_named = kind == "events" and len(new.kind_totals) > len(served.kind_totals)
    return len(served.kind_totals) > 1 and new.totals[kind.split()[-1]] > 0 and not is_newly_named


def _past(new: DayProfile, served: DayProfile, settings: GateSettings, same_ids: bool) -> Iterator[Check]:
    """The served version's days must still be there, but for erased users and the start of a sliding window."""
    if any(bool(new.totals[name]) != bool(served.totals[name]) for name in ("ratings", "events")):
        return
    days = served.days[served.days >= new.start]
    if not len(days):
        yield lacking("gate_shrink", "it has none of the served version's days")
        return
    past, (gone, replaced) = _changes(new, served, days), _past_limits(served, settings)
    losses, changes = [], []
    for length in dict.fromkeys([len(days), *(min(each, len(days)) for each in (28, *_STRETCHES[::-1]))]):
        sums = past.rolling(length).sum().dropna()
        sums = sums[sums["users"] >= _THIN * length * np.median(served.counts["users"])]
        # What the users who left may have had: twice the mean each, and two of the heaviest.
        heaviest = past["squared_pairs"].rolling(length).max()[sums.index] ** 0.5
        erased = 2 * (sums["users_lost"].clip(lower=0) * sums["pairs"] / sums["users"] + heaviest)
        for name in (name for name in past if f"{name}_lost" in past):
            allowed = gone.value * sums[name] + erased
            if name != "pairs":
                allowed = max(gone.value, _ERASED_SHARE) * sums[name]
                allowed += 3 * allowed**0.5 + _ERASED_USERS
            if len(shares := (sums[f"{name}_lost"] / sums[name])[sums[f"{name}_lost"] > allowed]):
                what = "rows" if name == "pairs" else name
                losses.append(f"{shares.max():.0%} of the {what} {_stretch(days, shares.idxmax(), length)} have gone")
        # An estimate of the pairs that only one version has, less three standard errors.
        differing = sums["distance"] * (1 - 3 * (2 / BUCKETS / length**0.5) ** 0.5)
        changed = (differing - sums["pairs_lost"].abs()) / 2
        if len(shares := (changed / sums["pairs"])[changed > replaced.value * sums["pairs"] + erased]):
            stretch = _stretch(days, shares.idxmax(), length)
            changes.append(f"at least {shares.max():.0%} of the rows {stretch} have another user, item or time")
    if losses and new.end < served.end:
        losses.insert(0, f"it ends on {_date(new.end)}, and the served version on {_date(served.end)}")
    for limit, findings, otherwise in ((gone, losses, "it still has"), (replaced, changes, "the rows are the same on")):
        finding = findings[0] if findings else f"{otherwise} the served version's {len(days):,} days"
        if same_ids or limit is gone:
            yield Check(limit.setting, not findings, finding, limit=limit.value)


class _Limit(NamedTuple):
    setting: str
    value: float


def _past_limits(served: DayProfile, settings: GateSettings) -> tuple[_Limit, _Limit]:
    """On rows that go, and on rows that change. A log is only ever added to, where ratings are also revised."""

    def limit(name: str) -> _Limit:
        if settings.gate_past is not None:
            return _Limit("gate_past", settings.gate_past)
        is_raised = getattr(settings, name) > getattr(GateSettings(), name)
        return (
            _Limit(name, getattr(settings, name))
            if is_raised or served.totals["ratings"] > served.totals["events"]
            else _Limit("gate_past", _PAST_SHARE)
        )

    return limit("gate_shrink"), limit("gate_changed")


def _changes(new: DayProfile, served: DayProfile, days: Ints) -> pd.DataFrame:
    """A row for each of these days: the served version's counts, and how many of each the new one lacks."""
    kinds = [name for name in served.by_kind if _is_comparable(name, new, served)]
    before, now = (
        pd.DataFrame(each.counts | each.by_kind, each.days).reindex(days, columns=["users", "pairs", *kinds]).fillna(0)
        for each in (served, new)
    )
    sketches = (pd.DataFrame(each.sketch, each.days, dtype=float).reindex(days, fill_value=0) for each in (served, new))
    others = {"squared_pairs": served.table()["squared_pairs"], "distance": (np.subtract(*sketches) ** 2).sum(axis=1)}
    return before.join((before - now).add_suffix("_lost")).assign(**others)


def _new_days(new: DayProfile, served: DayProfile, settings: GateSettings) -> Check:
    """What the served version's last days showed too has been accepted."""
    if (found := _unusual(new, served.end, settings.gate_days)) is None:
        return lacking("gate_days", "it has too few earlier days to judge the latest by")
    accepted = _unusual(served, served.end, settings.gate_days) or {}
    objections = [finding for name, finding in found.items() if name not in accepted]
    return Check("gate_days", not objections, ", and ".join(objections) or "its latest days look like the earlier ones")


def _unusual(profile: DayProfile, since: int, most_lost: float) -> dict[str, str] | None:
    """What lies well outside the range of earlier days, in the last week or after the day `since`."""
    table = profile.table().assign(**profile.by_kind)
    table = table.assign(rows=table["pairs"] + table["unnamed"], off_top_item=table["users"] - table["on_top_item"])
    table = table[:-1] if table["rows"].iloc[-1] < _THIN * table["rows"].median() else table
    recent = min(int((table.index <= since).sum()), len(table) - _STRETCHES[-1])
    first = max(recent // 2, recent - _MOST_EARLIER_DAYS)  # at a log's start, everyone and everything is new
    if recent - first < _FEWEST_EARLIER_DAYS:
        return None
    shares, found = (
        [*_SHARES, *(_Share(name, "users", f"the share of users with {name}") for name in profile.by_kind)],
        {},
    )
    for length in _STRETCHES:
        sums = table.rolling(length).sum().round(6)
        earlier, latest = sums[first:recent].dropna(), sums[recent + length - 1 :]
        # Wrong ids do more harm the longer they go on, and a longer stretch varies less.
        of_ids = 1 - most_lost / length ** (1 / 3) if most_lost < 1 else 0
        outliers = {
            each.what: _fallen(
                each, earlier, latest if each.lasts else latest[-1:], of_ids if each.lasts else 1 - most_lost
            )
            for each in shares
            if length >= each.days
        }
        outliers["the share of rows that are of one new item"] = _new_leader(earlier, latest, of_ids)
        for what, (values, usual) in outliers.items():
            if len(values):
                stretch = _stretch(table.index, values.index[0], length)
                found[what] = f"{what} is {values.iloc[0]:.2g} {stretch}, where {len(earlier)} earlier days {usual}"
    return found


def _fallen(share: _Share, earlier: pd.DataFrame, latest: pd.DataFrame, kept: float) -> tuple[pd.Series, str]:
    usual, part, whole = (earlier[share.part] / earlier[share.whole]).dropna(), latest[share.part], latest[share.whole]
    expected = usual.median() * whole
    chance = 4 * (expected * max(1 - usual.median(), 0.5)) ** 0.5
    # A share also falls when more comes beside it, so its own rows must be few too.
    few = kept * (earlier[share.part].min() if share.swells else earlier[share.part].median())
    is_low = (part < kept * usual.min() * whole) & (part < expected - chance) & (part < few)
    return (part / whole)[is_low], f"had {usual.min():.2g} or more"


def _new_leader(earlier: pd.DataFrame, latest: pd.DataFrame, kept: float) -> tuple[pd.Series, str]:
    """An id that stands for lost ones outsells every earlier newcomer, and the usual best seller too."""
    usual, part, whole = (
        (earlier["on_top_item"] / earlier["users"]).median(),
        latest["on_top_new_item"],
        latest["users"],
    )
    most, expected = max(usual, (earlier["on_top_new_item"] / earlier["users"]).max()), usual * whole
    is_high = (part * kept**2 > most * whole) & (part > expected + 3 * expected**0.5)
    return (part / whole)[is_high], f"had no new item above {most:.2g}"


def _stretch(days: Ints, last: int, length: int) -> str:
    first = days[np.searchsorted(days, last) - length + 1]
    return f"on {_date(last)}" if first == last else f"from {_date(first)} to {_date(last)}"


def _date(day: int) -> str:
    return str(np.datetime64(int(day), "D"))
