"""Numbers and times as people write them."""

import re

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "\\n", "?", "-")
NO_BREAK_SPACE = "\u00a0"
FLAGS = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0, "0": 0.0}

# Digits and signs, as East Asian keyboards type them.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}
_THOUSANDS = re.compile(r"^[-+]?[1-9]\d{0,2}([,.'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?$")
_DAY_AND_MONTH = re.compile(r"^(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{2})\b(.*)$")
_LOOKS_LIKE_A_DATE = (
    r"\d{4}[/.-]\d{1,2}[/.-]\d|\d{1,2}[/.-]\d{1,2}[/.-]\d\d|.*\b[a-z]{3,9}\b.*\d{4}|\d{1,2}-[a-z]{3}-\d\d"
)
_ANY_SPELLING = {"format": "mixed"} if int(pd.__version__.split(".")[0]) >= 2 else {}


class AmbiguousDates(ValueError):
    """Dates such as 03/04/2020, with nothing to say which part is the month."""


def tidy(text: pd.Series) -> pd.Series:
    """Lower case and trimmed, with every spelling of a missing value as the empty text."""
    text = text.fillna("").astype(str).str.strip().str.lower().str.replace(NO_BREAK_SPACE, " ", regex=False)
    return text.mask(text.isin(MISSING), "")


def numbers(text: pd.Series) -> Floats:
    """NaN where the text is no number. A lone comma is a decimal comma."""
    text = text.str.replace("\u2212", "-", regex=False)
    parsed = _plain_numbers(text)
    if (failed := np.isnan(parsed)).any():
        narrow = text[failed].str.translate(_FULL_WIDTH)
        ungrouped = narrow.str.replace(_THOUSANDS, lambda match: match[0].replace(match[1], ""), regex=True)
        parsed[failed] = _plain_numbers(ungrouped)
    return parsed


def doubtful_comma(text: pd.Series) -> str | None:
    """A value such as 1,250, if its comma may mark thousands and that would change its place among the others."""
    with_comma = text[text.str.contains(",", regex=False)]
    doubtful = with_comma[with_comma.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}")]
    may_be_thousands = with_comma.str.match(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?$").all()
    return doubtful.iloc[0] if may_be_thousands and 0 < len(doubtful) < len(text) else None


def _plain_numbers(text: pd.Series) -> Floats:
    return pd.to_numeric(text.str.replace(",", ".", regex=False), errors="coerce").to_numpy(np.float64, copy=True)


def day_comes_first(text: pd.Series) -> bool | None:
    """None if no date here needs to know. Raises AmbiguousDates if one does, and none tells."""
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
    """Seconds since 1970 of tidied text, and NaN where it is no date."""
    text = text.where(text.str.match(_LOOKS_LIKE_A_DATE), "")
    if day_first:
        text = text.str.replace(_DAY_AND_MONTH, r"\3/\1/\4\5", regex=True)
    parsed = pd.to_datetime(text.str.upper(), errors="coerce", utc=True, **_ANY_SPELLING)
    return (parsed - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64)


def epoch_seconds(values: Floats) -> Floats:
    """Past the year 5000 a count of seconds is taken for milliseconds, and so on to nanoseconds."""
    for _ in range(3):
        if (late := np.abs(values) > 1e11).any():
            values = np.where(late, values / 1000, values)
    return values
