"""The gate's checks of the data alone, which begin with whether the past is still the past.

In a whole history a bad night is a rounding error, so they look at short stretches of days.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Ints
from sparkcf.core.setting_groups import GateSettings
from sparkcf.dataset.days import BUCKETS, DayProfile
from sparkcf.store.gate.checks import Check, is_off, lacking
from sparkcf.store.gate.latest_days import STRETCHES, THIN, against_earlier_days, day_in_words, stretch_in_words

_PAST_SHARE, _STRAY_SHARE = 0.025, 0.005
ERASED_USERS, ERASED_SHARE = 5, 0.075  # so many may leave any stretch


def against_past(new: DayProfile, served: DayProfile, settings: GateSettings, same_ids: bool = True) -> Iterator[Check]:
    """`same_ids` is false after a change of the whole log's id format, which other checks judge."""
    yield from _times(new, served, settings)
    if len(new.days) and len(served.days):
        yield from _past(new, served, settings, same_ids)
    else:
        yield from _kind_totals(new, served, settings)


def against_additions(new: DayProfile, served: DayProfile, settings: GateSettings) -> Iterator[Check]:
    yield from _copies(new, served, settings)
    if len(new.days) and len(served.days):
        yield against_earlier_days(new, served, settings)


def _times(new: DayProfile, served: DayProfile, settings: GateSettings) -> Iterator[Check]:
    before, now = (1 - each.totals["timed"] / each.rows for each in (served, new))
    if before < 1 and (now == 1 or (len(served.days) and not len(new.days))):
        finding = "its rows have lost their times, which are missing, constant or no longer dates"
        yield Check("gate_shrink", is_off("gate_shrink", settings), finding)
    elif now > min(2 * before, before + 0.05) + _STRAY_SHARE + ERASED_USERS / new.rows:
        finding = (
            f"{now:.1%} of its rows have no time, or one in the future or far from the others, against {before:.1%}"
        )
        yield Check("gate_days", is_off("gate_days", settings), finding)


def _copies(new: DayProfile, served: DayProfile, settings: GateSettings) -> Iterator[Check]:
    before, now = (each.rows / (each.rows - each.totals["copies"]) for each in (served, new))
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
    for length in dict.fromkeys([len(days), *(min(each, len(days)) for each in (28, *STRETCHES[::-1]))]):
        sums = past.rolling(length).sum().dropna()
        sums = sums[sums["users"] >= THIN * length * np.median(served.counts["users"])]
        # What the users who left may have had: twice the mean each, and two of the heaviest.
        heaviest = past["squared_pairs"].rolling(length).max()[sums.index] ** 0.5
        erased = 2 * (sums["users_lost"].clip(lower=0) * sums["pairs"] / sums["users"] + heaviest)
        for name in (name for name in past if f"{name}_lost" in past):
            allowed = gone.value * sums[name] + erased
            if name != "pairs":
                allowed = max(gone.value, ERASED_SHARE) * sums[name]
                allowed += 3 * allowed**0.5 + ERASED_USERS
            if len(shares := (sums[f"{name}_lost"] / sums[name])[sums[f"{name}_lost"] > allowed]):
                what = "rows" if name == "pairs" else name
                losses.append(
                    f"{shares.max():.0%} of the {what} {stretch_in_words(days, shares.idxmax(), length)} have gone"
                )
        # An estimate of the pairs that only one version has, less three standard errors.
        differing = sums["distance"] * (1 - 3 * (2 / BUCKETS / length**0.5) ** 0.5)
        changed = (differing - sums["pairs_lost"].abs()) / 2
        if len(shares := (changed / sums["pairs"])[changed > replaced.value * sums["pairs"] + erased]):
            stretch = stretch_in_words(days, shares.idxmax(), length)
            changes.append(f"at least {shares.max():.0%} of the rows {stretch} have another user, item or time")
    if losses and new.end < served.end:
        losses.insert(0, f"it ends on {day_in_words(new.end)}, and the served version on {day_in_words(served.end)}")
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
