"""The training tables as Spark DataFrames, and the way from them to a dataset."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcf.backends.session import backend_of
from sparkcf.core.kinds import kind_name, known_weight
from sparkcf.core.limits import MOST_KINDS, MOST_RATINGS_PER_SHARD
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.task import EVENTS, RATINGS, RepeatPolicy, Task
from sparkcf.dataset.cleaning.events import EventSchema, require_plain_kinds
from sparkcf.dataset.cleaning.ratings import RatingSchema
from sparkcf.dataset.columns.attributes import attribute_rows, kernel_rows
from sparkcf.dataset.columns.ids import id_values
from sparkcf.dataset.columns.interactions import NOTES, InteractionTable, as_events, as_ratings
from sparkcf.dataset.columns.spelling import IdSpelling, id_spellings, require_one_spelling, survey
from sparkcf.dataset.columns.unrated import set_apart
from sparkcf.dataset.dataset import Dataset, open_dataset
from sparkcf.dataset.profile import Schemas
from sparkcf.errors import InputError
from sparkcf.features.kernels import NO_KERNEL, kernel_root
from sparkcf.io.column_names import ColumnNames, squeeze
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.io.table import Table

TRAINING_ROLES = ("ratings", "events", "users", "items", "user_kernel", "item_kernel")
_RATINGS_PER_SHARD = 2_000_000


@dataclass(frozen=True)
class Inputs:
    """Models learn from the ratings if there are any, and otherwise from the events."""

    ratings: InteractionTable | None = None
    users: Table | None = None
    items: Table | None = None
    user_kernel: Table | None = None
    item_kernel: Table | None = None
    events: InteractionTable | None = None

    @classmethod
    def read(cls, reader: TableReader, sources: Mapping[str, TableLike | None]) -> "Inputs":
        """`sources` are by role."""
        names, ratings, events = reader.names, None, None
        if table := reader.optional(sources.get("ratings"), "ratings"):
            ratings = as_ratings(table, names)
        if table := replace(reader, names=beside(ratings, names)).optional(sources.get("events"), "events"):
            events = as_events(table, beside(ratings, names))
            for meaning in ("event", "amount", "label", "basket"):
                if getattr(names, meaning) and not getattr(events.names, meaning):
                    names.require(table, meaning)
        if ratings:
            ratings, events = set_apart(ratings, events)
        inputs = cls(ratings=ratings, events=events)
        reader = replace(reader, names=inputs.main.names)
        users, items, user_kernel, item_kernel = (
            reader.optional(sources.get(role), role) for role in TRAINING_ROLES[2:]
        )
        return cls(ratings, users, items, user_kernel, item_kernel, events)

    @property
    def main(self) -> InteractionTable:
        if not (table := self.ratings or self.events):
            raise InputError("there is nothing to learn from. Give ratings, events or both.")
        return table

    @property
    def task(self) -> Task:
        return RATINGS if self.ratings else EVENTS

    @property
    def spark(self) -> SparkSession:
        return self.main.frame.sparkSession

    @property
    def resolved_names(self) -> ColumnNames:
        return self.main.names

    def columns(self) -> dict[str, tuple[str, str]]:
        """Each meaning's column and its type."""
        return (self.events.stored_as if self.events else {}) | self.main.stored_as

    def remembered_options(self) -> dict[str, dict[str, Any]]:
        return {
            table.role.value: table.options.remembered()
            for table in (self.events, self.ratings)
            if table and not table.options_role
        }

    @contextmanager
    def dataset(self, settings: DataSettings) -> Iterator[Dataset]:
        frames, schemas, names, rows = dict[str, DataFrame](), Schemas(), self.resolved_names, 0
        ids = list[IdSpelling]()
        if self.ratings:
            frames["ratings"], rated = rating_rows(self.ratings, settings.duplicates)
            found = survey(self.ratings, self.ratings.frame, {"user": "user", "item": "item"})
            schemas.ratings = replace(rated, excused=found.excused, placeholders=found.placeholders)
            rows, ids = found.rows, found.columns
        if self.events:
            frames["events"], schema = event_rows(self.events, settings.kinds)
            found = survey(self.events, self.events.frame, {"user": "user", "item": "item"})
            schema = replace(schema, excused=found.excused, placeholders=found.placeholders)
            schemas.events = replace(schema, guests=found.guests, passed_over=found.passed_over)
            rows, ids = rows + found.rows - found.guests, ids + found.columns
            if found.guests and self.events.names.basket:
                guests = _taken(self.events).where("user is null and item is not null and basket is not null")
                frames["guests"], rows = guests.withColumn("user", F.col("basket")), rows + found.guests
            if found.unnamed and self.events.names.time:
                frames["unnamed"] = _taken(self.events).where("user is null or item is null").select("time")
        if self.users:
            frames["users"], schemas.users = attribute_rows(self.users, names)
        if self.items:
            frames["items"], schemas.items = attribute_rows(self.items, names)
        others = filter(None, (self.users, self.items, self.user_kernel, self.item_kernel))
        require_one_spelling([*ids, *(each for table in others for each in table_ids(table, names))])
        backend, count = backend_of(self.spark), shard_count(rows, settings.shards)
        kernels = (
            kernel_root(backend.shard({"kernel": kernel_rows(table, names)}, count), table.name, settings.seed)
            if table
            else NO_KERNEL
            for table in (self.user_kernel, self.item_kernel)
        )
        with open_dataset(backend.shard(frames, count), schemas, settings, *kernels) as dataset:
            yield replace(dataset, columns=self.columns(), options=self.remembered_options())


