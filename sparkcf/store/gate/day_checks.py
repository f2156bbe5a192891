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

_PAST_SHARE = 0.025  # of a log's past rows may go or change, while gate_past is on auto
_STRAY_SHARE = 0.005  # of the rows may newly lack a usable time
# So many users may leave any stretch.
ERASED_USERS = 5
ERASED_SHARE = 0.075
_LONGEST_STRETCH = 28  # days, short of the whole past


class _Limit(NamedTuple):
    setting: str
    value: float


def against_past(new: DayProfile, served: DayProfile, settings: GateSettings, same_ids: bool = True) -> Iterator[Check]:
    """Yields the checks that the served version's rows are still there, and still the same.

    `same_ids` is false after a change of the whole log's id format, which other checks judge.
    """
    yield from _times(new, served, settings)
    if len(new.days) and len(served.days):
        yield from _past(new, served, settings, same_ids)
    else:
        yield from _kind_totals(new, served, settings)


def against_additions(new: DayProfile, served: DayProfile, settings: GateSettings) -> Iterator[Check]:
    """Yields the checks that the rows that were added are no copies, and look like earlier days."""
    yield from _copies(new, served, settings)
    if len(new.days) and len(served.days):
        yield against_earlier_days(new, served, settings)


def _times(new: DayProfile, served: DayProfile, settings: GateSettings) -> Iterator[Check]:
    """Yields a check if far more of the rows lack a usable time."""
    before = 1 - served.totals["timed"] / served.rows
    now = 1 - new.totals["timed"] / new.rows
    if before < 1 and (now == 1 or (len(served.days) and not len(new.days))):
        finding = "its rows have lost their times, which are missing, constant or no longer dates"
        yield Check("gate_shrink", is_off("gate_shrink", settings), finding)
    elif now > min(2 * before, before + 0.05) + _STRAY_SHARE + ERASED_USERS / new.rows:
        finding = (
            f"{now:.1%} of its rows have no time, or one in the future or far from the others, against {before:.1%}"
        )
        yield Check("gate_days", is_off("gate_days", settings), finding)


def _copies(new: DayProfile, served: DayProfile, settings: GateSettings) -> Iterator[Check]:
    before = served.rows / (served.rows - served.totals["copies"])
    now = new.rows / (new.rows - new.totals["copies"])
    if now / before - 1 > settings.gate_changed:
        finding = f"it holds each row {now:.2f} times, as if loaded twice, and the served version {before:.2f} times"
        yield Check("gate_changed", False, finding)


def _kind_totals(new: DayProfile, served: DayProfile, settings: GateSettings) -> Iterator[Check]:
    for name, before in served.kind_totals.items():
        now = new.kind_totals.get(name, 0)
        if _is_comparable(name, new, served) and before - now > settings.gate_shrink * before + 3 * before**0.5:
            yield Check("gate_shrink", False, f"its {name} went from {before:,} to {now:,}")


def _is_comparable(kind: str, new: DayProfile, served: DayProfile) -> bool:
    """Returns whether both count that kind alike: no table has come or gone, and kinds are not newly named."""
    is_newly_named = kind == "events" and len(new.kind_totals) > len(served.kind_totals)
    return len(served.kind_totals) > 1 and new.totals[kind.split()[-1]] > 0 and not is_newly_named


