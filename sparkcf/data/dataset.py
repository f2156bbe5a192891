"""From sharded tables to a dataset: checked, indexed, encoded, and with a validation slice marked."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from sparkcf.core.scale import Scale
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.sparse import rows_or_blank
from sparkcf.core.task import RATINGS, Task
from sparkcf.core.users import Items, UserShard
from sparkcf.core.vocabulary import Vocabulary, hash_ids
from sparkcf.data import checks
from sparkcf.data.attributes import fit_encoding, sample
from sparkcf.data.encoding import Encoding
from sparkcf.data.id_types import widest_type
from sparkcf.data.indexing import Indexing, Totals, index_shard, shard_totals
from sparkcf.data.kernels import NO_KERNEL, KernelRoot
from sparkcf.data.profile import CleanShard, Profile, Schemas, clean_shard, merge_profiles, profile_shard
from sparkcf.engine.runner import Shards
from sparkcf.engine.shard_tables import ShardTables

log = logging.getLogger(__name__)

# Below this share, training once more with the validation ratings put back changes nothing that can be measured.
_NEGLIGIBLE_SHARE = 0.005


class DataSummary(TypedDict):
    """The manifest's `data`."""

    ratings: int
    dropped: int
    repeats: int
    raters: int
    raters_described: int
    users: int
    items: int
    rated_items: int
    rated_items_described: int
    example_user: str
    narrowest_user_type: str
    scale: str
    stray_ratings: list[float]
    shards: int
    validation_share: float
    validation_ratings: int
    user_attributes: dict[str, str]
    item_attributes: dict[str, str]


@dataclass(frozen=True)
class Dataset:
    task: Task
    shards: Shards[UserShard]
    items: Items
    scale: Scale
    totals: Totals
    user_encoding: Encoding
    item_encoding: Encoding
    user_kernel_width: int
    settings: DataSettings
    summary: DataSummary

    @property
    def holds_out_much(self) -> bool:
        return self.totals.held_out > _NEGLIGIBLE_SHARE * self.totals.counts.sum()


@contextmanager
def open_dataset(
    tables: Shards[ShardTables],
    schemas: Schemas,
    settings: DataSettings,
    user_kernel: KernelRoot = NO_KERNEL,
    item_kernel: KernelRoot = NO_KERNEL,
) -> Iterator[Dataset]:
    """The shards stay cached inside the `with` block."""
    with _cleaned(tables, schemas, user_kernel) as (cleaned, profile):
        counts, described = profile.counts, Vocabulary(profile.items.index.to_numpy())
        scale = checks.rating_scale(profile, schemas.ratings.table, settings.max_dropped)
        strays = checks.warn_of_strays(profile, schemas.ratings.table, scale)
        checks.require_shared_ids(profile, schemas, user_kernel, item_kernel)
        (user_encoding, user_notes), (item_encoding, item_notes) = (
            fit_encoding(sample(rows), schema, settings.max_categories) if schema else (Encoding(), {})
            for rows, schema in ((profile.users, schemas.users), (profile.items, schemas.items))
        )
        catalogue = Vocabulary(np.unique(np.concatenate([profile.rated_items, described.ids, item_kernel.ids])))
        labels = rows_or_blank(item_encoding.encode(profile.items), described.numbers(catalogue.ids))
        share, has_times = min(settings.validation, settings.validation_rows / counts.ratings), not profile.time_fault
        how = Indexing(RATINGS, catalogue, user_encoding, user_kernel, cleaned.count, has_times, share, settings.seed)
        shards, totals = _indexed(cleaned, how)
        if not totals.training_counts.any():
            log.warning("so few ratings all fell in the validation slice, so none is held out.")
            shards.release()
            shards, totals = _indexed(cleaned, how := replace(how, validation_share=0.0))
    summary = DataSummary(
        ratings=counts.ratings,
        dropped=counts.dropped,
        repeats=counts.repeats,
        raters=counts.raters,
        raters_described=counts.raters_described,
        users=totals.users,
        items=len(catalogue),
        rated_items=len(profile.rated_items),
        rated_items_described=described.count_known(profile.rated_items),
        example_user=profile.example_raters[0],
        narrowest_user_type=widest_type(*totals.user_types),
        scale=str(scale),
        stray_ratings=strays,
        shards=shards.count,
        validation_share=how.validation_share,
        validation_ratings=totals.held_out,
        user_attributes=user_notes,
        item_attributes=item_notes,
    )
    items, kernel_width = Items(catalogue, labels, item_kernel.rows(catalogue.ids)), user_kernel.root.shape[1]
    with shards:
        yield Dataset(
            how.task, shards, items, scale, totals, user_encoding, item_encoding, kernel_width, settings, summary
        )


@contextmanager
def _cleaned(
    tables: Shards[ShardTables], schemas: Schemas, kernel: KernelRoot
) -> Iterator[tuple[Shards[CleanShard], Profile]]:
    """No shard alone can tell that the scale has two values, so one that merging gave a third is cleaned again."""
    with tables.map(clean_shard, schemas).cached() as cleaned:
        profile = cleaned.reduce(merge_profiles, profile_shard, kernel.vocabulary)
        values, repeats = sorted(profile.unmerged), schemas.ratings.repeats
        gained_level = len(values) == 2 and not np.isin(profile.distinct, np.array(values, np.float32)).all()
        if not gained_level or repeats.duplicates == "mean":
            yield cleaned, profile
            return
    ratings = replace(schemas.ratings, repeats=replace(repeats, two_values=(values[0], values[1])))
    with tables.map(clean_shard, replace(schemas, ratings=ratings)).cached() as cleaned:
        yield cleaned, cleaned.reduce(merge_profiles, profile_shard, kernel.vocabulary)


def _indexed(cleaned: Shards[CleanShard], how: Indexing) -> tuple[Shards[UserShard], Totals]:
    shards = cleaned.map(index_shard, how).cached()
    try:
        return shards, shards.aggregate(shard_totals, hash_ids(how.catalogue.ids))
    except BaseException:
        shards.release()
        raise
