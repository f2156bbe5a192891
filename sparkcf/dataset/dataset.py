"""From sharded tables to a dataset: checked, indexed, encoded, and with a validation slice marked."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from sparkcf.backends.backend import Shards
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.arrays import Floats
from sparkcf.core.budgets import Budgets, Sizes
from sparkcf.core.clock import Clock
from sparkcf.core.goal import Goal, goal_names
from sparkcf.core.holdout import Holdout
from sparkcf.core.scale import EVENT_SCALE, Scale
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.task import EVENTS, RATINGS, Task, ValidationSplits
from sparkcf.core.users import Items, Users, UserShard
from sparkcf.dataset import checks
from sparkcf.dataset.attribute_encoding import encoded_items, encoded_table
from sparkcf.dataset.days import DayProfile, profile_days
from sparkcf.dataset.evidence import whole_catalogue
from sparkcf.dataset.indexing import Indexing, Totals, index_shard, shard_totals
from sparkcf.dataset.profile import (
    CleanShard,
    Profile,
    Schemas,
    cleaned_shards,
)
from sparkcf.dataset.shop_features.feature import Feature
from sparkcf.dataset.shop_features.snapshot import FeatureShards
from sparkcf.dataset.summary import (
    DataSummary,
    summarise,
)
from sparkcf.dataset.timeline import Timeline, choose_holdout
from sparkcf.errors import InputError
from sparkcf.features.attributes import sample
from sparkcf.features.encoding import Encoding
from sparkcf.features.fitting import tag_encoding
from sparkcf.features.kernels import NO_KERNEL, KernelRoot
from sparkcf.features.keys import key_columns
from sparkcf.features.variants import with_products_fields
from sparkcf.io.option_types import RememberedOptions

log = logging.getLogger(__name__)

# Below this share, training once more with the validation ratings put back changes nothing that can be measured.
_NEGLIGIBLE_SHARE = 0.005


@dataclass(frozen=True)
class Dataset:
    task: Task
    shards: Shards[UserShard]
    items: Items
    item_rows: pd.DataFrame  # the items table as text, by id
    head: int  # only the first so many items have rows of their own
    scale: Scale
    totals: Totals
    user_encoding: Encoding
    item_encoding: Encoding
    tag_encoding: Encoding
    user_kernel_width: int
    settings: DataSettings
    summary: DataSummary
    clock: Clock
    goal: Goal
    holdout: Holdout
    unnamed: dict[int, int]  # by day, the events that lack a user or an item
    has_basket_ids: bool
    all_rows: int  # including the tail's rows, and the events beside ratings
    budgets: Budgets
    has_values: bool = False  # whether the events say what money they brought
    columns: dict[str, tuple[str, str]] = field(default_factory=dict)  # by role, the user's column and its type
    options: dict[str, RememberedOptions] = field(default_factory=dict)  # by table, those that hold at scoring time too
    features: list[Feature] = field(default_factory=list)  # the shop's own, if they have a value by the latest cut
    feature_shards: FeatureShards | None = None  # apart from the users', so that only the ranker's rounds load them

    @cached_property
    def days(self) -> DayProfile:
        users = self.shards.map(_users_of)
        return profile_days(users, self.items.vocabulary.hashes, self.goal.kinds, self.clock, self.unnamed)

    @property
    def holds_out_much(self) -> bool:
        """Says whether the held-out rows are worth training on. Events always are, being often the latest."""
        if self.task is EVENTS:
            return self.totals.held_out > 0
        return self.totals.held_out > _NEGLIGIBLE_SHARE * self.totals.counts.sum()

    @property
    def follows_time(self) -> bool:
        """Says whether lists are for the days after the log, so that recent rows count for more."""
        return self.clock.dated and self.holdout.rule in ("period", "none")

    @property
    def active_users(self) -> int:
        return _active_users(self.summary)

    @property
    def compiles(self) -> bool:
        return self.settings.compiles(self.all_rows)

    @property
    def has_tail(self) -> bool:
        return self.head < len(self.items)

    @contextmanager
    def without_tail(self) -> Iterator["Dataset"]:
        """Yields a dataset of the same users, with only their pairs among the head's items."""
        items = self.items[: self.head]
        with self.shards.map(UserShard.leading, self.head).cached() as shards:
            totals = shards.aggregate(shard_totals, items.vocabulary.hashes)
            if not totals.training_counts.any():
                raise InputError("no item with enough evidence has a row to train on. Lower min_evidence.")
            summary: DataSummary = {
                **self.summary,
                "ratings": int(totals.counts.sum()),
                "raters": totals.raters,
                "rated_items": int((totals.counts > 0).sum()),
            }
            yield replace(self, shards=shards, items=items, totals=totals, summary=summary)

    def with_states(self, states: Shards[Floats] | None) -> "Dataset":
        """Returns the dataset with the users' weights, for a model that left them in the shards."""
        return self if states is None else replace(self, shards=self.shards.beside(states).map(_with_states))


class _Checked(NamedTuple):
    """What the checks found that the ratings, the kinds and the times mean."""

    scale: Scale
    goal: Goal
    clock: Clock
    timeline: Timeline


