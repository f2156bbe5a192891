"""The items' columns in the types that a condition in SQL compares."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.clock import DAY
from sparkcf.features.column_types import guess_kind
from sparkcf.features.separators import BAR
from sparkcf.io import values
from sparkcf.scoring.rules.item_values import ItemValues, filled_sample

_LONG_CODE = r"\d{16}"  # a float would lose its last digits
_PLAIN_NUMBER = r"|-?(?:0|[1-9]\d*)(?:\.0|\.\d*[1-9])?"


class SqlColumn(NamedTuple):
    name: str
    values: pd.Series  # in the catalogue's order
    text: pd.Series | None = None  # the cells as written, if that says more than the values
    cast: str | None = None  # Spark's type, of dates


def id_column(name: str, ids: pd.Series, kind: str) -> SqlColumn:
    """Returns the ids as numbers if they were such in training and every newcomer's is too, and else as text."""
    if kind == "string" or not ids.str.fullmatch(r"-?(?:0|[1-9]\d{0,17})(?:\.\d+)?").all():
        return SqlColumn(name, ids.astype("string"))
    return SqlColumn(name, pd.to_numeric(ids))


def item_column(items: ItemValues, name: str, cells: pd.Series, ids: pd.Series, condition: str) -> SqlColumn:
    """Returns the column in the type that its kind suggests. `name` is squeezed, and `cells` are by id."""
    spelt = items.names[name]
    text = cells.reindex(ids).fillna("").astype(object).str.strip().reset_index(drop=True)
    if name in items.arrays:
        return SqlColumn(spelt, text.map(lambda cell: cell.split(BAR) if cell else []))
    tidied = values.tidy(text)
    # NA is a blank, unless the condition asks for it: it is also Namibia.
    quoted = [each for each in text[tidied == ""].unique() if each and f"'{each}'" in condition]
    written = text.where((tidied != "") | text.isin(quoted), None).astype("string")
    kind = items.known_kind(name)
    if kind not in ("number", "date"):  # a code that was declared a category still has an order
        kind = guess_kind(filled_sample(cells))
    if kind == "flag" and tidied.isin(["true", "false", "", *values.SPREADSHEET_ERRORS]).all():
        return SqlColumn(spelt, tidied.map({"true": True, "false": False}).astype("boolean"))
    if kind == "date":
        return _dates(spelt, items.parsed(name, kind).reindex(ids).to_numpy(), written)
    is_digits = kind == "flag" and values.canonical(tidied).isin(["0", "1", ""]).all()
    if (kind == "number" or is_digits) and not tidied.str.match(_LONG_CODE).any():
        numbers = items.parsed(name, "number").reindex(ids).reset_index(drop=True).convert_dtypes()
        return SqlColumn(spelt, numbers, None if tidied.str.fullmatch(_PLAIN_NUMBER).all() else written)
    return SqlColumn(spelt, written)


def _dates(name: str, seconds: np.ndarray, written: pd.Series) -> SqlColumn:
    """Returns dates that go to Spark as text, which no time zone can move."""
    is_date = np.isfinite(seconds)
    moments = np.round(np.where(is_date, seconds, 0) * 1e6).astype("datetime64[us]")
    has_times = (seconds[is_date] % DAY).any()
    text = pd.Series(np.datetime_as_string(moments, "us" if has_times else "D")).where(is_date, None)
    return SqlColumn(name, text.astype("string"), written, "timestamp_ntz" if has_times else "date")
