"""The first pass over the data: each shard is cleaned, and reports what the driver needs to index it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats, Strings
from sparkcf.core.scale import MOST_LEVELS, extremes
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.data.attributes import AttributeSchema, clean_attributes, sample
from sparkcf.data.limits import MOST_ITEMS
from sparkcf.data.ratings import CleanRows, RatingSchema, clean_ratings
from sparkcf.engine.shard_tables import ShardTables
from sparkcf.engine.sums import add
from sparkcf.errors import InputError


@dataclass(frozen=True)
class Schemas:
    ratings: RatingSchema
    users: AttributeSchema | None = None
    items: AttributeSchema | None = None


@dataclass(frozen=True)
class CleanShard:
    index: int
    rows: CleanRows
    users: pd.DataFrame
    items: pd.DataFrame


class RowCounts(NamedTuple):
    ratings: int
    dropped: int
    repeats: int
    raters: int
    raters_described: int
    raters_in_kernel: int
    rating_sum: float
    rating_squares: float


@dataclass(frozen=True)
class Profile:
    counts: RowCounts
    distinct: Floats  # the lowest few ratings
    unmerged: set[float]
    extremes: pd.Series  # how often each of the lowest and highest ratings occurs
    time_fault: str | None
    rated_items: Strings
    example_raters: list[str]
    users: pd.DataFrame  # a sample of the attribute rows
    items: pd.DataFrame


def clean_shard(shard: ShardTables, schemas: Schemas) -> CleanShard:
    return CleanShard(
        shard.index,
        clean_ratings(shard.tables.get("ratings"), schemas.ratings),
        clean_attributes(shard.tables.get("users"), schemas.users),
        clean_attributes(shard.tables.get("items"), schemas.items),
    )


def profile_shard(shard: CleanShard, kernel_users: Vocabulary) -> Profile:
    rows, ratings = shard.rows, shard.rows.interactions.ratings
    values = ratings.astype(np.float64)
    require_catalogue_fits(max(len(rows.item_ids), len(shard.items)))
    counts = RowCounts(
        ratings=len(values),
        dropped=rows.dropped,
        repeats=rows.repeats,
        raters=len(rows.user_ids),
        raters_described=Vocabulary(shard.users.index.to_numpy()).count_known(rows.user_ids),
        raters_in_kernel=kernel_users.count_known(rows.user_ids),
        rating_sum=values.sum(),
        rating_squares=float(values @ values),
    )
    by_rating = pd.Series(ratings).value_counts().sort_index()
    return Profile(
        counts,
        by_rating.index.to_numpy(np.float32)[: MOST_LEVELS + 1],
        set(rows.unmerged),
        extremes(by_rating),
        rows.time_fault,
        rows.item_ids,
        list(rows.user_ids[:1]),
        sample(shard.users),
        shard.items,
    )


def merge_profiles(left: Profile, right: Profile) -> Profile:
    only_right = right.rated_items[Vocabulary(left.rated_items).numbers(right.rated_items) == UNKNOWN]
    rated_items, items = np.concatenate([left.rated_items, only_right]), pd.concat([left.items, right.items])
    require_catalogue_fits(max(len(rated_items), len(items)))
    return Profile(
        add(left.counts, right.counts),
        np.union1d(left.distinct, right.distinct)[: MOST_LEVELS + 1],
        left.unmerged | right.unmerged,
        extremes(left.extremes.add(right.extremes, fill_value=0)),
        left.time_fault or right.time_fault,
        rated_items,
        (left.example_raters + right.example_raters)[:1],
        sample(pd.concat([left.users, right.users])),
        items,
    )


def require_catalogue_fits(items: int) -> None:
    if items > MOST_ITEMS:
        raise InputError(
            f"the catalogue has more than {MOST_ITEMS:,} items, which is the limit. "
            "Drop rarely rated items, and check that the user and item columns are not swapped."
        )
