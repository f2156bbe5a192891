"""Cleaning one shard's ratings: rows with gaps, values that are no numbers, and repeats."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.arrays import Floats, Ints, Strings
from sparkcf.data import values
from sparkcf.data.limits import LARGEST_RATING
from sparkcf.engine.parcels import factorize
from sparkcf.errors import InputError


@dataclass(frozen=True)
class RatingRules:
    table: str = "the ratings table"
    role: str = "ratings"
    rating_column: str = "rating"
    duplicates: str | None = None  # "keep" leaves repeats as they are, for test rows
    day_first: bool | None = None
    two_values: tuple[float, float] | None = None  # of a scale that merging repeats must not add a third to


@dataclass(frozen=True)
class Ratings:
    """Sorted by user and then item, as the ids' text sorts. `users` and `items` are places in the id arrays."""

    user_ids: Strings
    item_ids: Strings
    users: Ints
    items: Ints
    values: Floats
    dropped: int = 0
    repeats: int = 0
    unmerged: tuple[float, ...] = ()  # up to three of the distinct ratings, before repeats were merged


def clean_ratings(table: pa.Table | None, rules: RatingRules) -> Ratings:
    if table is None:
        no_ids, no_places = np.array([], object), np.zeros(0, np.int32)
        return Ratings(no_ids, no_ids, no_places, no_places, np.zeros(0, np.float32))
    rating = parse_numbers(table["rating"], f'column "{rules.rating_column}" of {rules.table}')
    (users, user_ids), (items, item_ids) = factorize(table["user"]), factorize(table["item"])
    whole = ~np.isnan(rating) & (user_ids != "")[users] & (item_ids != "")[items]
    kept = np.flatnonzero(whole)
    (users, user_ids), (items, item_ids) = _sorted_ids(users[kept], user_ids), _sorted_ids(items[kept], item_ids)
    pair = users.astype(np.int64) * len(item_ids) + items
    order = np.argsort(pair)
    pair, users, items, kept = pair[order], users[order], items[order], kept[order]
    rating = rating[kept]
    starts, unmerged = np.flatnonzero(np.diff(pair, prepend=-1)), tuple(pd.unique(rating)[:3])
    if len(starts) < len(pair) and rules.duplicates != "keep":
        repeated = np.flatnonzero(np.diff(pair) == 0)[0]
        if rules.duplicates == "error":
            raise InputError(
                f'{rules.table} has several ratings of item "{item_ids[items[repeated]]}" by user '
                f'"{user_ids[users[repeated]]}". Remove them, or set duplicates to "latest", "mean" or "max".'
            )
        counted = np.ones(len(pair))
        if "time" in table.column_names and rules.duplicates in (None, "latest"):
            counted = _is_latest(table["time"], kept, starts, rules)
        rating, users, items = _merged(rating, counted, starts, rules), users[starts], items[starts]
    dropped, repeats = table.num_rows - len(pair), len(pair) - len(rating)
    return Ratings(user_ids, item_ids, users, items, rating.astype(np.float32), dropped, repeats, unmerged)


def _merged(ratings: Floats, counted: Floats, starts: Ints, rules: RatingRules) -> Floats:
    if rules.duplicates == "max":
        return np.maximum.reduceat(ratings, starts)
    counts = np.add.reduceat(counted, starts)
    means = np.add.reduceat(ratings * counted, starts) / counts
    if rules.two_values is None or rules.duplicates == "mean":
        return means
    low, high = rules.two_values
    majority = np.where(means >= (low + high) / 2 - 1e-6 * (high - low), high, low)  # a tie goes to the higher
    return np.where(counts > 1, majority, means)


def parse_numbers(column: pa.ChunkedArray, where: str) -> Floats:
    """NaN for a missing value. Anything else that is no finite number is an error."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        codes, distinct = factorize(column)
        text = values.tidy(pd.Series(distinct)).replace({"true": "1", "false": "0"})
        parsed = values.numbers(text)
        if (bad := np.isnan(parsed) & (text != "").to_numpy()).any():
            raise InputError(f'{where} holds "{distinct[bad][0][:60]!s}", which is not a number. Mend or drop the row.')
        parsed = parsed[codes]
    else:
        parsed = column.cast(pa.float64()).to_numpy()
    if (huge := np.abs(parsed) > LARGEST_RATING).any():
        raise InputError(f"{where} holds {parsed[huge][0]}, but values must be finite and within 1e15. Drop the row.")
    return parsed


def parse_times(column: pa.ChunkedArray, rules: RatingRules) -> Floats:
    """Seconds since 1970, and NaN for a missing time."""
    if not pa.types.is_string(column.type):
        return values.epoch_seconds(column.cast(pa.float64()).to_numpy())
    codes, distinct = factorize(column)
    text = values.tidy(pd.Series(distinct))
    seconds = values.epoch_seconds(values.numbers(text))
    if (spelt := np.isnan(seconds) & (text != "").to_numpy()).any():
        try:
            day_first = values.day_comes_first(text[spelt]) if rules.day_first is None else rules.day_first
        except values.AmbiguousDates as example:
            raise InputError(
                f'the time "{example}" in {rules.table} could be day first or month first. '
                f"Say which: --set {rules.role}.day_first=true or false."
            ) from None
        seconds[spelt] = values.dates(text[spelt], day_first)
        if (bad := spelt & np.isnan(seconds)).any():
            raise InputError(
                f'the time column of {rules.table} holds "{distinct[bad][0][:60]}", which is no time. '
                "Write times as 2024-01-31 12:00:00 or epoch seconds, or --set duplicates=mean."
            )
    return seconds[codes]


def _is_latest(column: pa.ChunkedArray, rows: Ints, starts: Ints, rules: RatingRules) -> Floats:
    """1 for each pair's latest ratings. Those tied for latest are averaged, so that row order cannot matter."""
    times = np.nan_to_num(parse_times(column, rules)[rows], nan=-np.inf)
    latest = np.repeat(np.maximum.reduceat(times, starts), np.diff(starts, append=len(rows)))
    return (times == latest).astype(np.float64)


def _sorted_ids(codes: Ints, ids: Strings) -> tuple[Ints, Strings]:
    used = np.flatnonzero(np.bincount(codes, minlength=len(ids)))
    order = used[np.argsort(ids[used])]
    place = np.zeros(len(ids), np.int32)
    place[order] = np.arange(len(order))
    return place[codes], ids[order]
