"""The training tables as Spark DataFrames, and the way from them to a dataset."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcf.backends.backend import Backend
from sparkcf.backends.session import backend_of
from sparkcf.core.kinds import kind_name
from sparkcf.core.limits import MOST_KINDS, MOST_RATINGS_PER_SHARD
from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.task import EVENTS, RATINGS, RepeatPolicy, Task
from sparkcf.dataset.cleaning.events import EventSchema, is_unclear_new_kind, require_plain_kinds
from sparkcf.dataset.cleaning.ratings import RatingSchema
from sparkcf.dataset.columns.attributes import attribute_rows, kernel_rows
from sparkcf.dataset.columns.ids import id_values
from sparkcf.dataset.columns.interactions import NOTES, InteractionTable, as_events, as_ratings
from sparkcf.dataset.columns.spelling import IdSpelling, id_spellings, require_one_spelling, survey
from sparkcf.dataset.columns.unrated import set_apart
from sparkcf.dataset.dataset import Dataset, open_dataset
from sparkcf.dataset.profile import Schemas
from sparkcf.dataset.shop_features.cuts import with_features
from sparkcf.dataset.shop_features.rows import FeatureSchema
from sparkcf.dataset.shop_features.tables import FeatureTable, read_features
from sparkcf.errors import InputError
from sparkcf.features.kernels import NO_KERNEL, KernelRoot, kernel_root
from sparkcf.io.cells import TableSchema
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.names import squeeze
from sparkcf.io.option_types import RememberedOptions
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.io.roles import ColumnRole
from sparkcf.io.table import Table

TRAINING_ROLES = ("ratings", "events", "users", "items", "user_kernel", "item_kernel", "features")
_RATINGS_PER_SHARD = 2_000_000  # so that a shard is small beside a worker's memory
_ID_COLUMNS = {"user": "user", "item": "item"}  # of ratings and events, each with its side
_EVENTS_OWN_COLUMNS: tuple[ColumnRole, ...] = ("event", "amount", "label", "basket", "value")

Schema = TypeVar("Schema", bound=TableSchema)


@dataclass(frozen=True)
class Inputs:
    """Models learn from the ratings if there are any, and otherwise from the events."""

    ratings: InteractionTable | None = None
    users: Table | None = None
    items: Table | None = None
    user_kernel: Table | None = None
    item_kernel: Table | None = None
    events: InteractionTable | None = None
    features: list[FeatureTable] = field(default_factory=list)

    @classmethod
    def read(cls, reader: TableReader, sources: Mapping[str, TableLike | None]) -> "Inputs":
        """Opens the sources, which are given by role, and finds their columns."""
        table = reader.optional(sources.get("ratings"), "ratings")
        ratings = as_ratings(table, reader.names) if table else None
        events = _read_events(reader, sources.get("events"), ratings)
        if ratings:
            ratings, events = set_apart(ratings, events)
        interactions = cls(ratings=ratings, events=events)
        reader = replace(reader, names=interactions.resolved_names)
        return replace(
            interactions,
            users=reader.optional(sources.get("users"), "users"),
            items=reader.optional(sources.get("items"), "items"),
            user_kernel=reader.optional(sources.get("user_kernel"), "user_kernel"),
            item_kernel=reader.optional(sources.get("item_kernel"), "item_kernel"),
            features=read_features(reader, sources.get("features")),
        )

    @property
    def main(self) -> InteractionTable:
        table = self.ratings or self.events
        if not table:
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
        """Returns the name and the type of the column that holds each role."""
        return (self.events.stored_as if self.events else {}) | self.main.stored_as

    def remembered_options(self) -> dict[str, RememberedOptions]:
        return {
            table.role.value: table.options.remembered()
            for table in (self.events, self.ratings)
            if table and not table.options_role
        }

    @contextmanager
    def dataset(self, settings: DataSettings) -> Iterator[Dataset]:
        """Yields the dataset of these tables, which Spark surveys and then sorts into shards."""
        tables = self._surveyed(settings)
        require_one_spelling([*tables.id_columns, *self._other_id_columns()])
        backend = backend_of(self.spark)
        count = shard_count(tables.rows, settings.shards)
        user_kernel = self._kernel_root(self.user_kernel, backend, count, settings.seed)
        item_kernel = self._kernel_root(self.item_kernel, backend, count, settings.seed)
        shards = backend.shard(tables.frames, count)
        with (
            open_dataset(shards, tables.schemas, settings, user_kernel, item_kernel) as of_log,
            with_features(of_log, shards, tables.feature_schemas) as dataset,
        ):
            yield replace(dataset, columns=self.columns(), options=self.remembered_options())

    def _surveyed(self, settings: DataSettings) -> "_SurveyedTables":
        tables = _SurveyedTables()
        if self.ratings:
            tables.add_ratings(self.ratings, settings.duplicates)
        if self.events:
            tables.add_events(self.events, settings.kinds)
        if self.users:
            tables.frames["users"], tables.schemas.users = attribute_rows(self.users, self.resolved_names)
        if self.items:
            tables.frames["items"], tables.schemas.items = attribute_rows(self.items, self.resolved_names)
        for table in self.features:
            tables.add_features(table)
        return tables

    def _other_id_columns(self) -> list[IdSpelling]:
        columns = []
        for table in (
            self.users,
            self.items,
            self.user_kernel,
            self.item_kernel,
            *(each.source for each in self.features),
        ):
            if table:
                columns += table_ids(table, self.resolved_names)
        return columns

    def _kernel_root(self, table: Table | None, backend: Backend[DataFrame], shards: int, seed: int) -> KernelRoot:
        if table is None:
            return NO_KERNEL
        rows = kernel_rows(table, self.resolved_names)
        return kernel_root(backend.shard({"kernel": rows}, shards), table.name, seed)


@dataclass
class _SurveyedTables:
    """The frames that go to the shards, how to read each, and what one pass over the ratings and events found."""

    frames: dict[str, DataFrame] = field(default_factory=dict)  # by the names that `clean_shard` reads
    schemas: Schemas = field(default_factory=Schemas)
    feature_schemas: list[FeatureSchema] = field(default_factory=list)
    rows: int = 0
    id_columns: list[IdSpelling] = field(default_factory=list)

    def add_features(self, table: FeatureTable) -> None:
        frame, schema = table.rows()
        self.frames[schema.key] = frame
        self.feature_schemas.append(schema)

    def add_ratings(self, ratings: InteractionTable, duplicates: str | None) -> None:
        self.frames["ratings"], schema = rating_rows(ratings, duplicates)
        found = survey(ratings, ratings.frame, _ID_COLUMNS)
        self.schemas.ratings = replace(schema, excused=found.excused, placeholders=found.placeholders)
        self.rows += found.rows
        self.id_columns += found.columns

    def add_events(self, events: InteractionTable, weights: Mapping[str, float | None]) -> None:
        self.frames["events"], schema = event_rows(events, weights)
        found = survey(events, events.frame, _ID_COLUMNS)
        self.schemas.events = replace(
            schema,
            excused=found.excused,
            placeholders=found.placeholders,
            guests=found.guests,
            passed_over=found.passed_over,
        )
        self.rows += found.rows - found.guests
        self.id_columns += found.columns
        if found.guests and events.names.basket:  # each guest's basket stands for a user
            guests = _taken(events).where("user is null and item is not null and basket is not null")
            self.frames["guests"] = guests.withColumn("user", F.col("basket"))
            self.rows += found.guests
        if found.unnamed and events.names.time:
            self.frames["unnamed"] = _taken(events).where("user is null or item is null").select("time")


def _read_events(
    reader: TableReader, source: TableLike | None, ratings: InteractionTable | None
) -> InteractionTable | None:
    given = reader.names
    if source is None:
        if given.value:
            raise InputError("--value-col names a column of the events, but --events is not given. Leave it out.")
        return None
    names = beside(ratings, given)
    table = replace(reader, names=names).read(source, "events")
    events = as_events(table, names)
    for meaning in _EVENTS_OWN_COLUMNS:
        if getattr(given, meaning) and not getattr(events.names, meaning):
            given.require(table, meaning)
    return events


def shard_count(ratings: int, given: int | None) -> int:
    """Returns the number of shards. It follows the data and never the cluster, so any cluster gives one model."""
    if given and ratings > given * MOST_RATINGS_PER_SHARD:
        raise InputError(f"--shards {given} puts over {MOST_RATINGS_PER_SHARD:,} rows in a shard. Use more.")
    return given or 2 ** math.ceil(math.log2(max(2, ratings / _RATINGS_PER_SHARD)))


def beside(ratings: InteractionTable | None, given: ColumnNames) -> ColumnNames:
    """Returns the names to look for in the events. Beside ratings, they may be the ratings' or the usual ones."""
    if ratings is None:
        return given
    own = {meaning: getattr(given, meaning) for meaning in _EVENTS_OWN_COLUMNS}
    return replace(ratings.names, **own, binding=False)


