"""A column of numbers or of times, from the text or the type that it was stored in."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Floats
from sparkcf.core.limits import LARGEST_RATING
from sparkcf.errors import InputError
from sparkcf.io import times, values


@dataclass(frozen=True)
class TableSchema:
    """What the executors need to read a table's cells, and to name it in a message."""

    table: str = "the ratings table"
    role: str = "ratings"
    day_first: bool | None = None
    missing_ids: list[str] | None = None  # as declared
    may_list_items: bool = True  # false once it is declared what a cell holds
    excused: int = field(default=0, kw_only=True)  # rows that are dropped for an id that was declared none
    placeholders: tuple[str, ...] = field(default=(), kw_only=True)  # such ids that were not declared

    def declaring(self, ids: Sequence[str]) -> str:
        """Returns the advice to declare these ids missing."""
        option = shlex.quote(f"{self.role}.missing_ids={','.join([*(self.missing_ids or ()), *ids])}")
        return f"--set {option} (or '{self.role}.missing_ids=[]', if every id is real)."


def parse_numbers(column: pa.ChunkedArray, where: str, thousands: str = "", is_money: bool = False) -> Floats:
    """Returns the numbers, with NaN for a missing value. Anything else that is no finite number is refused."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        parsed = _numbers_of_text(column, where, thousands, is_money)
    else:
        parsed = column.cast(pa.float64()).to_numpy()
    huge = np.abs(parsed) > LARGEST_RATING
    if huge.any():
        raise InputError(f"{where} holds {parsed[huge][0]}, but values must be finite and within 1e15. Drop the row.")
    return parsed


def _numbers_of_text(column: pa.ChunkedArray, where: str, thousands: str, is_money: bool) -> Floats:
    codes, distinct = factorize(column)
    text = values.tidy(pd.Series(distinct)).replace({"true": "1", "false": "0"})
    if is_money:
        text = values.money_digits(text)
    parsed = values.numbers(values.ungrouped(text, thousands) if thousands else text)
    bad = np.isnan(parsed) & (text != "").to_numpy()
    if bad.any():
        raise InputError(f'{where} holds "{distinct[bad][0][:60]!s}", which is not a number. Mend or drop the row.')
    return parsed[codes]


def parse_times(column: pa.ChunkedArray, schema: TableSchema) -> tuple[Floats, bool | None]:
    """Returns the seconds since 1970, with NaN for no time; and whether the day came first, if that mattered."""
    if not pa.types.is_string(column.type):
        return times.epoch_seconds(column.cast(pa.float64()).to_numpy()), None
    with suppress(pa.ArrowInvalid):  # Arrow is many times faster, and reads the two commonest spellings
        return times.epoch_seconds(column.cast(pa.float64()).to_numpy()), None
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.timestamp("us")).cast(pa.int64()).to_numpy() / 1e6, None
    codes, distinct = factorize(column)
    text = values.tidy(pd.Series(distinct))
    seconds = times.epoch_seconds(values.numbers(text))
    is_date = np.isnan(seconds) & (text != "").to_numpy()
    if not is_date.any():
        return seconds[codes], schema.day_first
    day_first = _day_comes_first(text[is_date], schema)
    seconds[is_date] = times.dates(text[is_date], day_first)
    bad = is_date & np.isnan(seconds)
    if bad.any():
        raise InputError(
            f'the time column of {schema.table} holds "{distinct[bad][0][:60]}", which is no time. '
            "Write times as 2024-01-31 12:00:00 or epoch seconds, or name another column with --time-col."
        )
    return seconds[codes], day_first


def _day_comes_first(dates: pd.Series, schema: TableSchema) -> bool | None:
    if schema.day_first is not None:
        return schema.day_first
    try:
        return times.day_comes_first(dates)
    except times.AmbiguousDates as example:
        raise InputError(
            f'the time "{example}" in {schema.table} could be day first or month first. '
            f"Say which: --set {schema.role}.day_first=true or false."
        ) from None
