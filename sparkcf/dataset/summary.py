"""What the manifest records of the data."""

from typing import TypedDict

import pandas as pd

from sparkcf.core.clock import Clock
from sparkcf.core.goal import Goal
from sparkcf.core.holdout import Holdout
from sparkcf.core.scale import Scale
from sparkcf.core.vocabulary import Vocabulary, widest_type
from sparkcf.dataset.attribute_encoding import EncodedTable
from sparkcf.dataset.cleaning.events import EventSchema
from sparkcf.dataset.column_counts import ColumnCounts, column_counts
from sparkcf.dataset.evidence import Catalogue
from sparkcf.dataset.indexing import Indexing, Totals
from sparkcf.dataset.profile import EventCounts, Profile, Schemas
from sparkcf.features.attributes import AttributeSchema, sample
from sparkcf.io.times import date_in_words
from sparkcf.io.values import tidy


class EventSummary(TypedDict):
    events: int
    users: int
    guests: int
    returns: int
    dropped: int
    capped_users: int
    capped_events: int
    kinds: dict[str, int]
    goal: list[str]
    copies: int
    passed_over: int
    no_interest: dict[str, int]  # by kind
    dislikes: int  # among those
    weights: dict[str, float]


class _OfLaterReleases(TypedDict, total=False):
    column_counts: dict[str, dict[str, ColumnCounts]]  # by side and column; and under "event", by role


class DataSummary(_OfLaterReleases):
    """The manifest's `data`. For a model of events alone, the counts of ratings and raters are of events and users."""

    ratings: int
    dropped: int
    repeats: int
    raters: int
    raters_described: int
    users: int
    items: int
    rated_items: int
    rated_items_described: int
    head_items: int  # with factors of their own
    min_evidence: int
    example_user: str
    narrowest_user_type: str
    scale: str
    stray_ratings: list[float]
    shards: int
    validation_share: float
    validation_ratings: int
    user_attributes: dict[str, str]  # a note on each column, for people
    item_attributes: dict[str, str]
    attribute_kinds: dict[str, dict[str, str]]  # by side and column
    events: EventSummary | None
    time: str | None
    untimed: int
    holdout: str
    unrated: list[str] | None
    id_columns: dict[str, str]  # by role, of the attribute tables whose id column was named
    key_columns: list[str]  # of the users' table, whose values are stored for rules
    item_arrays: list[str]  # columns of the items' table


def summarise(
    profile: Profile,
    schemas: Schemas,
    scale: Scale,
    catalogue: Catalogue,
    indexing: Indexing,
    totals: Totals,
    users: EncodedTable,
    items: EncodedTable,
) -> DataSummary:
    """Returns the record of what both passes over the data found."""
    counts = profile.counts
    described_items = Vocabulary(profile.items.index.to_numpy())
    return DataSummary(
        ratings=counts.ratings,
        dropped=counts.dropped,
        repeats=counts.repeats,
        raters=counts.raters,
        raters_described=counts.raters_described,
        users=totals.users,
        items=len(catalogue.vocabulary),
        rated_items=len(profile.rated.ids),
        rated_items_described=described_items.count_known(profile.rated.ids),
        head_items=catalogue.head,
        min_evidence=catalogue.least_evidence,
        example_user=profile.example_raters[0],
        narrowest_user_type=widest_type(*totals.user_types),
        scale=str(scale),
        stray_ratings=scale.strays,
        shards=indexing.shards,
        validation_share=indexing.validation.rating_share,
        validation_ratings=totals.held_out,
        user_attributes=users.notes,
        item_attributes=items.notes,
        attribute_kinds={"user": users.kinds, "item": items.kinds},
        column_counts=counted_columns(profile, schemas),
        events=event_summary(profile.events, schemas.events, indexing.goal) if schemas.events else None,
        time=clock_in_words(indexing.clock),
        untimed=totals.untimed,
        holdout=holdout_in_words(indexing.validation.holdout),
        unrated=schemas.ratings.unrated if schemas.ratings else None,
        key_columns=indexing.key_columns,
        item_arrays=sorted(schemas.items.arrays) if schemas.items else [],
        id_columns={each.role: each.id_column for each in (schemas.users, schemas.items) if each and each.id_was_named},
    )


def event_summary(counts: EventCounts, schema: EventSchema, goal: Goal) -> EventSummary:
    return EventSummary(
        events=counts.events,
        users=counts.users,
        guests=schema.guests,
        returns=counts.returns,
        dropped=counts.dropped,
        capped_users=counts.capped_users,
        capped_events=counts.capped_events,
        kinds=dict(zip(goal.kinds, goal.counts)),
        goal=goal.chosen,
        copies=counts.copies,
        passed_over=schema.passed_over,
        no_interest=dict(sorted(counts.no_interest.items())),
        dislikes=counts.dislikes,
        weights=dict(zip(goal.kinds, goal.weights)),
    )


def counted_columns(profile: Profile, schemas: Schemas) -> dict[str, dict[str, ColumnCounts]]:
    """Returns the counts of each table that was given, but for the ratings."""
    tables = {}
    if schemas.events:
        tables["event"] = profile.events.columns
    if schemas.users:
        tables["user"] = _attribute_counts(sample(profile.users), profile.counts.described, schemas.users)
    if schemas.items:
        tables["item"] = _attribute_counts(sample(profile.items), len(profile.items), schemas.items)
    return tables


def _attribute_counts(rows: pd.DataFrame, total: int, schema: AttributeSchema) -> dict[str, ColumnCounts]:
    """Returns each column's counts in a table of `total` rows, of which `rows` is a sample."""
    scale = total / max(len(rows), 1)
    counts = {}
    for name in rows.columns:
        text = tidy(rows[name])
        counts[schema.shown.get(name, name)] = column_counts(text[text != ""].value_counts(), len(rows), scale)
    return counts


def clock_in_words(clock: Clock) -> str | None:
    if not clock.dated:
        return "small numbers, which give an order only" if clock.ordered else None
    return f"nearly all from {date_in_words(clock.now - clock.span)} to {date_in_words(clock.now)}"


def holdout_in_words(holdout: Holdout) -> str:
    users = f", of about {holdout.users:,} users"
    if holdout.rule == "period":
        parts = f", in {len(holdout.periods)} parts" if holdout.later_cuts else ""
        return f"period: the rows after {date_in_words(holdout.since)}{users}{parts}"
    if holdout.rule == "last":
        return f"last: the last basket{users}"
    if holdout.rule == "random":
        return f"random: a tenth of the rows{users}"
    return "none"