def shard_count(ratings: int, given: int | None) -> int:
    """From the data and never the cluster, so that a run gives the same model anywhere."""
    if given and ratings > given * MOST_RATINGS_PER_SHARD:
        raise InputError(f"--shards {given} puts over {MOST_RATINGS_PER_SHARD:,} rows in a shard. Use more.")
    return given or 2 ** math.ceil(math.log2(max(2, ratings / _RATINGS_PER_SHARD)))


def beside(ratings: InteractionTable | None, given: ColumnNames) -> ColumnNames:
    """Beside ratings, events may use those columns' names or the usual ones."""
    own = {meaning: getattr(given, meaning) for meaning in ("event", "amount", "label", "basket")}
    return replace(ratings.names, **own, binding=False) if ratings else given


def rating_rows(table: InteractionTable, duplicates: str | None) -> tuple[DataFrame, RatingSchema]:
    if duplicates == "latest" and not table.names.time:
        raise InputError(f'duplicates is "latest", but {table.name} has no time column. Name it with --time-col.')
    schema = RatingSchema(*_reading(table), str(table.names.rating), RepeatPolicy(duplicates), table.options.unrated)
    if table.names.time:
        option = table.options.ignoring(schema.role, [table.names.time])
        schema = replace(schema, without_time=f"To do without the times: {option}")
    return table.frame.drop(*NOTES), schema


def event_rows(table: InteractionTable, weights: Mapping[str, float | None]) -> tuple[DataFrame, EventSchema]:
    """Without the guests, and the items that were passed over."""
    names = table.names
    # A view has a quantity of 0. But 0 plays, or a count of 0, say that nothing happened.
    zero_is_event = bool(names.event or (names.time and re.search("quantity|qty", squeeze(names.amount or ""))))
    schema = EventSchema(*_reading(table), names.event, names.amount, table.thousands, zero_is_event, weights)
    schema = replace(schema, has_baskets=bool(names.basket))
    return _taken(table).where(F.col("user").isNotNull()), schema


def later_event_rows(table: InteractionTable, manifest: Mapping[str, Any]) -> tuple[DataFrame, EventSchema]:
    """The rows of late or test events. A kind that the model has met is read as it was in training."""
    frame, schema = event_rows(table, manifest["settings"].get("kinds", {}))
    if table.names.event:
        trained = manifest["data"].get("events") or {}
        met = {*trained.get("kinds", ()), *trained.get("no_interest", ())}
        spellings = [row[0] for row in frame.select("kind").dropna().distinct().head(MOST_KINDS)]
        left_out = {kind_name(spelt) for spelt in spellings if known_weight(spelt) is not None}
        require_plain_kinds(left_out - met, schema, "Leave those rows out, or say which when you train the model")
    return frame, schema


def _taken(events: InteractionTable) -> DataFrame:
    frame = events.frame.where("passed_over is not true") if events.names.label else events.frame
    return frame.drop(*NOTES)


def _reading(table: InteractionTable) -> tuple[str, str, bool | None, list[str] | None, bool]:
    options, role = table.options, table.options_role or table.role
    return table.name, role, options.day_first, options.missing_ids, options.item_separator is None


def table_ids(table: Table, names: ColumnNames) -> list[IdSpelling]:
    if isinstance(table, InteractionTable):
        return id_spellings(table, table.frame, {"user": "user", "item": "item"})
    if table.role.is_kernel:
        return id_spellings(table, kernel_rows(table, names), dict.fromkeys(("first", "second"), table.role.sides[0]))
    sides = [side for side in table.role.sides if names.find(table, side)]
    frame = table.frame.select([id_values(table, names, side).alias(side) for side in sides])
    return id_spellings(table, frame, {side: side for side in sides})
