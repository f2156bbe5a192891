"""Cleaning one shard's ratings: rows with gaps, values that are no numbers, and repeats."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.backends.shard_tables import factorize
from sparkcf.core.interactions import Interactions
from sparkcf.core.scale import MOST_LEVELS
from sparkcf.core.task import RATINGS, RepeatPolicy
from sparkcf.dataset.cleaning.placeholders import busiest_users
from sparkcf.dataset.cleaning.rows import NO_ROWS, CleanRows, sorted_ids
from sparkcf.errors import InputError
from sparkcf.io.cells import TableSchema, parse_numbers, parse_times


@dataclass(frozen=True)
class RatingSchema(TableSchema):
    rating_column: str = "rating"
    repeats: RepeatPolicy = field(default_factory=RepeatPolicy)
    unrated: list[str] | None = None  # as declared; their rows have been taken out
    without_time: str = ""  # how to do without the time column, as a sentence


def clean_ratings(table: pa.Table | None, schema: RatingSchema | None) -> CleanRows:
    if table is None or schema is None:
        return NO_ROWS
    ratings = parse_numbers(table["rating"], f'column "{schema.rating_column}" of {schema.table}')
    (users, user_ids), (items, item_ids) = factorize(table["user"]), factorize(table["item"])
    kept = np.flatnonzero(~np.isnan(ratings) & (user_ids != "")[users] & (item_ids != "")[items])
    (users, user_ids), (items, item_ids) = sorted_ids(users[kept], user_ids), sorted_ids(items[kept], item_ids)
    pair = users.astype(np.int64) * len(item_ids) + items
    order = np.argsort(pair)
    pair, users, items, kept = pair[order], users[order], items[order], kept[order]
    starts, duplicates = np.flatnonzero(np.diff(pair, prepend=-1)), schema.repeats.duplicates
    merges = len(starts) < len(pair) and duplicates != "keep"
    if merges and duplicates == "error":
        repeated = np.flatnonzero(np.diff(pair) == 0)[0]
        raise InputError(
            f'{schema.table} has several ratings of item "{item_ids[items[repeated]]}" by user '
            f'"{user_ids[users[repeated]]}". Remove them, or set duplicates to "latest", "mean" or "max".'
        )
    arrays, time_fault, day_first = {"ratings": ratings[kept]}, None, None
    if "time" in table.column_names:
        try:
            times, day_first = parse_times(table["time"], schema)
            arrays["times"] = times[kept]
        except InputError as error:
            time_fault = f"{error} {schema.without_time}".strip()  # another shard may show which part is the day
            if merges and duplicates in (None, "latest"):
                raise InputError(time_fault) from None
    busiest, item_rows = busiest_users(users, user_ids, items), np.bincount(items, minlength=len(item_ids))
    unmerged = tuple(pd.unique(arrays["ratings"])[: MOST_LEVELS + 1])
    if merges:
        arrays, users, items = RATINGS.merge_repeats(arrays, starts, schema.repeats), users[starts], items[starts]
    arrays["ratings"] = arrays["ratings"].astype(np.float32)
    interactions = Interactions.of(users, items, (len(user_ids), len(item_ids)), arrays)
    dropped, repeats = table.num_rows - len(pair), len(pair) - len(items)
    return CleanRows(
        user_ids,
        item_ids,
        interactions,
        dropped,
        repeats,
        unmerged,
        time_fault,
        day_first,
        busiest=busiest,
        item_rows=item_rows,
    )