def rating_rows(table: InteractionTable, duplicates: str | None) -> tuple[DataFrame, RatingSchema]:
    if duplicates == "latest" and not table.names.time:
        raise InputError(f'duplicates is "latest", but {table.name} has no time column. Name it with --time-col.')
    schema = replace(
        _schema_of(table, RatingSchema),
        rating_column=str(table.names.rating),
        repeats=RepeatPolicy(duplicates),
        unrated=table.options.unrated,
    )
    if table.names.time:
        option = table.options.ignoring(schema.role, [table.names.time])
        schema = replace(schema, without_time=f"To do without the times: {option}")
    return table.frame.drop(*NOTES), schema


def event_rows(table: InteractionTable, weights: Mapping[str, float | None]) -> tuple[DataFrame, EventSchema]:
    """Returns the events and their schema, without the guests and the items that were passed over."""
    names = table.names
    # A view has a quantity of 0. But 0 plays, or a count of 0, say that nothing happened.
    zero_is_event = bool(names.event or (names.time and re.search("quantity|qty", squeeze(names.amount or ""))))
    schema = replace(
        _schema_of(table, EventSchema),
        kind_column=names.event,
        amount_column=names.amount,
        thousands=table.thousands,
        zero_is_event=zero_is_event,
        weights=weights,
        has_baskets=bool(names.basket),
        value_column=names.value,
        value_thousands=table.value_thousands,
    )
    return _taken(table).where(F.col("user").isNotNull()), schema


