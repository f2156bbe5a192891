"""From parcels to a dataset: checked, indexed, encoded, and with a validation slice marked."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparkcf.arrays import Bools, Floats, Ints, Strings
from sparkcf.data.attributes import AttributeRules, fit_encoding, sample
from sparkcf.data.encoding import Encoding
from sparkcf.data.kernels import NO_KERNEL, KernelRoot
from sparkcf.data.scale import Scale, stray_ratings
from sparkcf.data.survey import CleanShard, Rules, clean_shard, merge_surveys, survey
from sparkcf.data.users import Items, Users, UserShard, places, rows_or_blank, sorted_csr
from sparkcf.engine.parcels import hash_ids
from sparkcf.engine.shards import Shards
from sparkcf.errors import InputError
from sparkcf.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Totals:
    """Sums over ratings, per item or overall."""

    counts: Floats
    sums: Floats
    training_counts: Floats
    training_sums: Floats
    rater_count: float  # the mean, over ratings, of how many ratings the rater has
    users: int
    narrowest_user_type: str

    @property
    def held_out(self) -> int:
        return int(self.counts.sum() - self.training_counts.sum())


@dataclass(frozen=True)
class Dataset:
    shards: Shards  # of UserShard
    items: Items
    scale: Scale
    totals: Totals
    user_encoding: Encoding
    item_encoding: Encoding
    user_kernel_width: int
    summary: dict[str, Any]


@contextmanager
def open_dataset(
    parcels: Shards,
    rules: Rules,
    settings: Settings,
    user_kernel: KernelRoot = NO_KERNEL,
    item_kernel: KernelRoot = NO_KERNEL,
) -> Iterator[Dataset]:
    """The shards stay cached inside the `with` block."""
    with _cleaned(parcels, rules, user_kernel) as (cleaned, found):
        counts, rated = found["counts"], found["rated_items"]
        scale = _checked_scale(found, rules, settings)
        scale.good_from(settings.good_rating)  # refused now, not after the training
        if strays := stray_ratings(found["extremes"], counts["ratings"]):
            log.warning(
                f"a few ratings in {rules.ratings.table} lie far from all the others: "
                f"{', '.join(f'{each:g}' for each in strays[-5:])}. They stretch the scale to {scale}, and with it "
                "what counts as good. If they are mistakes, drop those rows."
            )
        described = found["items"].index.to_numpy()
        items_described = int((places(described, rated) >= 0).sum())
        _require_overlap(rules.users, rules, found["users"].index, counts["raters_described"], found["rater"])
        _require_overlap(rules.items, rules, described, items_described, rated)
        _require_kernel_overlap("user", user_kernel, counts["raters_in_kernel"], found["rater"])
        _require_kernel_overlap("item", item_kernel, (places(item_kernel.ids, rated) >= 0).sum(), rated)

        (user_encoding, user_notes), (item_encoding, item_notes) = (
            fit_encoding(sample(found[role]), table, settings.max_categories) if table else (Encoding(), {})
            for role, table in (("users", rules.users), ("items", rules.items))
        )
        ids = np.unique(np.concatenate([rated, described, item_kernel.ids]))
        labels = rows_or_blank(item_encoding.encode(found["items"]), places(described, ids))
        share = min(settings.validation, settings.validation_rows / counts["ratings"])
        shards, totals = _indexed(cleaned, ids, user_encoding, user_kernel, share, settings.seed)
        if not totals.training_counts.any():
            log.warning("so few ratings all fell in the validation slice, so none is held out.")
            shards.release()
            share = 0.0
            shards, totals = _indexed(cleaned, ids, user_encoding, user_kernel, share, settings.seed)
    summary = {
        **{name: counts[name] for name in ("ratings", "dropped", "repeats", "raters", "raters_described")},
        "users": totals.users,
        "items": len(ids),
        "rated_items": len(rated),
        "rated_items_described": items_described,
        "example_user": found["rater"][0],
        "narrowest_user_type": totals.narrowest_user_type,
        "scale": str(scale),
        "stray_ratings": strays,
        "shards": shards.count,
        "validation_share": share,
        "validation_ratings": totals.held_out,
        "user_attributes": user_notes,
        "item_attributes": item_notes,
    }
    items = Items(ids, labels, item_kernel.rows(ids))
    with shards:
        yield Dataset(shards, items, scale, totals, user_encoding, item_encoding, user_kernel.root.shape[1], summary)


def narrowest_type(ids: Strings) -> str:
    """The narrowest Spark type that gives every one of these ids back unchanged."""
    try:
        numbers = ids.astype(np.int64)
    except (ValueError, OverflowError):
        return "string"
    if any(str(number) != text for number, text in zip(numbers.tolist(), ids)):
        return "string"
    fits = {"tinyint": 2**7, "smallint": 2**15, "int": 2**31}
    return next((name for name, size in fits.items() if ((numbers >= -size) & (numbers < size)).all()), "bigint")


def widest_type(*kinds: str) -> str:
    return max(kinds, key=["tinyint", "smallint", "int", "bigint", "string"].index)


def held_out(user_hashes: Ints, item_hashes: Ints, share: float, seed: int) -> Bools:
    """By a hash of (user, item, seed), so a pair stays on its side from night to night. SplitMix64 does the mixing."""
    mixed = user_hashes + item_hashes * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed * 0xD1B54A32D192ED03 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed < np.uint64(share * 2**64)


@contextmanager
def _cleaned(parcels: Shards, rules: Rules, kernel: KernelRoot) -> Iterator[tuple[Shards, dict[str, Any]]]:
    """No shard alone can tell that the scale has two values, so one that merging gave a third is cleaned again."""
    with parcels.map(clean_shard, rules) as cleaned:
        found = cleaned.total(survey, kernel.ids, combine=merge_surveys)
        values = sorted(found["unmerged"])
        gained_level = len(values) == 2 and not np.isin(found["distinct"], np.array(values, np.float32)).all()
        if not gained_level or rules.ratings.duplicates == "mean":
            yield cleaned, found
            return
    rules = replace(rules, ratings=replace(rules.ratings, two_values=(values[0], values[1])))
    with parcels.map(clean_shard, rules) as cleaned:
        yield cleaned, cleaned.total(survey, kernel.ids, combine=merge_surveys)


def _indexed(
    cleaned: Shards, item_ids: Strings, encoding: Encoding, kernel: KernelRoot, share: float, seed: int
) -> tuple[Shards, Totals]:
    shards = cleaned.map(_index, item_ids, encoding, kernel, cleaned.count, share, seed)
    try:
        return shards, _totals(shards)
    except BaseException:
        shards.release()
        raise


def _index(
    shard: CleanShard, item_ids: Strings, encoding: Encoding, kernel: KernelRoot, count: int, share: float, seed: int
) -> UserShard:
    rated, described = shard.ratings, shard.users.index.to_numpy()
    in_kernel = kernel.ids[hash_ids(kernel.ids) % np.uint64(count) == shard.index]
    ids = np.unique(np.concatenate([rated.user_ids, described, in_kernel]))
    rows, columns = places(ids, rated.user_ids), places(item_ids, rated.item_ids).astype(np.int32)
    ratings = sorted_csr(rows[rated.users], columns[rated.items], rated.values, (len(ids), len(item_ids)))
    labels = rows_or_blank(encoding.encode(shard.users), places(described, ids))
    held = held_out(hash_ids(rated.user_ids)[rated.users], hash_ids(rated.item_ids)[rated.items], share, seed)
    return UserShard(shard.index, Users(ids, ratings, labels, kernel.rows(ids)), held)


def _totals(shards: Shards) -> Totals:
    counts, sums, held_counts, held_sums, squares, users, kinds = shards.total(_shard_totals)
    training = counts - held_counts, sums - held_sums
    return Totals(counts, sums, *training, squares / counts.sum(), users, widest_type(*kinds))


def _shard_totals(shard: UserShard) -> tuple[Any, ...]:
    users, (_, held_items, held_ratings) = shard.users, shard.validation()
    ratings, width = users.ratings, users.ratings.shape[1]
    return (
        np.bincount(ratings.indices, minlength=width),
        np.bincount(ratings.indices, ratings.data, width),
        np.bincount(held_items, minlength=width),
        np.bincount(held_items, held_ratings, width),
        float(np.square(users.counts, dtype=np.float64).sum()),
        len(users),
        [narrowest_type(users.ids)],
    )


def _checked_scale(found: dict[str, Any], rules: Rules, settings: Settings) -> Scale:
    counts, table = found["counts"], rules.ratings.table
    rows = counts["ratings"] + counts["repeats"] + counts["dropped"]
    if counts["dropped"] > settings.max_dropped * rows:
        raise InputError(
            f"{counts['dropped']:,} of the {rows:,} rows of {table} lack a user, an item or a rating, which is more "
            f"than max_dropped ({settings.max_dropped:g}) allows. Mend the export, or raise that setting."
        )
    if not counts["ratings"]:
        raise InputError(f"{table} is empty: it has no ratings. Check the job that writes it.")
    if found["low"] == found["high"]:
        raise InputError(
            f"every rating in {table} is {found['low']:g}. These models need explicit ratings with at least two "
            "values, such as stars or thumbs up and down; for clicks or purchases alone, use an implicit model."
        )
    mean = counts["sum"] / counts["ratings"]
    deviation = np.sqrt(
        max(counts["squares"] / counts["ratings"] - mean**2, 1e-12 * (found["high"] - found["low"]) ** 2)
    )
    return Scale.of(float(found["low"]), float(found["high"]), float(mean), float(deviation), found["distinct"])


def _require_overlap(table: AttributeRules | None, rules: Rules, ids: Any, shared: int, rated: Any) -> None:
    if table and not len(ids):
        raise InputError(f"{table.table} is empty. Check the job that writes it, or train without --{table.role}.")
    if table and not shared:
        raise InputError(
            f'no id in {table.table} (column "{table.id_column}", e.g. "{ids[0]}") occurs in {rules.ratings.table} '
            f'(e.g. "{rated[0]}"). Make the two id formats agree, or train without --{table.role}.'
        )


def _require_kernel_overlap(side: str, kernel: KernelRoot, shared: int, rated: Any) -> None:
    if len(kernel.ids) and not shared:
        raise InputError(
            f'no id in the --{side}-kernel table (e.g. "{kernel.ids[0]}") occurs among the {side}s of the ratings '
            f'(e.g. "{rated[0]}"). Make the two id formats agree, or train without it.'
        )
