"""The first pass over the data: each shard is cleaned, and reports what the driver needs to index it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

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
        """Of the table that models learn from."""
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
    """Of the table that models learn from."""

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
    capped: tuple[int, int]
    users: int
    kinds: dict[str, int]
    amounts: int
    log_amounts: float
    copies: int
    no_interest: dict[str, int]
    dislikes: int
    columns: dict[str, ColumnCounts]  # by role, of the amounts and the baskets


class ItemCounts(NamedTuple):
    ids: Strings
    counts: Ints  # (items, 2): users, and rows

    @classmethod
    def of(cls, rows: CleanRows) -> "ItemCounts":
        pairs = rows.interactions
        users = np.bincount(pairs.items[pairs.opens_pair], minlength=pairs.item_count)
        return cls(rows.item_ids, np.column_stack([users, rows.item_rows]).astype(np.uint32))

    def merged(self, other: "ItemCounts") -> "ItemCounts":
        numbers, counts = Vocabulary(self.ids).numbers(other.ids), self.counts.copy()
        new = numbers == UNKNOWN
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


def clean_shard(shard: ShardTables, schemas: Schemas) -> CleanShard:
    return CleanShard(
        shard.index,
        clean_ratings(shard.tables.get("ratings"), schemas.ratings),
        clean_events(shard.tables.get("events"), schemas.events),
        clean_events(shard.tables.get("guests"), schemas.events),
        clean_attributes(shard.tables.get("users"), schemas.users),
        clean_attributes(shard.tables.get("items"), schemas.items),
        _by_day(shard.tables.get("unnamed"), schemas.events),
    )


def _by_day(table: pa.Table | None, schema: EventSchema | None) -> dict[int, int]:
    with suppress(InputError):  # nothing is learnt from these rows, so a bad time in one does no harm
        if table is not None and schema:
            counts = pd.Series(parse_times(table["time"], schema)[0] // DAY).value_counts()
            return {int(day): count for day, count in counts.items() if abs(day) < 1e6}
    return {}


def profile_shard(shard: CleanShard, schemas: Schemas, kernel_users: Vocabulary, goal: list[str]) -> Profile:
    rows, ratings = shard.ratings if schemas.ratings else shard.events, shard.ratings.interactions.ratings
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
        counts,
        _event_counts(shard.events),
        {role: Timeline.of(each, goal) for role, each in tables.items()},
        {role: each.time_fault for role, each in tables.items() if each.time_fault},
        {role: set() if each.day_first is None else {each.day_first} for role, each in tables.items()},
        by_rating.index.to_numpy(np.float32)[: MOST_LEVELS + 1],
        set(rows.unmerged),
        extremes(by_rating),
        ItemCounts.of(rows),
        ItemCounts.of(shard.events if schemas.ratings else NO_ROWS),
        np.union1d(shard.events.disliked.item_ids, shard.guests.item_ids),
        shard.unnamed,
        {role: each.busiest for role, each in tables.items()},
        list(rows.user_ids[:1]),
        sample(shard.users),
        shard.items,
    )


def merge_profiles(left: Profile, right: Profile) -> Profile:
    rated, seen = left.rated.merged(right.rated), left.seen.merged(right.seen)
    items = pd.concat([left.items, right.items])
    require_catalogue_fits(max(len(rated.ids), len(seen.ids), len(items)))
    return Profile(
        add(left.counts, right.counts),
        add(left.events, right.events),
        {role: timeline.merged(right.timelines[role]) for role, timeline in left.timelines.items()},
        right.time_faults | left.time_faults,
        {role: orders | right.day_orders[role] for role, orders in left.day_orders.items()},
        np.union1d(left.distinct, right.distinct)[: MOST_LEVELS + 1],
        left.unmerged | right.unmerged,
        extremes(left.extremes.add(right.extremes, fill_value=0)),
        rated,
        seen,
        np.union1d(left.other_items, right.other_items),
        add(left.unnamed, right.unnamed),
        {role: leading(users + right.busiest[role]) for role, users in left.busiest.items()},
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


def _event_counts(rows: CleanRows) -> EventCounts:
    events = rows.interactions
    by_kind = [] if events.kinds is None else np.bincount(events.kinds).tolist()
    kinds = {name: count for name, count in zip(rows.kinds, by_kind) if count}
    amounts = np.zeros(0) if events.amounts is None else events.amounts[~np.isnan(events.amounts)]
    logs = float(np.log(amounts, dtype=np.float64).sum())
    return EventCounts(
        len(events.items),
        rows.dropped,
        rows.returns,
        rows.capped,
        len(events),
        kinds,
        len(amounts),
        logs,
        rows.copies,
        rows.no_interest,
        len(rows.disliked.interactions.items),
        _event_columns(events),
    )


def _event_columns(events: Interactions) -> dict[str, ColumnCounts]:
    columns = {}
    if events.amounts is not None:
        columns["amount"] = column_counts(pd.Series(events.amounts).value_counts(), len(events.items))
    if events.baskets is not None:
        sizes = pd.Series(events.baskets[events.baskets > 0]).value_counts()
        # An id that only one row has groups nothing, so row numbers count as blanks.
        columns["basket"] = column_counts(sizes[sizes > 1], len(events.items))
    return columns
