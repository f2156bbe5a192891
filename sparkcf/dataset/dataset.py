"""From sharded tables to a dataset: checked, indexed, encoded, and with a validation slice marked."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.backends.backend import Shards
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.arrays import Floats, Ints, Strings
from sparkcf.core.budgets import Budgets, Sizes
from sparkcf.core.clock import Clock
from sparkcf.core.goal import Goal, goal_names
from sparkcf.core.holdout import Holdout
from sparkcf.core.limits import MANY_ROWS
from sparkcf.core.numerics.sparse import rows_or_blank
from sparkcf.core.scale import EVENT_SCALE, Scale
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.task import EVENTS, RATINGS, Task, Validation
from sparkcf.core.users import Items, Users, UserShard
from sparkcf.core.vocabulary import Vocabulary, widest_type
from sparkcf.dataset import checks
from sparkcf.dataset.days import DayProfile, profile_days
from sparkcf.dataset.evidence import Catalogue, ordered_catalogue
from sparkcf.dataset.indexing import Indexing, Totals, index_shard, shard_totals
from sparkcf.dataset.profile import CleanShard, Profile, Schemas, clean_shard, merge_profiles, profile_shard
from sparkcf.dataset.summary import DataSummary, clock_in_words, counted_columns, event_summary, holdout_in_words
from sparkcf.dataset.timeline import choose_holdout
from sparkcf.errors import InputError
from sparkcf.features.attributes import sample
from sparkcf.features.encoding import Encoding
from sparkcf.features.fitting import fit_encoding, tag_encoding
from sparkcf.features.kernels import NO_KERNEL, KernelRoot
from sparkcf.features.keys import key_columns
from sparkcf.features.variants import with_products_fields
from sparkcf.io.roles import SIDES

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
    all_rows: int  # the tail's too, and the events beside ratings
    budgets: Budgets
    columns: dict[str, tuple[str, str]] = field(default_factory=dict)  # by role, the user's column and its type
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # by table, those that hold at scoring time too

    @cached_property
    def days(self) -> DayProfile:
        shards, hashes = self.shards.map(_users_of), self.items.vocabulary.hashes
        return profile_days(shards, hashes, self.goal.kinds, self.clock, self.unnamed)

    @property
    def holds_out_much(self) -> bool:
        """Held-out events always count, since they are often the latest."""
        if self.task is EVENTS:
            return self.totals.held_out > 0
        return self.totals.held_out > _NEGLIGIBLE_SHARE * self.totals.counts.sum()

    @property
    def follows_time(self) -> bool:
        """Whether lists are for the days after the log, so that recent rows count for more."""
        return self.clock.dated and self.holdout.rule in ("period", "none")

    @property
    def is_large(self) -> bool:
        return self.all_rows >= MANY_ROWS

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
        """The same users, with their pairs among the head."""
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
        """For a model whose users' weights stayed in their shards."""
        return self if states is None else replace(self, shards=self.shards.beside(states).map(_with_states))


@contextmanager
def open_dataset(
    tables: Shards[ShardTables],
    schemas: Schemas,
    settings: DataSettings,
    user_kernel: KernelRoot = NO_KERNEL,
    item_kernel: KernelRoot = NO_KERNEL,
) -> Iterator[Dataset]:
    """The shards stay cached inside the `with` block."""
    with _cleaned(tables, schemas, user_kernel, goal_names(settings.goal)) as (cleaned, profile):
        counts, described, table = profile.counts, Vocabulary(profile.items.index.to_numpy()), schemas.main.table
        scale = checks.rating_scale(profile, schemas.ratings, settings.max_dropped) if schemas.ratings else EVENT_SCALE
        goal = checks.event_goal(profile, schemas.events, settings)
        clock, timeline = checks.usable_times(profile, schemas)
        checks.require_ids(profile, schemas)
        checks.require_best_id_columns(profile, schemas, cleaned)
        checks.require_shared_ids(profile, schemas, user_kernel, item_kernel)
        if schemas.items:
            profile = replace(profile, items=with_products_fields(profile.items, schemas.items.shown))
        (user_encoding, of_users), (item_encoding, of_items) = (
            fit_encoding(sample(rows), schema, settings.max_categories) if schema else (Encoding(), {})
            for rows, schema in ((profile.users, schemas.users), (profile.items, schemas.items))
        )
        catalogue, head, least = _catalogue(
            profile, [described.ids, item_kernel.ids, profile.other_items], settings.min_evidence
        )
        tags = tag_encoding(item_encoding, sample(profile.items), schemas.items)
        share = min(settings.validation, settings.validation_rows / counts.ratings)
        how = Indexing(
            RATINGS if schemas.ratings else EVENTS,
            catalogue,
            user_encoding,
            user_kernel,
            cleaned.count,
            clock,
            goal,
            Validation(share, choose_holdout(timeline, clock, settings, table)),
            bool(schemas.events and schemas.events.has_baskets),
            key_columns(sample(profile.users)),
        )
        shards, totals = _indexed(cleaned, how)
        if not totals.training_counts.any():
            log.info(f"So few {how.task.name} all fell in the validation slice, so none is held out.")
            shards.release()
            shards, totals = _indexed(
                cleaned, how := replace(how, validation=Validation(0.0, Holdout(seed=settings.seed)))
            )
    summary = DataSummary(
        ratings=counts.ratings,
        dropped=counts.dropped,
        repeats=counts.repeats,
        raters=counts.raters,
        raters_described=counts.raters_described,
        users=totals.users,
        items=len(catalogue),
        rated_items=len(profile.rated.ids),
        rated_items_described=described.count_known(profile.rated.ids),
        head_items=head,
        min_evidence=least,
        example_user=profile.example_raters[0],
        narrowest_user_type=widest_type(*totals.user_types),
        scale=str(scale),
        stray_ratings=scale.strays,
        shards=shards.count,
        validation_share=how.validation.share,
        validation_ratings=totals.held_out,
        user_attributes={name: each.note for name, each in of_users.items()},
        item_attributes={name: each.note for name, each in of_items.items()},
        attribute_kinds={
            side: {name: each.kind for name, each in readings.items()}
            for side, readings in zip(SIDES, (of_users, of_items))
        },
        column_counts=counted_columns(profile, schemas),
        events=event_summary(profile.events, schemas.events, goal) if schemas.events else None,
        time=clock_in_words(clock),
        untimed=totals.untimed,
        holdout=holdout_in_words(how.validation.holdout),
        unrated=schemas.ratings.unrated if schemas.ratings else None,
        key_columns=how.key_columns,
        item_arrays=sorted(schemas.items.arrays) if schemas.items else [],
        id_columns={each.role: each.id_column for each in (schemas.users, schemas.items) if each and each.id_was_named},
    )
    all_rows = row_count(summary, how.task.name)
    sizes = Sizes(all_rows, int(totals.counts.sum()), _active_users(summary), len(catalogue), head)
    rows = described.numbers(catalogue.ids)
    labels = rows_or_blank(item_encoding.encode(profile.items), rows)
    tagged = labels if tags == item_encoding else rows_or_blank(tags.encode(profile.items), rows)
    with shards:
        yield Dataset(
            task=how.task,
            shards=shards.touching(items_of),
            items=Items(catalogue, labels, item_kernel.rows(catalogue.ids), tagged),
            item_rows=profile.items,
            head=head,
            scale=scale,
            totals=totals,
            user_encoding=user_encoding,
            item_encoding=item_encoding,
            tag_encoding=tags,
            user_kernel_width=user_kernel.root.shape[1],
            settings=settings,
            summary=summary,
            clock=clock,
            goal=goal,
            holdout=how.validation.holdout,
            unnamed=profile.unnamed,
            has_basket_ids=how.has_basket_ids,
            all_rows=all_rows,
            budgets=Budgets.of(sizes),
        )


