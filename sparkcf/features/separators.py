"""Whether commas or semicolons in a column part the members of a set."""

import pandas as pd

BAR = "|"
_SIGNS = (",", ";")


def separator_of(text: pd.Series) -> str:
    """Of a column that is a set. Where there are bars or brackets, a comma is part of a member."""
    if text.str.contains(BAR, regex=False).any() or text.str.match(r"\[.*\]$").all():
        return BAR
    cells = {sign: text.str.contains(sign, regex=False).sum() for sign in _SIGNS}
    if cells[";"] and cells[";"] >= cells[","] / 2:
        return ";"
    return "," if cells[","] else BAR


def lists_members(text: pd.Series) -> bool:
    """Whether members recur in varying positions. In `Paris, France` each keeps its place from one end."""
    if (sign := separator_of(text)) == BAR:
        return False
    parts = text[text.str.contains(sign, regex=False)].str.split(sign, regex=False).explode().str.strip()
    parts = parts[parts != ""]
    moves = pd.Series(True, parts.unique())
    for from_left in (True, False):
        places = pd.DataFrame({"member": parts, "place": parts.groupby(level=0).cumcount(ascending=from_left)})
        by_member = places.value_counts().groupby(level="member")
        moves &= by_member.max() < 0.9 * by_member.sum()
    return bool(len(moves) <= len(parts) / 2 and parts.map(moves).mean() >= 0.3)
