"""The first pass over the data: each shard is cleaned, and reports what the driver needs to index it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sparkcf.arrays import Strings
from sparkcf.data.attributes import AttributeRules, clean_attributes, sample
from sparkcf.data.limits import MOST_ITEMS
from sparkcf.data.ratings import RatingRules, Ratings, clean_ratings
from sparkcf.data.scale import MOST_LEVELS, extremes
from sparkcf.data.users import places
from sparkcf.engine.parcels import Parcel
from sparkcf.engine.sums import add
from sparkcf.errors import InputError


@dataclass(frozen=True)
class Rules:
    ratings: RatingRules
    users: AttributeRules | None = None
    items: AttributeRules | None = None


@dataclass(frozen=True)
class CleanShard:
    index: int
    ratings: Ratings
    users: pd.DataFrame
    items: pd.DataFrame


def clean_shard(parcel: Parcel, rules: Rules) -> CleanShard:
    return CleanShard(
        parcel.index,
        clean_ratings(parcel.tables.get("ratings"), rules.ratings),
        clean_attributes(parcel.tables.get("users"), rules.users),
        clean_attributes(parcel.tables.get("items"), rules.items),
    )


def survey(shard: CleanShard, kernel_users: Strings) -> dict[str, Any]:
    ratings = shard.ratings
    values = ratings.values.astype(np.float64)
    require_catalogue_fits(max(len(ratings.item_ids), len(shard.items)))
    return {
        "counts": {
            "ratings": len(values),
            "dropped": ratings.dropped,
            "repeats": ratings.repeats,
            "raters": len(ratings.user_ids),
            "user_rows": len(shard.users),
            "raters_described": int((places(shard.users.index.to_numpy(), ratings.user_ids) >= 0).sum()),
            "raters_in_kernel": int((places(kernel_users, ratings.user_ids) >= 0).sum()),
            "sum": values.sum(),
            "squares": values @ values,
        },
        "low": values.min(initial=np.inf),
        "high": values.max(initial=-np.inf),
        "distinct": np.sort(pd.unique(ratings.values))[: MOST_LEVELS + 1],
        "unmerged": set(ratings.unmerged),
        "extremes": extremes(pd.Series(ratings.values).value_counts()),
        "rated_items": ratings.item_ids,
        "rater": list(ratings.user_ids[:1]),
        "users": sample(shard.users),
        "items": shard.items,
    }


def merge_surveys(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    rated_items = np.concatenate(
        [left["rated_items"], right["rated_items"][places(left["rated_items"], right["rated_items"]) < 0]]
    )
    items = pd.concat([left["items"], right["items"]])
    require_catalogue_fits(max(len(rated_items), len(items)))
    return {
        "counts": add(left["counts"], right["counts"]),
        "low": min(left["low"], right["low"]),
        "high": max(left["high"], right["high"]),
        "distinct": np.union1d(left["distinct"], right["distinct"])[: MOST_LEVELS + 1],
        "unmerged": left["unmerged"] | right["unmerged"],
        "extremes": extremes(left["extremes"].add(right["extremes"], fill_value=0)),
        "rated_items": rated_items,
        "rater": (left["rater"] + right["rater"])[:1],
        "users": sample(pd.concat([left["users"], right["users"]])),
        "items": items,
    }


def require_catalogue_fits(items: int) -> None:
    if items > MOST_ITEMS:
        raise InputError(
            f"the catalogue has more than {MOST_ITEMS:,} items, which is the limit. "
            "Drop rarely rated items, and check that the user and item columns are not swapped."
        )
