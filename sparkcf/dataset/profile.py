"""The first pass over the data: each shard is cleaned, and reports what the driver needs to index it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.backends.backend import Shards
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.backends.sums import add
from sparkcf.core.arrays import Floats, Ints, Strings
from sparkcf.core.clock import DAY
from sparkcf.core.interactions import Interactions
from sparkcf.core.limits import MOST_ITEMS
from sparkcf.core.scale import MOST_LEVELS, extremes
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.cleaning.events import EventSchema, clean_events
from sparkcf.dataset.cleaning.placeholders import BusyId, leading
from sparkcf.dataset.cleaning.ratings import RatingSchema, clean_ratings
from sparkcf.dataset.cleaning.rows import NO_ROWS, CleanRows
from sparkcf.dataset.column_counts import ColumnCounts, column_counts
from sparkcf.dataset.timeline import Timeline
from sparkcf.errors import InputError
from sparkcf.features.attributes import AttributeSchema, clean_attributes, sample
from sparkcf.io.cells import TableSchema, parse_times


@dataclass
class Schemas:
    ratings: RatingSchema | None = None
    users: AttributeSchema | None = None
    items: AttributeSchema | None = None
    events: EventSchema | None = None

    @property
    def main(self) -> TableSchema:
        """Returns the schema of the table that models learn from."""
        return self.ratings or self.events or TableSchema()


@dataclass(frozen=True)
class CleanShard:
    index: int
    ratings: CleanRows
    events: CleanRows
    guests: CleanRows  # each basket is a user
    users: pd.DataFrame
    items: pd.DataFrame
    unnamed: dict[int, int]  # by day, the events that lack a user or an item


class RowCounts(NamedTuple):
    """The counts of the table that models learn from. Where that is a log, "ratings" are its events."""

    ratings: int
    dropped: int
    repeats: int
    raters: int
    described: int  # users, with a rating or not
    raters_described: int
    raters_in_kernel: int
    rating_sum: float
    rating_squares: float


class EventCounts(NamedTuple):
    events: int
    dropped: int
    returns: int
    capped_users: int
    capped_events: int
    users: int
    kinds: dict[str, int]
    amounts: int
    log_amounts: float
    copies: int
    no_interest: dict[str, int]
    dislikes: int
    columns: dict[str, ColumnCounts]  # by role, of the amounts, the baskets and the values


class ItemCounts(NamedTuple):
    ids: Strings
    counts: Ints  # (items, 2): users, and rows

    @classmethod
    def of(cls, rows: CleanRows) -> "ItemCounts":
        pairs = rows.interactions
        users = np.bincount(pairs.items[pairs.opens_pair], minlength=pairs.item_count)
        return cls(rows.item_ids, np.column_stack([users, rows.item_rows]).astype(np.uint32))

    @property
    def users(self) -> Ints:
        return self.counts[:, 0]

    @property
    def rows(self) -> Ints:
        return self.counts[:, 1]

    def merged(self, other: "ItemCounts") -> "ItemCounts":
        numbers = Vocabulary(self.ids).numbers(other.ids)
        new = numbers == UNKNOWN
        counts = self.counts.copy()
        counts[numbers[~new]] += other.counts[~new]
        return ItemCounts(np.concatenate([self.ids, other.ids[new]]), np.concatenate([counts, other.counts[new]]))


@dataclass(frozen=True)
class Profile:
    counts: RowCounts
    events: EventCounts
    timelines: dict[str, Timeline]  # by the table's role, like the next two
    time_faults: dict[str, str]
    day_orders: dict[str, set[bool]]
    distinct: Floats  # the lowest few ratings
    unmerged: set[float]
    extremes: pd.Series  # how often each of the lowest and highest ratings occurs
    rated: ItemCounts  # of the table that models learn from
    seen: ItemCounts  # of events beside ratings
    other_items: Strings  # those that were disliked, or are in guests' baskets
    unnamed: dict[int, int]
    busiest: dict[str, list[BusyId]]
    example_raters: list[str]
    users: pd.DataFrame  # a sample of the attribute rows
    items: pd.DataFrame


@contextmanager
def cleaned_shards(
    tables: Shards[ShardTables], schemas: Schemas, kernel_users: Vocabulary, goal: list[str]
) -> Iterator[tuple[Shards[CleanShard], Profile]]:
    """Yields the cached clean shards and their profile. They are cleaned again if the profile settles a doubt."""
    with tables.map(clean_shard, schemas).cached() as cleaned:
        profile = cleaned.reduce(merge_profiles, profile_shard, schemas, kernel_users, goal)
        settled = _with_day_order(schemas, profile)
        settled = _with_two_values(settled, profile)
        if settled == schemas:
            yield cleaned, profile
            return
    with tables.map(clean_shard, settled).cached() as cleaned:
        yield cleaned, cleaned.reduce(merge_profiles, profile_shard, settled, kernel_users, goal)


def _with_day_order(schemas: Schemas, profile: Profile) -> Schemas:
    """Returns schemas that say which part of a date is the day, where only some shards could tell."""
    for role in profile.time_faults:
        orders = profile.day_orders[role]
        if len(orders) == 1:
            schema = replace(getattr(schemas, role), day_first=min(orders))
            schemas = replace(schemas, **{role: schema})
    return schemas


def _with_two_values(schemas: Schemas, profile: Profile) -> Schemas:
    """Returns schemas under which merging repeats adds no third value to a scale of two, which no one shard can see."""
    values = sorted(profile.unmerged)
    gained_level = len(values) == 2 and not np.isin(profile.distinct, np.array(values, np.float32)).all()
    if not schemas.ratings or not gained_level or schemas.ratings.repeats.duplicates == "mean":
        return schemas
    repeats = replace(schemas.ratings.repeats, two_values=(values[0], values[1]))
    return replace(schemas, ratings=replace(schemas.ratings, repeats=repeats))


def clean_shard(shard: ShardTables, schemas: Schemas) -> CleanShard:
    return CleanShard(
        index=shard.index,
        ratings=clean_ratings(shard.tables.get("ratings"), schemas.ratings),
        events=clean_events(shard.tables.get("events"), schemas.events),
        guests=clean_events(shard.tables.get("guests"), schemas.events),
        users=clean_attributes(shard.tables.get("users"), schemas.users),
        items=clean_attributes(shard.tables.get("items"), schemas.items),
        unnamed=_by_day(shard.tables.get("unnamed"), schemas.events),
    )


def _by_day(table: pa.Table | None, schema: EventSchema | None) -> dict[int, int]:
    with suppress(InputError):  # nothing is learnt from these rows, so a bad time in one does no harm
        if table is not None and schema:
            seconds, _ = parse_times(table["time"], schema)
            counts = pd.Series(seconds // DAY).value_counts()
            return {int(day): count for day, count in counts.items() if abs(day) < 1e6}
    return {}


def profile_shard(shard: CleanShard, schemas: Schemas, kernel_users: Vocabulary, goal: list[str]) -> Profile:
    rows = shard.ratings if schemas.ratings else shard.events
    ratings = shard.ratings.interactions.ratings
    tables = {"ratings": shard.ratings, "events": shard.events}
    values = ratings.astype(np.float64)
    require_catalogue_fits(max(len(rows.item_ids), len(shard.items)))
    counts = RowCounts(
        ratings=len(rows.interactions.items),
        dropped=rows.dropped,
        repeats=rows.repeats,
        raters=len(rows.user_ids),
        described=len(shard.users),
        raters_described=Vocabulary(shard.users.index.to_numpy()).count_known(rows.user_ids),
        raters_in_kernel=kernel_users.count_known(rows.user_ids),
        rating_sum=values.sum(),
        rating_squares=float(values @ values),
    )
    by_rating = pd.Series(ratings).value_counts().sort_index()
    return Profile(
        counts=counts,
        events=_event_counts(shard.events),
        timelines={role: Timeline.of(each, goal) for role, each in tables.items()},
        time_faults={role: each.time_fault for role, each in tables.items() if each.time_fault},
        day_orders={role: set() if each.day_first is None else {each.day_first} for role, each in tables.items()},
        distinct=by_rating.index.to_numpy(np.float32)[: MOST_LEVELS + 1],
        unmerged=set(rows.unmerged),
        extremes=extremes(by_rating),
        rated=ItemCounts.of(rows),
        seen=ItemCounts.of(shard.events if schemas.ratings else NO_ROWS),
        other_items=np.union1d(shard.events.disliked.item_ids, shard.guests.item_ids),
        unnamed=shard.unnamed,
        busiest={role: each.busiest for role, each in tables.items()},
        example_raters=list(rows.user_ids[:1]),
        users=sample(shard.users),
        items=shard.items,
    )


def merge_profiles(left: Profile, right: Profile) -> Profile:
    rated = left.rated.merged(right.rated)
    seen = left.seen.merged(right.seen)
    items = pd.concat([left.items, right.items])
    require_catalogue_fits(max(len(rated.ids), len(seen.ids), len(items)))
    return Profile(
        counts=add(left.counts, right.counts),
        events=add(left.events, right.events),
        timelines={role: timeline.merged(right.timelines[role]) for role, timeline in left.timelines.items()},
        time_faults=right.time_faults | left.time_faults,
        day_orders={role: orders | right.day_orders[role] for role, orders in left.day_orders.items()},
        distinct=np.union1d(left.distinct, right.distinct)[: MOST_LEVELS + 1],
        unmerged=left.unmerged | right.unmerged,
        extremes=extremes(left.extremes.add(right.extremes, fill_value=0)),
        rated=rated,
        seen=seen,
        other_items=np.union1d(left.other_items, right.other_items),
        unnamed=add(left.unnamed, right.unnamed),
        busiest={role: leading(users + right.busiest[role]) for role, users in left.busiest.items()},
        example_raters=(left.example_raters + right.example_raters)[:1],
        users=sample(pd.concat([left.users, right.users])),
        items=items,
    )


def require_catalogue_fits(items: int) -> None:
    if items > MOST_ITEMS:
        raise InputError(
            f"the catalogue has more than {MOST_ITEMS:,} items, which is the limit. "
            "Drop rarely rated items, and check that the user and item columns are not swapped."
        )


def _event_counts(rows: CleanRows) -> EventCounts:
    events = rows.interactions
    by_kind = [] if events.kinds is None else np.bincount(events.kinds).tolist()
    kinds = {name: count for name, count in zip(rows.kinds, by_kind) if count}
    amounts = np.zeros(0) if events.amounts is None else events.amounts[~np.isnan(events.amounts)]
    return EventCounts(
        events=len(events.items),
        dropped=rows.dropped,
        returns=rows.returns,
        capped_users=rows.capped_users,
        capped_events=rows.capped_events,
        users=len(events),
        kinds=kinds,
        amounts=len(amounts),
        log_amounts=float(np.log(amounts, dtype=np.float64).sum()),
        copies=rows.copies,
        no_interest=rows.no_interest,
        dislikes=len(rows.disliked.interactions.items),
        columns=_event_columns(events),
    )


def _event_columns(events: Interactions) -> dict[str, ColumnCounts]:
    columns = {}
    if events.amounts is not None:
        columns["amount"] = column_counts(pd.Series(events.amounts).value_counts(), len(events.items))
    if events.baskets is not None:
        sizes = pd.Series(events.baskets[events.baskets > 0]).value_counts()
        # An id that only one row has groups nothing, so row numbers count as blanks.
        columns["basket"] = column_counts(sizes[sizes > 1], len(events.items))
    if events.values is not None:
        # An export that has lost its values may well write 0.
        columns["value"] = column_counts(pd.Series(events.values[events.values != 0]).value_counts(), len(events.items))
    return columns
