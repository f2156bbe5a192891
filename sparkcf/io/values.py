"""Numbers and blanks as people write them."""

import re

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats
from sparkcf.core.kinds import is_usual_kind

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "\\n", "?", "-")
SPREADSHEET_ERRORS = ("#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!", "#nv", "#error!")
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
# In tidied text. Any three letters would take in units and the prefixes of codes.
_CURRENCY = (
    "[a-z]{0,3} ?[$\u00a2-\u00a5\u0e3f\u20a0-\u20bf\uffe5]|[\u5186\u5143\uc6d0]|\u0440\u0443\u0431\\.?|z\u0142|k\u010d|"
    r"kr\.?|rs\.?|fr\.|rp|lei|tl|euros?|usd|eur|gbp|jpy|cny|rmb|aud|cad|chf|hkd|nzd|sgd|sek|nok|dkk|isk|pln|czk|huf|ron|"
    "bgn|rub|uah|try|ils|aed|sar|qar|kwd|egp|zar|ngn|kes|inr|pkr|bdt|idr|myr|thb|vnd|php|krw|twd|brl|mxn|ars|clp|cop|pen"
)
NO_BREAK_SPACE = "\u00a0"
FLAGS = {"true": 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "n": 0.0, "f": 0.0, "0": 0.0}

# Digits and signs, as East Asian keyboards type them.
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)}
_THOUSANDS = re.compile(r"^[-+]?[1-9]\d{0,2}([,.'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?$")


class AmbiguousNumbers(ValueError):
    """Numbers such as 1,250, with nothing to say what the sign marks."""

    def in_words(self, column: str, role: str) -> str:
        sign, other = ("comma", "point") if "," in str(self) else ("point", "comma")
        return (
            f'the {sign} of "{self}" in {column} could mark thousands or decimals. '
            f"If it marks thousands: --set {role}.decimal={other} (or {sign}, if it marks decimals)."
        )


def tidy(text: pd.Series) -> pd.Series:
    """Returns the text in lower case and trimmed, with every spelling of a missing value as the empty text."""
    text = text.fillna("").astype(str).str.strip().str.lower().str.replace(NO_BREAK_SPACE, " ", regex=False)
    return text.mask(text.isin(MISSING), "")


def numbers(text: pd.Series) -> Floats:
    """Returns the numbers, and NaN where the text is none. A lone comma is a decimal comma."""
    text = text.str.replace("\u2212", "-", regex=False)
    parsed = _plain_numbers(text)
    failed = np.isnan(parsed)
    if failed.any():
        narrow = text[failed].str.translate(_FULL_WIDTH)
        ungrouped = narrow.str.replace(_THOUSANDS, lambda match: match[0].replace(match[1], ""), regex=True)
        parsed[failed] = _plain_numbers(ungrouped)
    return parsed


def bounds(text: pd.Series) -> Floats:
    """Returns the numbers, where an open band such as 65+ or <18 counts as its bound."""
    return numbers(text.str.replace(r"^(?:[<>\u2264\u2265]=?|over|under) ?| ?(?:\+|(?:or|and) \w+)$", "", regex=True))


def amounts(text: pd.Series) -> Floats:
    """Returns the numbers, where a currency may stand before or after each."""
    return numbers(without_currency(text))


def without_currency(text: pd.Series) -> pd.Series:
    """Returns the text without currencies. Letters that touch the digits, as in CAD100, make a code and stay."""
    is_code = text.str.fullmatch(r"[a-z]+-?\d+").astype(bool)
    bare = text.str.replace(rf"^([-+]?)(?:{_CURRENCY})\s*([-+.]?\d)", r"\1\2", regex=True)
    return bare.str.replace(rf"(\d)(?:[.,]-)?\s*(?:{_CURRENCY})$", r"\1", regex=True).mask(is_code, text)


def with_leading_minus(text: pd.Series) -> pd.Series:
    """Returns the text in which a loss that accountants write as (5.00) or 5.00- is -5.00. But 5.- is a round sum."""
    text = text.str.replace("\u2212", "-", regex=False)
    text = text.str.replace(r"^([^\d(-]*)\( ?([^()-]*?) ?\)([^\d]*)$", r"-\1\2\3", regex=True)
    return text.str.replace(r"^([^-]*\d)-$", r"-\1", regex=True)


def money_digits(text: pd.Series) -> pd.Series:
    """Returns sums of money as numbers are written: with no currency, and with any minus in front."""
    signed = with_leading_minus(text).str.replace(r"^- ", "-", regex=True)
    # In a column of money, the letters of USD100 make no code.
    spaced = signed.str.replace(r"^(-?[a-z]{2,})(?=-?\d)", r"\1 ", regex=True)
    return without_currency(spaced).str.replace(r"(\d)[.,]-$", r"\1", regex=True)


def currencies(text: pd.Series) -> set[str]:
    """Returns what stands beside the digits of these amounts."""
    return set(text.str.replace(r"[-+\d.,'\s]", "", regex=True).unique()) - {"", "e"}


def _plain_numbers(text: pd.Series) -> Floats:
    return pd.to_numeric(text.str.replace(",", ".", regex=False), errors="coerce").to_numpy(np.float64, copy=True)


def thousands_signs(text: pd.Series) -> str:
    """Returns which of the comma and the point group digits. Raises AmbiguousNumbers if it does not show."""
    plain = text.str.fullmatch(r"[-+]?\d+")
    signs = ""
    for sign, other in ((",", "."), (".", ",")):
        marked = text[text.str.contains(sign, regex=False)]
        mark = re.escape(sign)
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
    """Returns the text without these signs, in the values whose digits they group."""

    def without_sign(found: re.Match[str]) -> str:
        number, sign = found[0], found[1]
        return number.replace(sign, "") if sign in signs else number

    return text.str.replace(_THOUSANDS, without_sign, regex=True)


def canonical(text: pd.Series) -> pd.Series:
    """Returns the text without a whole number's decimals, so that 3.0 and 3 are one category."""
    return text.str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)


def holds_kinds(text: pd.Series) -> bool:
    """Says whether most values are usual names of kinds, such as view and purchase."""
    shares = text.value_counts(normalize=True)[:50]
    return sum(share for name, share in shares.items() if len(name.split()) <= 4 and is_usual_kind(name)) > 0.5
