"""What weights were trained on and with, and whether a few epochs from them can still match a cold start."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from sparkcf.arrays import Floats, Ints
from sparkcf.data.dataset import Dataset
from sparkcf.data.users import UserShard
from sparkcf.engine.parcels import hash_ids
from sparkcf.settings import Settings, as_plain

# The share of the ratings that may come or go between cold starts. It is summed over the nights, as the lag is.
_MOST_DRIFT = 0.12
_BUCKETS = 4096
# These leave the best weights where they are.
_HARMLESS = {each.name for each in fields(Settings)} | {"certificate_steps", "estimate", "weight"}


def recorded(settings: dict[str, Any], summary: dict[str, Any]) -> dict[str, Any]:
    """As much of a lineage as a manifest holds."""
    attributes = {
        side: sorted(name for name, note in summary[side].items() if not note.startswith("skipped"))
        for side in ("user_attributes", "item_attributes")
    }
    return {"choices": settings | attributes, "ratings": summary["ratings"], "drift": 0.0}


def lineage_of(dataset: Dataset, settings: Settings) -> dict[str, Any]:
    lineage = recorded(as_plain(settings), dataset.summary)
    lineage["choices"]["user_kernel"] = dataset.user_kernel_width > 0
    lineage["choices"]["item_kernel"] = dataset.items.kernel.shape[1] > 0
    return lineage | {"sketch": dataset.shards.total(_sketch, hash_ids(dataset.items.ids))}


def drift(old: dict[str, Any], new: dict[str, Any]) -> float:
    """The share of the ratings that came or went since the last cold start. A changed rating did both."""
    changed = abs(new["ratings"] - old["ratings"])
    if "sketch" in old:
        changed = max(changed, np.sum((new["sketch"] - old["sketch"]) ** 2))
    return float(old["drift"] + changed / old["ratings"])


def reason_to_start_cold(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    before, now = old["choices"], new["choices"]
    names = [name for name in now if name not in _HARMLESS and before.get(name, now[name]) != now[name]]
    if before["epochs"] and (now["epochs"] is None or now["epochs"] > before["epochs"]):
        names.append("epochs")  # the old weights may have been cut short
    if names:
        return ", ".join(f"{name} changed from {_shown(before[name])} to {_shown(now[name])}" for name in names)
    if (share := drift(old, new)) > _MOST_DRIFT:
        return (
            f"the ratings have changed by {share:.1%} since the last cold start, "
            f"and a warm start keeps up with only {_MOST_DRIFT:.0%}"
        )
    return None


def _sketch(shard: UserShard, item_hashes: Ints) -> Floats:
    """A count sketch: the squared distance between two estimates how many ratings are in only one of them."""
    users, ratings = shard.users, shard.users.ratings
    pairs = np.repeat(hash_ids(users.ids), users.counts) + np.uint64(3) * item_hashes[ratings.indices]
    hashes = pd.util.hash_array(pairs + pd.util.hash_array(ratings.data)).view(np.int64)
    return np.bincount(hashes % _BUCKETS, np.sign(hashes), _BUCKETS).astype(np.float64)


def _shown(value: Any) -> str:
    return "auto" if value is None else str(value)
