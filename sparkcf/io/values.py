"""Numbers and blanks as people write them."""

import re

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats
from sparkcf.core.kinds import is_usual_kind

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "\\n", "?", "-")
# What exports write for no id. The second are how text spells a null; the third could well be someone's id.
NEVER_IDS = (
    "(not set)",
    "undefined",
    "[object Object]",
    "(null)",
    "(none)",
    "N/A",
    "#N/A",
    "<NA>",
    "\\N",
    "00000000-0000-0000-0000-000000000000",
)
NULLS_IN_TEXT = ("NA", "NaN", "null", "nil", "none", "-", "?", "total", "grand total")
DOUBTFUL_IDS = (*(each.lower() for each in NULLS_IN_TEXT), "unknown", "not set", "anonymous", "guest", "missing")
CURRENCY_SIGN = r"[$\u00a2-\u00a5\u20a0-\u20bf]|[a-z]{2}"
NO_BREAK_SPACE = "\u00a0"
FLAGS = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0, "0": 0.0}

# Digits and signs, as East Asian keyboards type them.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}
_THOUSANDS = re.compile(r"^[-+]?[1-9]\d{0,2}([,.'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?$")


class AmbiguousNumbers(ValueError):
    """Numbers such as 1,250, with nothing to say what the sign marks."""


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


def bounds(text: pd.Series) -> Floats:
    """As `numbers`, but an open band such as 65+ or <18 counts as its bound."""
    return numbers(text.str.replace(r"^(?:[<>\u2264\u2265]=?|over|under) ?| ?(?:\+|(?:or|and) \w+)$", "", regex=True))


def doubtful_comma(text: pd.Series) -> str | None:
    """A value such as 1,250, if its comma may mark thousands and that would change its place among the others."""
    with_comma = text[text.str.contains(",", regex=False)]
    doubtful = with_comma[with_comma.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}")]
    may_be_thousands = with_comma.str.match(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?$").all()
    return doubtful.iloc[0] if may_be_thousands and 0 < len(doubtful) < len(text) else None


def _plain_numbers(text: pd.Series) -> Floats:
    return pd.to_numeric(text.str.replace(",", ".", regex=False), errors="coerce").to_numpy(np.float64, copy=True)


def thousands_signs(text: pd.Series) -> str:
    """Which of the comma and the point group digits in a column. Raises AmbiguousNumbers if it does not show."""
    plain, signs = text.str.fullmatch(r"[-+]?\d+"), ""
    for sign, other in (",.", ".,"):
        marked, mark = text[text.str.contains(sign, regex=False)], re.escape(sign)
        grouped = marked.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+(?:\{other}\d+)?")
        is_settled = (marked.str.count(r"[.,]") > 1).any() or text.str.fullmatch(rf"[-+]?\d+\{other}\d\d?").any()
        # What writes 90 without decimals would not write 2.000 for two.
        is_settled |= plain.any() and marked.str.endswith("0").any()
        if grouped.all() and (is_settled or marked.empty):
            signs += sign
        elif grouped.all() and (sign == "," or plain.any()):
            raise AmbiguousNumbers(marked.iloc[0])
    return signs


def ungrouped(text: pd.Series, signs: str) -> pd.Series:
    """Without these signs, in the values whose digits they group."""
    return text.str.replace(_THOUSANDS, lambda found: found[0].replace(found[1] * (found[1] in signs), ""), regex=True)


def canonical(text: pd.Series) -> pd.Series:
    """3.0 and 3 are one category."""
    return text.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)


def holds_kinds(text: pd.Series) -> bool:
    """Most values are usual names of kinds, such as view and purchase."""
    shares = text.value_counts(normalize=True)[:50]
    return sum(share for name, share in shares.items() if len(name.split()) <= 4 and is_usual_kind(name)) > 0.5
