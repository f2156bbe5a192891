"""Cleaning one shard's ratings: rows with gaps, values that are no numbers, and repeats."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.core.arrays import Ints, Strings
from sparkcf.core.interactions import Interactions
from sparkcf.core.task import RATINGS, RepeatPolicy
from sparkcf.data.cells import TableSchema, parse_numbers, parse_times
from sparkcf.engine.shard_tables import factorize
from sparkcf.errors import InputError


@dataclass(frozen=True)
class RatingSchema(TableSchema):
    rating_column: str = "rating"
    repeats: RepeatPolicy = field(default_factory=RepeatPolicy)


@dataclass(frozen=True)
class CleanRows:
    """Interactions among only the users and items that occur, each numbered as their ids' text sorts."""

    user_ids: Strings
    item_ids: Strings
    interactions: Interactions
    dropped: int = 0
    repeats: int = 0
    unmerged: tuple[float, ...] = ()  # up to three of the distinct ratings, before repeats were merged
    time_fault: str | None = None  # why the time column was not read


def clean_ratings(table: pa.Table | None, schema: RatingSchema) -> CleanRows:
    if table is None:
        return CleanRows(np.array([], object), np.array([], object), Interactions.none(0, 0))
    ratings = parse_numbers(table["rating"], f'column "{schema.rating_column}" of {schema.table}')
    (users, user_ids), (items, item_ids) = factorize(table["user"]), factorize(table["item"])
    kept = np.flatnonzero(~np.isnan(ratings) & (user_ids != "")[users] & (item_ids != "")[items])
    (users, user_ids), (items, item_ids) = _sorted_ids(users[kept], user_ids), _sorted_ids(items[kept], item_ids)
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
    arrays, time_fault = {"ratings": ratings[kept]}, None
    if "time" in table.column_names:
        try:
            arrays["times"] = parse_times(table["time"], schema)[kept]
        except InputError as error:
            if merges and duplicates in (None, "latest"):
                raise
            time_fault = str(error)
    unmerged = tuple(pd.unique(arrays["ratings"])[:3])
    if merges:
        arrays, users, items = RATINGS.merge_repeats(arrays, starts, schema.repeats), users[starts], items[starts]
    arrays["ratings"] = arrays["ratings"].astype(np.float32)
    interactions = Interactions.of(users, items, (len(user_ids), len(item_ids)), arrays)
    dropped, repeats = table.num_rows - len(pair), len(pair) - len(items)
    return CleanRows(user_ids, item_ids, interactions, dropped, repeats, unmerged, time_fault)


def _sorted_ids(codes: Ints, ids: Strings) -> tuple[Ints, Strings]:
    used = np.flatnonzero(np.bincount(codes, minlength=len(ids)))
    order = used[np.argsort(ids[used])]
    place = np.zeros(len(ids), np.int32)
    place[order] = np.arange(len(order))
    return place[codes], ids[order]
