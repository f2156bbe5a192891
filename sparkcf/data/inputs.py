"""The training tables as Spark DataFrames, and the way from them to a dataset."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.task import EVENTS, RATINGS, RepeatPolicy, Task
from sparkcf.data.attributes import AttributeSchema
from sparkcf.data.columns import ColumnNames, select_attributes, select_kernel, squeeze
from sparkcf.data.dataset import Dataset, open_dataset
from sparkcf.data.events import EventSchema
from sparkcf.data.interaction_tables import NOTES, InteractionTable, as_events, as_ratings
from sparkcf.data.kernels import NO_KERNEL, KernelRoot, kernel_root
from sparkcf.data.limits import MOST_RATINGS_PER_SHARD
from sparkcf.data.odd_ids import IdColumn, id_columns, require_one_spelling, survey
from sparkcf.data.options import Table
from sparkcf.data.profile import Schemas
from sparkcf.data.ratings import RatingSchema
from sparkcf.data.unrated import set_apart
from sparkcf.engine.spark_runner import SparkRunner
from sparkcf.errors import InputError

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
    def of(cls, tables: Mapping[str, Table | None], names: ColumnNames) -> "Inputs":
        """From the tables as they were read, by role."""
        others = {role: table for role, table in tables.items() if role not in ("ratings", "events")}
        ratings = as_ratings(table, names) if (table := tables.get("ratings")) else None
        events = None
        if table := tables.get("events"):
            events = as_events(table, beside(ratings, names))
            for meaning in ("event", "amount", "label"):
                if getattr(names, meaning) and not getattr(events.names, meaning):
                    names.require(table, meaning)
        if ratings:
            ratings, events = set_apart(ratings, events)
        return cls(ratings=ratings, events=events, **others)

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
            table.role: table.options.remembered()
            for table in (self.events, self.ratings)
            if table and not table.options_role
        }

    @contextmanager
    def dataset(self, settings: DataSettings) -> Iterator[Dataset]:
        frames, rows, ids, both = {}, 0, [], {"user": "user", "item": "item"}
        schemas: dict[str, Any] = {}
        if self.ratings:
            frames["ratings"], rated = rating_rows(self.ratings, settings.duplicates)
            found = survey(self.ratings, self.ratings.frame, both)
            schemas["ratings"] = replace(rated, excused=found.excused, placeholders=found.placeholders)
            rows, ids = found.rows, found.columns
        if self.events:
            frames["events"], schema = event_rows(self.events, settings.kinds)
            found = survey(self.events, self.events.frame, both)
            schema = replace(schema, excused=found.excused, placeholders=found.placeholders)
            schemas["events"] = replace(schema, guests=found.guests, passed_over=found.passed_over)
            rows, ids = rows + found.rows - found.guests, ids + found.columns
            if found.unnamed and self.events.names.time:
                frames["unnamed"] = _taken(self.events).where("user is null or item is null").select("time")
        for table in filter(None, (self.users, self.items)):
            frames[table.role], schemas[table.role] = attribute_rows(table, self.resolved_names)
            ids += table_ids(table, self.resolved_names)
        for table in filter(None, (self.user_kernel, self.item_kernel)):
            side = table.role.removesuffix("_kernel")
            ids += id_columns(
                table, select_kernel(table, side in self.resolved_names.decimal), {"first": side, "second": side}
            )
        require_one_spelling(ids)
        count = shard_count(rows, settings.shards)
        kernels = [
            _root(table, self.resolved_names, count, settings.seed) for table in (self.user_kernel, self.item_kernel)
        ]
        tables = SparkRunner(self.spark).shard(frames, count)
        with open_dataset(tables, Schemas(**schemas), settings, *kernels) as dataset:
            yield dataset


def shard_count(ratings: int, given: int | None) -> int:
    """From the data and never the cluster, so that a run gives the same model anywhere."""
    if given and ratings > given * MOST_RATINGS_PER_SHARD:
        raise InputError(f"--shards {given} puts over {MOST_RATINGS_PER_SHARD:,} rows in a shard. Use more.")
    return given or 2 ** math.ceil(math.log2(max(2, ratings / _RATINGS_PER_SHARD)))


def beside(ratings: InteractionTable | None, given: ColumnNames) -> ColumnNames:
    """Beside ratings, events may use those columns' names or the usual ones."""
    own = {meaning: getattr(given, meaning) for meaning in ("event", "amount", "label")}
    return replace(ratings.names, **own, binding=False) if ratings else given


def rating_rows(table: InteractionTable, duplicates: str | None) -> tuple[DataFrame, RatingSchema]:
    if duplicates == "latest" and not table.names.time:
        raise InputError(f'duplicates is "latest", but {table.name} has no time column. Name it with --time-col.')
    schema = RatingSchema(*_reading(table), str(table.names.rating), RepeatPolicy(duplicates), table.options.unrated)
    return table.frame.drop(*NOTES, *["time"] * (duplicates == "keep")), schema


def event_rows(table: InteractionTable, weights: Mapping[str, float]) -> tuple[DataFrame, EventSchema]:
    """Without the guests, and the items that were passed over."""
    names = table.names
    # A view has a quantity of 0. But 0 plays, or a count of 0, say that nothing happened.
    zero_is_event = bool(names.event or (names.time and re.search("quantity|qty", squeeze(names.amount or ""))))
    schema = EventSchema(*_reading(table), names.event, names.amount, table.thousands, zero_is_event, weights)
    return _taken(table).where(F.col("user").isNotNull()), schema


def _taken(events: InteractionTable) -> DataFrame:
    frame = events.frame.where("passed_over is not true") if events.names.label else events.frame
    return frame.drop(*NOTES)


def _reading(table: InteractionTable) -> tuple[str, str, bool | None, list[str] | None, bool]:
    options, role = table.options, table.options_role or table.role
    return table.name, role, options.day_first, options.missing_ids, options.item_separator is None


def attribute_rows(table: Table, names: ColumnNames) -> tuple[DataFrame, AttributeSchema]:
    meaning = table.role.removesuffix("s")
    id_name = names.require(table, meaning)
    schema = AttributeSchema(
        table.name,
        table.role,
        id_name,
        shown={squeeze(name): name for name in table.frame.columns},
        overrides={squeeze(name): kind for name, kind in table.options.attributes.items()},
        day_first=table.options.day_first,
        arrays=frozenset(squeeze(name) for name, kind in table.frame.dtypes if kind.startswith("array")),
        id_was_named=bool(table.options.id) or id_name == dict(names.own_ids).get(table.role),
    )
    return select_attributes(table, id_name, meaning in names.decimal), schema


def table_ids(table: Table, names: ColumnNames) -> list[IdColumn]:
    """Of a table that holds users, items or both."""
    if isinstance(table, InteractionTable):
        return id_columns(table, table.frame, {"user": "user", "item": "item"})
    only = table.role.removeprefix("for_").removesuffix("s")
    sides = [each for each in ([only] if only in ("user", "item") else ("user", "item")) if names.find(table, each)]
    frame = table.frame.select([names.ids(table, side).alias(side) for side in sides])
    return id_columns(table, frame, {side: side for side in sides})


def _root(table: Table | None, names: ColumnNames, count: int, seed: int) -> KernelRoot:
    if table is None:
        return NO_KERNEL
    frame = select_kernel(table, table.role.removesuffix("_kernel") in names.decimal)
    return kernel_root(SparkRunner(frame.sparkSession).shard({"kernel": frame}, count), table.name, seed)