@contextmanager
def open_dataset(
    tables: Shards[ShardTables],
    schemas: Schemas,
    settings: DataSettings,
    user_kernel: KernelRoot = NO_KERNEL,
    item_kernel: KernelRoot = NO_KERNEL,
) -> Iterator[Dataset]:
    """Yields the dataset of these tables. Its shards stay cached inside the `with` block.

    The first pass cleans and profiles the shards. From the profile, the driver checks the data and chooses the
    encodings, the catalogue and the validation slice. The second pass indexes the shards by those.
    """
    with cleaned_shards(tables, schemas, user_kernel.vocabulary, goal_names(settings.goal)) as (cleaned, profile):
        checked = _checked(cleaned, profile, schemas, settings)
        checks.require_shared_ids(profile, schemas, user_kernel, item_kernel)
        profile = _with_variants_filled(profile, schemas)
        users = encoded_table(profile.users, schemas.users, settings.max_categories)
        items = encoded_table(profile.items, schemas.items, settings.max_categories)
        tags = tag_encoding(items.encoding, sample(profile.items), schemas.items)
        catalogue = whole_catalogue(profile, item_kernel.ids, settings.min_evidence)
        indexing = Indexing(
            task=RATINGS if schemas.ratings else EVENTS,
            catalogue=catalogue.vocabulary,
            user_encoding=users.encoding,
            user_kernel=user_kernel,
            shards=cleaned.count,
            clock=checked.clock,
            goal=checked.goal,
            validation=_validation(profile, schemas, checked, settings),
            has_basket_ids=bool(schemas.events and schemas.events.has_baskets),
            key_columns=key_columns(sample(profile.users)),
            has_values="value" in profile.events.columns,
        )
        shards, totals, indexing = _indexed_with_training_rows(cleaned, indexing, settings.seed)
    with shards:
        summary = summarise(profile, schemas, checked.scale, catalogue, indexing, totals, users, items)
        sizes = _sizes(summary, totals, indexing.task)
        yield Dataset(
            task=indexing.task,
            shards=shards,
            items=encoded_items(catalogue.vocabulary, profile.items, items.encoding, tags, item_kernel),
            item_rows=profile.items,
            head=catalogue.head,
            scale=checked.scale,
            totals=totals,
            user_encoding=users.encoding,
            item_encoding=items.encoding,
            tag_encoding=tags,
            user_kernel_width=user_kernel.root.shape[1],
            settings=settings,
            summary=summary,
            clock=checked.clock,
            goal=checked.goal,
            holdout=indexing.validation.holdout,
            unnamed=profile.unnamed,
            has_basket_ids=indexing.has_basket_ids,
            all_rows=sizes.rows,
            budgets=Budgets.of(sizes),
            has_values=indexing.has_values,
        )


def _checked(cleaned: Shards[CleanShard], profile: Profile, schemas: Schemas, settings: DataSettings) -> _Checked:
    """Returns what the rows mean, and refuses data that is unfit for training."""
    scale = checks.rating_scale(profile, schemas.ratings, settings.max_dropped) if schemas.ratings else EVENT_SCALE
    goal = checks.event_goal(profile, schemas.events, settings)
    clock, timeline = checks.usable_times(profile, schemas)
    checks.require_ids(profile, schemas)
    checks.require_best_id_columns(profile, schemas, cleaned)
    return _Checked(scale, goal, clock, timeline)


def _with_variants_filled(profile: Profile, schemas: Schemas) -> Profile:
    if not schemas.items:
        return profile
    return replace(profile, items=with_products_fields(profile.items, schemas.items.shown))


def _validation(profile: Profile, schemas: Schemas, checked: _Checked, settings: DataSettings) -> ValidationSplits:
    share = min(settings.validation, settings.validation_rows / profile.counts.ratings)
    holdout = choose_holdout(checked.timeline, checked.clock, settings, schemas.main.table)
    return ValidationSplits(share, holdout)


def _indexed_with_training_rows(
    cleaned: Shards[CleanShard], indexing: Indexing, seed: int
) -> tuple[Shards[UserShard], Totals, Indexing]:
    """Returns the cached shards, their totals and the indexing used, which holds nothing out if it would take all."""
    shards, totals = _indexed(cleaned, indexing)
    if not totals.training_counts.any():
        log.info(f"So few {indexing.task.name} all fell in the validation slice, so none is held out.")
        shards.release()
        indexing = replace(indexing, validation=ValidationSplits(0.0, Holdout(seed=seed)))
        shards, totals = _indexed(cleaned, indexing)
    return shards, totals, indexing


def _indexed(cleaned: Shards[CleanShard], indexing: Indexing) -> tuple[Shards[UserShard], Totals]:
    shards = cleaned.map(index_shard, indexing).cached()
    try:
        return shards, shards.aggregate(shard_totals, indexing.catalogue.hashes)
    except BaseException:
        shards.release()
        raise


def _sizes(summary: DataSummary, totals: Totals, task: Task) -> Sizes:
    return Sizes(
        rows=row_count(summary, task.name),
        pairs=int(totals.counts.sum()),
        users=_active_users(summary),
        head_items=summary["head_items"],
    )


def _active_users(summary: DataSummary) -> int:
    """Returns the number of users with ratings, or of those with events if they are more."""
    events = summary["events"]
    return max(summary["raters"], events["users"] if events else 0)


def row_count(summary: Mapping[str, Any], task: str) -> int:
    """Returns the number of ratings and events in the users' histories, which is the size of a job."""
    events = summary.get("events") if task == RATINGS.name else None
    return summary["ratings"] + (events["events"] if events else 0)


def _users_of(shard: UserShard) -> Users:
    return shard.users


def _with_states(pair: tuple[UserShard, Floats]) -> UserShard:
    shard, states = pair
    return replace(shard, users=replace(shard.users, states=states))