def _past(new: DayProfile, served: DayProfile, settings: GateSettings, same_ids: bool) -> Iterator[Check]:
    """Yields the checks that the served days are intact, but for erased users and the start of a sliding window."""
    if any(bool(new.totals[name]) != bool(served.totals[name]) for name in ("ratings", "events")):
        return
    days = served.days[served.days >= new.start]
    if not len(days):
        yield lacking("gate_shrink", "it has none of the served version's days")
        return
    past = _changes(new, served, days)
    on_losses = _past_limit("gate_shrink", served, settings)
    on_changes = _past_limit("gate_changed", served, settings)
    losses: list[str] = []
    changes: list[str] = []
    lengths = [min(length, len(days)) for length in (len(days), _LONGEST_STRETCH, *reversed(STRETCHES))]
    for length in dict.fromkeys(lengths):
        sums = past.rolling(length).sum().dropna()
        sums = sums[sums["users"] >= THIN * length * np.median(served.counts["users"])]
        # What the users who left may have had: twice the mean each, and two of the heaviest.
        heaviest = past["squared_pairs"].rolling(length).max()[sums.index] ** 0.5
        erased = 2 * (sums["users_lost"].clip(lower=0) * sums["pairs"] / sums["users"] + heaviest)
        losses.extend(_lost_in_stretches(sums, erased, on_losses.value, days, length))
        changes.extend(_changed_in_stretches(sums, erased, on_changes.value, days, length))
    if losses and new.end < served.end:
        losses.insert(0, f"it ends on {day_in_words(new.end)}, and the served version on {day_in_words(served.end)}")

    served_days = f"the served version's {len(days):,} days"
    finding = losses[0] if losses else f"it still has {served_days}"
    yield Check(on_losses.setting, not losses, finding, limit=on_losses.value)
    if same_ids:
        finding = changes[0] if changes else f"the rows are the same on {served_days}"
        yield Check(on_changes.setting, not changes, finding, limit=on_changes.value)


def _lost_in_stretches(sums: pd.DataFrame, erased: pd.Series, limit: float, days: Ints, length: int) -> Iterator[str]:
    """Yields a finding for each count of which some stretch has lost too much. `sums` has a row for each stretch."""
    for name in sums:
        if f"{name}_lost" not in sums:
            continue
        if name == "pairs":
            allowed = limit * sums[name] + erased
        else:
            allowed = max(limit, ERASED_SHARE) * sums[name]
            allowed += 3 * allowed**0.5 + ERASED_USERS
        lost = sums[f"{name}_lost"]
        shares = (lost / sums[name])[lost > allowed]
        if len(shares):
            what = "rows" if name == "pairs" else name
            yield f"{shares.max():.0%} of the {what} {stretch_in_words(days, shares.idxmax(), length)} have gone"


def _changed_in_stretches(
    sums: pd.DataFrame, erased: pd.Series, limit: float, days: Ints, length: int
) -> Iterator[str]:
    """Yields a finding if too many rows of some stretch have given way to others."""
    # An estimate of the pairs that only one version has, less three standard errors.
    differing = sums["distance"] * (1 - 3 * (2 / BUCKETS / length**0.5) ** 0.5)
    changed = (differing - sums["pairs_lost"].abs()) / 2
    shares = (changed / sums["pairs"])[changed > limit * sums["pairs"] + erased]
    if len(shares):
        stretch = stretch_in_words(days, shares.idxmax(), length)
        yield f"at least {shares.max():.0%} of the rows {stretch} have another user, item or time"


def _past_limit(setting: str, served: DayProfile, settings: GateSettings) -> _Limit:
    """Returns that setting's limit, or the tighter one of a log, which is only added to where ratings are revised."""
    if settings.gate_past is not None:
        return _Limit("gate_past", settings.gate_past)
    value = getattr(settings, setting)
    is_raised = value > getattr(GateSettings(), setting)
    if is_raised or served.totals["ratings"] > served.totals["events"]:
        return _Limit(setting, value)
    return _Limit("gate_past", _PAST_SHARE)


def _changes(new: DayProfile, served: DayProfile, days: Ints) -> pd.DataFrame:
    """Returns a row for each of these days: the served version's counts, and how many of each the new one lacks."""
    kinds = [name for name in served.by_kind if _is_comparable(name, new, served)]
    before = _counts_by_day(served, days, kinds)
    lost = before - _counts_by_day(new, days, kinds)
    distance = ((_sketch_by_day(served, days) - _sketch_by_day(new, days)) ** 2).sum(axis=1)
    return before.join(lost.add_suffix("_lost")).assign(
        squared_pairs=served.table()["squared_pairs"], distance=distance
    )


def _counts_by_day(profile: DayProfile, days: Ints, kinds: list[str]) -> pd.DataFrame:
    counts = pd.DataFrame(profile.counts | profile.by_kind, profile.days)
    return counts.reindex(days, columns=["users", "pairs", *kinds]).fillna(0)


def _sketch_by_day(profile: DayProfile, days: Ints) -> pd.DataFrame:
    return pd.DataFrame(profile.sketch, profile.days, dtype=float).reindex(days, fill_value=0)