def _active_users(summary: DataSummary) -> int:
    """Returns the number of users with ratings, or of those with events if they are more."""
    events = summary["events"]
    return max(summary["raters"], events["users"] if events else 0)


def row_count(summary: Mapping[str, Any], task: str) -> int:
    """The ratings and events that the users' histories hold, which is the size of a job."""
    events = summary.get("events") if task == RATINGS.name else None
    return summary["ratings"] + (events["events"] if events else 0)


@contextmanager
def _cleaned(
    tables: Shards[ShardTables], schemas: Schemas, kernel: KernelRoot, goal: list[str]
) -> Iterator[tuple[Shards[CleanShard], Profile]]:
    with tables.map(clean_shard, schemas).cached() as cleaned:
        profile = cleaned.reduce(merge_profiles, profile_shard, schemas, kernel.vocabulary, goal)
        if (better := _with_what_all_shards_show(schemas, profile)) == schemas:
            yield cleaned, profile
            return
    with tables.map(clean_shard, better).cached() as cleaned:
        yield cleaned, cleaned.reduce(merge_profiles, profile_shard, better, kernel.vocabulary, goal)


def _with_what_all_shards_show(schemas: Schemas, profile: Profile) -> Schemas:
    """No shard alone can tell that the scale has two values, and some cannot tell which part of a date is the day."""
    for role in profile.time_faults:
        if len(orders := profile.day_orders[role]) == 1:
            schemas = replace(schemas, **{role: replace(getattr(schemas, role), day_first=min(orders))})
    values = sorted(profile.unmerged)
    gained_level = len(values) == 2 and not np.isin(profile.distinct, np.array(values, np.float32)).all()
    if not schemas.ratings or not gained_level or schemas.ratings.repeats.duplicates == "mean":
        return schemas
    repeats = replace(schemas.ratings.repeats, two_values=(values[0], values[1]))
    return replace(schemas, ratings=replace(schemas.ratings, repeats=repeats))


def _catalogue(profile: Profile, others: list[Strings], least: int | None) -> Catalogue:
    """`others` are ids that may have no row."""
    seen = profile.rated.merged(profile.seen)
    ids = pa.array(np.concatenate([seen.ids, *others]), pa.large_string()).unique().sort()  # many times numpy's speed
    everything = Vocabulary(ids.to_numpy(zero_copy_only=False))
    evidence = np.bincount(everything.numbers(seen.ids), seen.counts[:, 0], len(everything)).astype(np.int64)
    return ordered_catalogue(everything.ids, evidence, least)


def _users_of(shard: UserShard) -> Users:
    return shard.users


def items_of(shard: UserShard) -> Ints:
    return shard.users.history.items


def _with_states(pair: tuple[UserShard, Floats]) -> UserShard:
    return replace(pair[0], users=replace(pair[0].users, states=pair[1]))


def _indexed(cleaned: Shards[CleanShard], how: Indexing) -> tuple[Shards[UserShard], Totals]:
    shards = cleaned.map(index_shard, how).cached()
    try:
        return shards, shards.aggregate(shard_totals, how.catalogue.hashes)
    except BaseException:
        shards.release()
        raise
