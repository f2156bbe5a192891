"""How full a column is. Each version records this, and the quality gate compares the records."""

from typing import TypedDict

import pandas as pd


class ColumnCounts(TypedDict):
    rows: int
    filled: int
    varied: int  # the filled cells that do not hold the commonest value


def column_counts(frequencies: pd.Series, rows: int, scale: float = 1.0) -> ColumnCounts:
    """Returns the counts of a column whose values have these frequencies. `scale` takes a sample to its table."""
    filled = frequencies.sum()
    varied = filled - frequencies.to_numpy().max(initial=0)
    return ColumnCounts(rows=round(rows * scale), filled=round(filled * scale), varied=round(varied * scale))
