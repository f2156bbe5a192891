"""The training tables as Spark DataFrames, and the way from them to a dataset."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from pyspark.sql import DataFrame, SparkSession

from sparkcf.core.setting_groups import DataSettings
from sparkcf.core.task import RepeatPolicy
from sparkcf.data.attributes import AttributeSchema
from sparkcf.data.columns import ColumnNames, select_attributes, select_kernel, select_ratings, squeeze
from sparkcf.data.dataset import Dataset, open_dataset
from sparkcf.data.kernels import NO_KERNEL, KernelRoot, kernel_root
from sparkcf.data.limits import MOST_RATINGS_PER_SHARD
from sparkcf.data.options import Table
from sparkcf.data.profile import Schemas
from sparkcf.data.ratings import RatingSchema
from sparkcf.engine.spark_runner import SparkRunner
from sparkcf.errors import InputError

_RATINGS_PER_SHARD = 2_000_000


@dataclass(frozen=True)
class Inputs:
    ratings: Table
    users: Table | None = None
    items: Table | None = None
    user_kernel: Table | None = None
    item_kernel: Table | None = None
    names: ColumnNames = field(default_factory=ColumnNames)

    @property
    def spark(self) -> SparkSession:
        return self.ratings.frame.sparkSession

    @cached_property
    def resolved_names(self) -> ColumnNames:
        return select_ratings(self.ratings, self.names)[1]

    @contextmanager
    def dataset(self, settings: DataSettings) -> Iterator[Dataset]:
        frames = {}
        frames["ratings"], rating_schema = rating_rows(self.ratings, self.names, settings.duplicates)
        attribute_schemas = {}
        for table in filter(None, (self.users, self.items)):
            frames[table.role], attribute_schemas[table.role] = attribute_rows(table, self.resolved_names)
        count = shard_count(frames["ratings"].count(), settings.shards)
        kernels = [
            _root(table, self.resolved_names, count, settings.seed) for table in (self.user_kernel, self.item_kernel)
        ]
        tables = SparkRunner(self.spark).shard(frames, count)
        with open_dataset(tables, Schemas(rating_schema, **attribute_schemas), settings, *kernels) as dataset:
            yield dataset


def shard_count(ratings: int, given: int | None) -> int:
    """From the data and never the cluster, so that a run gives the same model anywhere."""
    if given and ratings > given * MOST_RATINGS_PER_SHARD:
        raise InputError(f"--shards {given} puts over {MOST_RATINGS_PER_SHARD:,} ratings in a shard. Use more.")
    return given or 2 ** math.ceil(math.log2(max(2, ratings / _RATINGS_PER_SHARD)))


def rating_rows(table: Table, names: ColumnNames, duplicates: str | None) -> tuple[DataFrame, RatingSchema]:
    frame, resolved = select_ratings(table, names)
    if duplicates == "latest" and not resolved.time:
        raise InputError(f'duplicates is "latest", but {table.name} has no time column. Name it with --time-col.')
    if duplicates == "keep":
        frame = frame.drop("time")
    return frame, RatingSchema(
        table.name, table.role, table.options.day_first, str(resolved.rating), RepeatPolicy(duplicates)
    )


def attribute_rows(table: Table, names: ColumnNames) -> tuple[DataFrame, AttributeSchema]:
    meaning = table.role.removesuffix("s")
    id_name = names.require(table, meaning)
    schema = AttributeSchema(table.name, table.role, id_name, day_first=table.options.day_first)
    shown = {squeeze(name): name for name in table.frame.columns}
    overrides = {squeeze(name): kind for name, kind in table.options.attributes.items()}
    return select_attributes(table, id_name, meaning in names.decimal), replace(
        schema, shown=shown, overrides=overrides
    )


def _root(table: Table | None, names: ColumnNames, count: int, seed: int) -> KernelRoot:
    if table is None:
        return NO_KERNEL
    frame = select_kernel(table, table.role.removesuffix("_kernel") in names.decimal)
    return kernel_root(SparkRunner(frame.sparkSession).shard({"kernel": frame}, count), table.name, seed)
