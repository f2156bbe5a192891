"""What the manifest records of the data."""

from typing import TypedDict

import pandas as pd

from sparkcf.core.clock import Clock
from sparkcf.core.goal import Goal
from sparkcf.core.holdout import Holdout
from sparkcf.dataset.cleaning.events import EventSchema
from sparkcf.dataset.column_counts import ColumnCounts, column_counts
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


def event_summary(counts: EventCounts, schema: EventSchema, goal: Goal) -> EventSummary:
    return EventSummary(
        events=counts.events,
        users=counts.users,
        guests=schema.guests,
        returns=counts.returns,
        dropped=counts.dropped,
        capped_users=counts.capped[0],
        capped_events=counts.capped[1],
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
    """`rows` is a sample of a table that has `total` rows."""
    counts, scale = {}, total / max(len(rows), 1)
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
        return f"period: the rows after {date_in_words(holdout.since)}{users}"
    return {"last": f"last: the last basket{users}", "random": f"random: a tenth of the rows{users}"}.get(
        holdout.rule, "none"
    )
