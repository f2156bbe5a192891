"""Cleaning one shard's ratings: rows with gaps, values that are no numbers, and repeats."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.core.interactions import Interactions
from sparkcf.core.scale import MOST_LEVELS
from sparkcf.core.task import RATINGS, RepeatPolicy
from sparkcf.dataset.cleaning.placeholders import busiest_users
from sparkcf.dataset.cleaning.rows import NO_ROWS, CleanRows, CodedIds
from sparkcf.errors import InputError
from sparkcf.io.cells import TableSchema, parse_numbers, parse_times


@dataclass(frozen=True)
class RatingSchema(TableSchema):
    rating_column: str = "rating"
    repeats: RepeatPolicy = field(default_factory=RepeatPolicy)
    unrated: list[str] | None = None  # as declared; their rows have been taken out
    without_time: str = ""  # how to do without the time column, as a sentence


def clean_ratings(table: pa.Table | None, schema: RatingSchema | None) -> CleanRows:
    """Returns the whole rows, with one rating for each pair unless repeats are to be kept."""
    if table is None or schema is None:
        return NO_ROWS
    ratings = parse_numbers(table["rating"], f'column "{schema.rating_column}" of {schema.table}')
    user_column = CodedIds.of(table["user"])
    item_column = CodedIds.of(table["item"])
    kept = np.flatnonzero(~np.isnan(ratings) & user_column.is_filled & item_column.is_filled)
    users, user_ids = user_column.among(kept)
    items, item_ids = item_column.among(kept)

    pair = users.astype(np.int64) * len(item_ids) + items
    order = np.argsort(pair)
    pair, users, items, kept = pair[order], users[order], items[order], kept[order]
    starts = np.flatnonzero(np.diff(pair, prepend=-1))
    duplicates = schema.repeats.duplicates
    merges = len(starts) < len(pair) and duplicates != "keep"
    if merges and duplicates == "error":
        repeated = np.flatnonzero(np.diff(pair) == 0)[0]
        raise InputError(
            f'{schema.table} has several ratings of item "{item_ids[items[repeated]]}" by user '
            f'"{user_ids[users[repeated]]}". Remove them, or set duplicates to "latest", "mean" or "max".'
        )

    arrays = {"ratings": ratings[kept]}
    time_fault = None
    day_first = None
    if "time" in table.column_names:
        try:
            times, day_first = parse_times(table["time"], schema)
            arrays["times"] = times[kept]
        except InputError as error:
            time_fault = f"{error} {schema.without_time}".strip()  # another shard may show which part is the day
            if merges and duplicates in (None, "latest"):
                raise InputError(time_fault) from None

    busiest = busiest_users(users, user_ids, items)
    item_rows = np.bincount(items, minlength=len(item_ids))
    unmerged = tuple(pd.unique(arrays["ratings"])[: MOST_LEVELS + 1])
    if merges:
        arrays = RATINGS.merge_repeats(arrays, starts, schema.repeats)
        users, items = users[starts], items[starts]
    arrays["ratings"] = arrays["ratings"].astype(np.float32)
    interactions = Interactions.of(users, items, (len(user_ids), len(item_ids)), arrays)
    return CleanRows(
        user_ids,
        item_ids,
        interactions,
        dropped=table.num_rows - len(pair),
        repeats=len(pair) - len(items),
        unmerged=unmerged,
        time_fault=time_fault,
        day_first=day_first,
        busiest=busiest,
        item_rows=item_rows,
    )
