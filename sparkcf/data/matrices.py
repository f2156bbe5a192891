"""Telling a matrix of ratings from a table with a row for each."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sparkcf.data import values
from sparkcf.errors import InputError


def refuse_matrix(name: str, rows: Sequence[Sequence[str]]) -> None:
    """Of the first rows of a table whose columns were not found: at most one key, and many columns of small numbers."""
    cells = pd.DataFrame(rows).apply(values.tidy)
    if len(cells) < 2 or cells.shape[1] < 5:
        return
    numbers = cells.apply(values.numbers)
    unlike = ((cells != "") & ~(np.abs(numbers) <= 100)).any()
    key = unlike.idxmax()
    keyless = not unlike.any() and cells.shape[1] >= 10
    if keyless or (unlike.sum() <= 1 and cells[key].is_unique):
        raise InputError(
            f"{name} is a matrix, with a column for each item or user, but sparkcf needs one row per rating: user, "
            "item, rating. Unpivot it first, with pandas' melt or Spark's unpivot."
        )
