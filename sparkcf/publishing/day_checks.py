"""The gate's checks of the data alone: is the past still the past, and do the new days look like days?

In a whole history a bad night is a rounding error, so each check looks at short stretches of days.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Ints
from sparkcf.core.setting_groups import GateSettings
from sparkcf.data.days import BUCKETS, DayProfile
from sparkcf.publishing.checks import Check, is_off, lacking

_STRETCHES = (1, 3, 7)  # in days that have rows
_ERASED_USERS = 5  # so many may leave any stretch, however small
_FEWEST_EARLIER_DAYS, _MOST_EARLIER_DAYS = 7, 120
_THIN = 0.2  # of a usual day's size: such a day has only begun, or holds strays
_STRAY_SHARE = 0.005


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
    past = _changes(new, served, days)
    gone, replaced = [], []
    for length in dict.fromkeys([len(days), *(min(each, len(days)) for each in _STRETCHES[::-1])]):
        sums = past.rolling(length).sum().dropna()
        sums = sums[sums["users"] >= _THIN * length * np.median(served.counts["users"])]
        # By Cauchy and Schwarz, the users who left, and one more, had no more pairs than this.
        erased = np.sqrt((sums["users_lost"].clip(lower=0) + 1) * sums["squared_pairs"])
        lost = {"rows": (sums["pairs_lost"] - erased) / sums["pairs"]}
        for name in (name for name in past if f"{name}_lost" in past and name != "pairs"):
            lost[name] = (sums[f"{name}_lost"] - _ERASED_USERS) / sums[name].clip(lower=1)
        for name, shares in lost.items():
            if (shares > settings.gate_shrink).any():
                worst, key = sums.loc[last := shares.idxmax()], "pairs" if name == "rows" else name
                share = worst[f"{key}_lost"] / worst[key]
                gone.append(f"{share:.0%} of the {name} {_stretch(days, last, length)} have gone")
        # An estimate of the pairs that only one version has, less three standard errors.
        differing = sums["distance"] * (1 - 3 * (2 / BUCKETS / length) ** 0.5)
        changed = (differing - sums["pairs_lost"].abs()) / 2
        shares = (changed - erased) / sums["pairs"]
        if (shares > settings.gate_changed / (5 if length > _STRETCHES[-1] else 1)).any():
            share = changed[last := shares.idxmax()] / sums["pairs"][last]
            replaced.append(
                f"at least {share:.0%} of the rows {_stretch(days, last, length)} have another user or item"
            )
    if gone and new.end < served.end:
        gone.insert(0, f"it ends on {_date(new.end)}, and the served version on {_date(served.end)}")
    yield Check("gate_shrink", not gone, gone[0] if gone else f"it still has the served version's {len(days):,} days")
    if same_ids:
        yield Check("gate_changed", not replaced, replaced[0] if replaced else "those days hold the same rows")


def _changes(new: DayProfile, served: DayProfile, days: Ints) -> pd.DataFrame:
    """A row for each of these days: the served version's counts, and how many of each the new one lacks."""
    kinds = [name for name in served.by_kind if _is_comparable(name, new, served)]
    before, now = (
        pd.DataFrame(each.counts | each.by_kind, each.days).reindex(days, columns=["users", "pairs", *kinds]).fillna(0)
        for each in (served, new)
    )
    sketches = (pd.DataFrame(each.sketch, each.days).reindex(days, fill_value=0) for each in (served, new))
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
    """Shares that have fallen well below the lowest of earlier days, in the last week or after the day `since`."""
    table = profile.table().assign(**profile.by_kind)
    table = table.assign(rows=table["pairs"] + table["unnamed"], off_top_item=table["users"] - table["on_top_item"])
    table = table[:-1] if table["rows"].iloc[-1] < _THIN * table["rows"].median() else table
    recent = min(int((table.index <= since).sum()), len(table) - _STRETCHES[-1])
    first = max(recent // 2, recent - _MOST_EARLIER_DAYS)  # at a log's start, everyone and everything is new
    if recent - first < _FEWEST_EARLIER_DAYS:
        return None
    # Wrong ids stay in the log. Rows that were missing do little harm once they come again.
    lasting = {
        ("returning_users", "users"): "the share of users who were seen before",
        ("on_known_items", "users"): "the share of rows whose item was seen before",
        ("off_top_item", "users"): "the share of rows that are not of one and the same item",
        ("users", "pairs"): "the number of users per row",
    }
    passing = {
        ("pairs", "users"): "the number of rows per user",
        ("pairs", "rows"): "the share of rows that have a user and an item",
        **{(name, "users"): f"the share of users with {name}" for name in profile.by_kind},
    }
    found = {}
    for length in _STRETCHES:
        sums = table.rolling(length).sum().round(6)
        for (part, whole), what in (lasting | passing).items():
            earlier, latest = sums[first:recent].dropna(), sums[recent + length - 1 if (part, whole) in lasting else -1 :]
            usual, count = (earlier[part] / earlier[whole]).dropna(), latest[part]
            expected = (1 - most_lost) * usual.median() * latest[whole]
            is_low = (count < (1 - most_lost) * usual.min() * latest[whole]) & (count < expected - 3 * expected**0.5)
            # A share also falls when more comes beside it, as with a campaign, a launch or a bot.
            if (is_low := is_low & (count < (1 - most_lost) * earlier[part].median())).any():
                last = is_low.idxmax()
                found[what] = (
                    f"{what} is {count[last] / latest[whole][last]:.2g} {_stretch(table.index, last, length)}, "
                    f"and was never below {usual.min():.2g} in the {len(usual)} days before"
                )
    return found


def _stretch(days: Ints, last: int, length: int) -> str:
    first = days[np.searchsorted(days, last) - length + 1]
    return f"on {_date(last)}" if first == last else f"from {_date(first)} to {_date(last)}"


def _date(day: int) -> str:
    return str(np.datetime64(int(day), "D"))
