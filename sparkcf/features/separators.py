"""The parts of a cell: the members of a set, the steps of a path and the components of a vector."""

import re

import pandas as pd

BAR = "|"
BRACKETED = r"(?s)\[.*\]$|\{.*\}$"
_SIGNS = (",", ";")
_ARROWS = (">", "\u00bb", "\u203a", "\u2192", "\uff1e")
_OTHER_PATH_SIGNS = ("::", "/", "\\", ".")
_LONGEST_STEP = 60  # characters


def members(text: pd.Series, separator: str = BAR) -> pd.Series:
    """Returns a row per member of `a|b`, `['a', 'b']` or `{a,b}`, indexed by its cell's row. A bar always splits."""
    listed = text.str.match(BRACKETED).astype(bool)
    if listed.any():
        inner = text.str[1:-1].str.replace(r"""['"]\s+['"]|,""", BAR, regex=True)  # numpy prints no commas
        text = text.mask(listed, inner.str.replace(r"""['"]""", "", regex=True))
    return _split(text.str.replace(separator, BAR, regex=False))


def components(text: pd.Series) -> pd.Series:
    """Returns a row per number of a vector, as any language prints one, indexed by its cell's row."""
    is_printed = ~text.str.contains(BAR, regex=False).astype(bool)
    inner = text[is_printed].str.replace(r"^[a-z_]*[\[({\s]+|[\])}].*$|['\"]", "", regex=True)
    has_decimal_commas = inner.str.contains(";", regex=False).astype(bool)
    inner = inner.mask(~has_decimal_commas, inner.str.replace(",", " ", regex=False))
    return _split(text.mask(is_printed, inner.str.replace(r"[\s;]+", BAR, regex=True)))


def ancestors(text: pd.Series, sign: str) -> pd.Series:
    """Returns a row for each path of each cell and for each of its parents, indexed by the cell's row."""
    paths = members(text.str.replace(";", BAR, regex=False), ",")
    found = {}
    for path in paths.unique():
        steps = [step.strip() for step in path.split(sign) if step.strip()]
        found[path] = [" > ".join(steps[: depth + 1]) for depth in range(len(steps))]
    return paths.astype(object).map(found).explode().dropna().astype(object)


def path_sign(text: pd.Series) -> str | None:
    """Returns the sign between the steps of paths such as `home > kettle > travel`, if the column holds those."""
    distinct = pd.Series(text.unique()[:2000], dtype=object)
    # Addresses and titles have slashes and points too, but no two items share one.
    signs = _ARROWS + _OTHER_PATH_SIGNS if text.nunique() <= 0.9 * len(text) else _ARROWS
    for sign in signs:
        paths = distinct[distinct.str.contains(rf"[^\W\d_].*{re.escape(sign)}\s*\w")]
        if len(paths) < max(len(distinct) / 3, 2) or paths.str.contains("://|@").any():
            continue
        steps = paths.str.strip(f"{sign} ").str.split(sign, regex=False)
        is_prose = steps.explode().str.len().max() > _LONGEST_STEP or (sign == "." and paths.str.contains(" ").any())
        if not is_prose and steps.str[0].nunique() < len(paths):
            return sign
    return None


def _split(text: pd.Series) -> pd.Series:
    parts = text.str.split(BAR, regex=False).explode().fillna("").str.strip()
    return parts[parts != ""]


def separator_of(text: pd.Series) -> str:
    """Returns the sign between a set's members. Where there are bars or brackets, a comma is part of a member."""
    if text.str.contains(BAR, regex=False).any() or text.str.match(BRACKETED).all():
        return BAR
    cells = {sign: text.str.contains(sign, regex=False).sum() for sign in _SIGNS}
    if cells[";"] and cells[";"] >= cells[","] / 2:
        return ";"
    return "," if cells[","] else BAR


def lists_members(text: pd.Series) -> bool:
    """Says whether members recur in varying positions. In `Paris, France` each keeps its place from one end."""
    sign = separator_of(text)
    if sign == BAR:
        return False
    parts = text[text.str.contains(sign, regex=False)].str.split(sign, regex=False).explode().str.strip()
    parts = parts[parts != ""]
    moves = pd.Series(True, parts.unique())
    for from_left in (True, False):
        places = pd.DataFrame({"member": parts, "place": parts.groupby(level=0).cumcount(ascending=from_left)})
        by_member = places.value_counts().groupby(level="member")
        moves &= by_member.max() < 0.9 * by_member.sum()
    return bool(len(moves) <= len(parts) / 2 and parts.map(moves).mean() >= 0.3)