def later_event_rows(table: InteractionTable, manifest: Mapping[str, Any]) -> tuple[DataFrame, EventSchema]:
    """Returns late or test events and their schema. A kind that the model has met is read as in training."""
    frame, schema = event_rows(table, manifest["settings"].get("kinds", {}))
    if table.names.event:
        spellings = [row[0] for row in frame.select("kind").dropna().distinct().head(MOST_KINDS)]
        unclear = {kind_name(spelt) for spelt in spellings if is_unclear_new_kind(spelt, manifest)}
        require_plain_kinds(unclear, schema, "Leave those rows out, or say which when you train the model")
    return frame, schema


def _taken(events: InteractionTable) -> DataFrame:
    frame = events.frame.where("passed_over is not true") if events.names.label else events.frame
    return frame.drop(*NOTES)


def _schema_of(table: InteractionTable, schema: type[Schema]) -> Schema:
    """Returns a schema with the fields that ratings and events have in common."""
    return schema(
        table=table.name,
        role=table.options_role or table.role,
        day_first=table.options.day_first,
        missing_ids=table.options.missing_ids,
        may_list_items=table.options.item_separator is None,
    )


def table_ids(table: Table, names: ColumnNames) -> list[IdSpelling]:
    """Returns how each of the table's id columns is spelt."""
    if isinstance(table, InteractionTable):
        return id_spellings(table, table.frame, _ID_COLUMNS)
    if table.role.is_kernel:
        return id_spellings(table, kernel_rows(table, names), dict.fromkeys(("first", "second"), table.role.sides[0]))
    sides = [side for side in table.role.sides if names.find(table, side)]
    frame = table.frame.select([id_values(table, names, side).alias(side) for side in sides])
    return id_spellings(table, frame, {side: side for side in sides})
