"""The training tables as Spark DataFrames, and the way from them to a dataset."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.task import EVENTS, RATINGS, RepeatPolicy, Task
from sparkcf.data.attributes import AttributeSchema
from sparkcf.data.columns import ColumnNames, select_attributes, select_events, select_kernel, select_ratings, squeeze
from sparkcf.data.dataset import Dataset, open_dataset
from sparkcf.data.events import EventSchema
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

    ratings: Table | None = None
    users: Table | None = None
    items: Table | None = None
    user_kernel: Table | None = None
    item_kernel: Table | None = None
    events: Table | None = None
    names: ColumnNames = field(default_factory=ColumnNames)

    def with_unrated_as_events(self) -> "Inputs":
        if not self.ratings:
            return self
        ratings, events = set_apart(self.ratings, self.events, self.names, self.event_names)
        return replace(self, ratings=ratings, events=events)

    @property
    def main(self) -> Table:
        if not (table := self.ratings or self.events):
            raise InputError("there is nothing to learn from. Give ratings, events or both.")
        return table

    @property
    def task(self) -> Task:
        return RATINGS if self.ratings else EVENTS

    @property
    def spark(self) -> SparkSession:
        return self.main.frame.sparkSession

    @cached_property
    def resolved_names(self) -> ColumnNames:
        """Of the main table."""
        return (select_ratings if self.ratings else select_events)(self.main, self.names)[1]

    @cached_property
    def event_names(self) -> ColumnNames:
        """To look for. Beside ratings, events may use those columns' names or the usual ones."""
        if not (self.ratings and self.events):
            return self.names
        for meaning in ("event", "amount"):
            if getattr(self.names, meaning):
                self.names.require(self.events, meaning)
        return replace(self.resolved_names, event=self.names.event, amount=self.names.amount, binding=False)

    def columns(self) -> dict[str, tuple[str, str]]:
        """Each meaning's column and its type."""
        tables = [(self.main, self.resolved_names)]
        tables += [(self.events, select_events(self.events, self.event_names)[1])] if self.events else []
        return {
            meaning: (name, table.frame.schema[name].dataType.simpleString())
            for table, names in reversed(tables)
            for meaning, name in names.named().items()
        }

    @contextmanager
    def dataset(self, settings: DataSettings) -> Iterator[Dataset]:
        frames, rows, ids, both = {}, 0, [], {"user": "user", "item": "item"}
        schemas: dict[str, Any] = {}
        if self.ratings:
            frames["ratings"], schemas["ratings"] = rating_rows(self.ratings, self.names, settings.duplicates)
            found = survey(self.ratings, frames["ratings"], both)
            rows, ids = found.rows, found.columns
        if self.events:
            frames["events"], schema = event_rows(self.events, self.event_names)
            found = survey(self.events, select_events(self.events, self.event_names)[0], both)
            schemas["events"] = replace(schema, guests=found.rows - found.named)
            rows, ids = rows + found.named, ids + found.columns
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


def rating_rows(table: Table, names: ColumnNames, duplicates: str | None) -> tuple[DataFrame, RatingSchema]:
    frame, resolved = select_ratings(table, names)
    if duplicates == "latest" and not resolved.time:
        raise InputError(f'duplicates is "latest", but {table.name} has no time column. Name it with --time-col.')
    if duplicates == "keep":
        frame = frame.drop("time")
    return frame, RatingSchema(
        table.name,
        table.role,
        table.options.day_first,
        str(resolved.rating),
        RepeatPolicy(duplicates),
        table.options.unrated,
    )


def event_rows(table: Table, names: ColumnNames) -> tuple[DataFrame, EventSchema]:
    """Without the guests."""
    frame, resolved = select_events(table, names)
    schema = EventSchema(
        table.name, table.options_role or table.role, table.options.day_first, resolved.event, resolved.amount
    )
    return frame.where(F.col("user").isNotNull()), schema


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
    only = table.role.removeprefix("for_").removesuffix("s")
    sides = [each for each in ([only] if only in ("user", "item") else ("user", "item")) if names.find(table, each)]
    frame = table.frame.select([names.ids(table, side).alias(side) for side in sides])
    return id_columns(table, frame, {side: side for side in sides})


def _root(table: Table | None, names: ColumnNames, count: int, seed: int) -> KernelRoot:
    if table is None:
        return NO_KERNEL
    frame = select_kernel(table, table.role.removesuffix("_kernel") in names.decimal)
    return kernel_root(SparkRunner(frame.sparkSession).shard({"kernel": frame}, count), table.name, seed)
