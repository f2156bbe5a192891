"""Dates and times as people and programs write them. One that names no zone is in UTC, on every machine."""

import re
import time
from datetime import datetime, timezone

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats
from sparkcf.core.clock import DAY
from sparkcf.io import values

_EARLIEST_EPOCH = 8e8  # 1995; any smaller number is likelier to count something
_LAST_DATE = 2.5e11  # seconds; the calendar ends soon after
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
TIME_OF_DAY = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d:?\d\d)?"
_DAY_AND_MONTH = re.compile(r"^(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{2})\b(.*)$")
_LOOKS_LIKE_A_DATE = (
    r"\d{4}[/.-]\d{1,2}[/.-]\d|\d{1,2}[/.-]\d{1,2}[/.-]\d\d|(?:19|20)\d{6}[t ]\d\d|\d{1,2}-[a-z]{3}-\d\d"
    r"|.*\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\d{4}"
)
# Hours ahead of UTC. CST, IST and BST are absent, since each names several zones.
_ZONES = {"utc": 0, "gmt": 0, "z": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9, "kst": 9, "aest": 10}
_CLOCK = r"(:\d\d(?:[.,]\d+)?(?: ?[ap]m)?)"
_OFFSET_AND_NAME = re.compile(
    rf"{_CLOCK} ?(?:gmt|utc)?([-+])(\d\d?):?(\d\d)?(?:\[.*\]| \(.*\)| [-+a-z].*)?( \d{{4}})?$"
)
_ZONE_NAME = re.compile(rf"{_CLOCK} ?(?![ap]m\b)([a-z]+)( \d{{4}})?$")
_PLAIN = r"[\d/.-]+(?:[t ][\d:.]+(?:z|[-+]\d\d:\d\d)?)?"
_CYCLE = 146_097 * DAY  # the calendar repeats after 400 years
_FAR = r"(?:0\d|1[0-6]|2[2-9]|[3-9]\d)\d\d"
_FAR_YEAR = rf"{_FAR}[/.-]|(?:\w{{1,9}}[/.,\s-]+){{2}}{_FAR}\b"
_ANY_SPELLING = {"format": "mixed"} if int(pd.__version__.split(".")[0]) >= 2 else {}


class AmbiguousDates(ValueError):
    """Dates such as 03/04/2020, with nothing to say which part is the month."""


def day_comes_first(text: pd.Series) -> bool | None:
    """Says whether the day is first, or None if no date needs it. Raises AmbiguousDates if none tells."""
    parts = text.str.extract(_DAY_AND_MONTH).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    if (first == second).all():
        return None
    if (first > 12).any() != (second > 12).any():
        return bool((first > 12).any())
    if (parts[1] == ".").all():
        return True
    raise AmbiguousDates(text[parts.index[first != second][0]])


def dates(text: pd.Series, day_first: bool | None) -> Floats:
    """Returns tidied text as seconds since 1970, and NaN where it is no date."""
    text = text.where(text.str.match(_LOOKS_LIKE_A_DATE), "")
    if day_first:
        text = text.str.replace(_DAY_AND_MONTH, r"\3/\1/\4\5", regex=True)
    unusual = ~text.str.fullmatch(_PLAIN)
    text[unusual] = text[unusual].map(_with_plain_offset)
    text, cycles = _in_usual_years(text)
    parsed = pd.to_datetime(text.str.upper(), errors="coerce", utc=True, **_ANY_SPELLING)
    return _seconds(parsed) + cycles * _CYCLE


def _in_usual_years(text: pd.Series) -> tuple[pd.Series, Floats]:
    """Returns the dates moved into years that pandas can hold, and by how many cycles of the calendar."""
    cycles = np.zeros(len(text))
    is_far = text.str.match(_FAR_YEAR).to_numpy(bool)
    if is_far.any():
        parts = text[is_far].str.extract(r"^(.*?)(\d{4})(.*)$")
        before, years, after = parts[0], parts[1], parts[2]
        cycles[is_far], within = np.divmod(years.astype(int).to_numpy() - 1800, 400)
        text = text.copy()
        text[is_far] = [f"{start}{year + 1800}{end}" for start, year, end in zip(before, within, after)]
    return text, cycles


def _with_plain_offset(text: str) -> str:
    """Spells the zone as an offset. pandas would look a name up on this machine, and read GMT+1 as -1."""
    text = re.sub(r"(?<=/\d{4}):", " ", text)  # as a web server writes it
    if found := _OFFSET_AND_NAME.search(text):
        clock, sign, hours, minutes, year = found.groups("")
        return f"{text[: found.start()]}{clock}{year} {sign}{hours:0>2}:{minutes or '00'}"
    if found := _ZONE_NAME.search(text):
        clock, zone, year = found.groups("")
        return f"{text[: found.start()]}{clock}{year} {_ZONES[zone]:+03d}:00" if zone in _ZONES else ""
    return text


def epoch_seconds(numbers: Floats) -> Floats:
    """Returns numbers as seconds since 1970. They are dates such as 20240301051500, or seconds to nanoseconds."""
    spelt = _compact_dates(numbers)
    if spelt is not None:
        return spelt
    for _ in range(3):  # past the year 5000, a count is of the next smaller unit
        late = np.abs(numbers) > 1e11
        if late.any():
            numbers = np.where(late, numbers / 1000, numbers)
    return numbers


def _compact_dates(numbers: Floats) -> Floats | None:
    """Returns seconds if nearly all the numbers spell a date, perhaps with a time. The others become NaN."""
    some = numbers[:: len(numbers) // 1000 + 1]
    some = some[(some > 0) & np.isfinite(some)]
    if not len(some) or np.isfinite(_from_digits(some)).mean() < 0.9:
        return None
    distinct, places = np.unique(numbers, return_inverse=True)
    return _from_digits(distinct)[places]


def _from_digits(numbers: Floats) -> Floats:
    numbers = np.where(np.isfinite(numbers) & (numbers >= 1e7), numbers, 1e7)
    digits = np.floor(np.log10(numbers)) + 1
    day, clock = np.divmod((numbers * 10 ** (14 - digits)).astype(np.int64), 10**6)
    hours, minutes, seconds = clock // 10**4, clock // 100 % 100, clock % 100
    fits = np.isin(digits, (8, 10, 12, 14, 17)) & (day > 19700000) & (day < 21000000)
    fits &= (hours < 24) & (minutes < 60) & (seconds < 60)
    if not fits.any():
        return np.full(len(numbers), np.nan)
    days = pd.Series(np.where(fits, day, 0)).astype(str)
    midnights = _seconds(pd.to_datetime(days, format="%Y%m%d", errors="coerce", utc=True))
    return midnights + 3600 * hours + 60 * minutes + seconds


def _seconds(times: pd.Series) -> Floats:
    return (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64)


def seconds_of(text: pd.Series) -> Floats:
    """Returns tidied text as seconds since 1970, and NaN where a value is neither a date nor a likely epoch."""
    numbers = epoch_seconds(values.numbers(text))
    numbers = np.where((numbers > _EARLIEST_EPOCH) & (numbers < time.time() + 365 * DAY), numbers, np.nan)
    return np.fmax(numbers, dates(text.where(text.str.len() < 60, ""), None))


def holds_dates(text: pd.Series) -> bool:
    return len(text) > 0 and np.isfinite(seconds_of(text[:200])).mean() >= 0.8


def date_in_words(seconds: float) -> str:
    if not 1e8 <= seconds < _LAST_DATE:
        return f"{seconds:g}"
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%d %H:%M")
