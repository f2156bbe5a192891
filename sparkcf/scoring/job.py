"""What every scoring job shares: the model, the rows that arrived since, and the way both reach the executors."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.backends.backend import Batches, MakeTable, Shards, Shared
from sparkcf.backends.session import backend_of
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.arrays import Strings
from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import ListSettings
from sparkcf.core.settings import build, declared
from sparkcf.core.users import Items, Users
from sparkcf.dataset.columns.spelling import DOTTED, IdSpelling, require_one_spelling
from sparkcf.dataset.dataset import row_count
from sparkcf.dataset.inputs import table_ids
from sparkcf.dataset.profile import Schemas
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.decimal_ids import is_decimal
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.io.roles import SIDES, TableRole
from sparkcf.io.table import Table
from sparkcf.models.registry import entry
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.request import Request
from sparkcf.scoring.id_formats import KnownIds
from sparkcf.scoring.late_rows import LateRows, current_users
from sparkcf.scoring.summary import ScoreCounter
from sparkcf.store.manifest import Manifest
from sparkcf.store.version import ModelVersion

_USERS_WORTH_COMPILING = 2000  # in one batch


@dataclass(frozen=True)
class ExecutorJob:
    """The executors' half. It travels in the tasks' closures, so a call shares nothing beside the model."""

    trained: Shared[Pipeline]
    new_items: Items | None
    schemas: Schemas
    counter: ScoreCounter | None

    @cached_property
    def pipeline(self) -> Pipeline:
        return self.trained.value.with_items(self.new_items) if self.new_items else self.trained.value

    def users(self, tables: dict[str, pa.Table], wanted: Strings | None = None) -> Users:
        return current_users(tables, self.pipeline.scorer, self.schemas, wanted)


def column_names(manifest: Manifest, given: ColumnNames) -> ColumnNames:
    """Tables at scoring time may use the given names, or else the training ratings', or else the usual ones."""
    trained = {meaning: column["name"] for meaning, column in manifest["columns"].items()}
    decimal = tuple(side for side in SIDES if is_decimal(manifest["columns"][side]["type"]))
    own_ids = tuple(manifest["data"].get("id_columns", {}).items())
    return ColumnNames(**trained | given.named(), binding=False, decimal=decimal, own_ids=own_ids)


class Job:
    def __init__(
        self, model: ModelVersion, reader: TableReader, counter: ScoreCounter | None = None, **late: TableLike | None
    ) -> None:
        """`late` are the tables that arrived after training, by role."""
        self.manifest, self.stored, self.backend = model.manifest, model.users, backend_of(model.users.sparkSession)
        self.model, self.names = model, column_names(self.manifest, reader.names)
        self.reader = replace(reader, names=self.names)
        self.late_rows = late_rows = LateRows(**{role: self.reader.optional(each, role) for role, each in late.items()})
        new_items, self.late, schemas, tables = late_rows.prepare(model.scorer, self.names, self.manifest)
        self.known_ids = KnownIds(model, self.reader)
        self.require_like_ids(*tables)
        self.pipeline = model.pipeline.with_items(new_items) if new_items else model.pipeline
        self.scorer = self.pipeline.scorer
        self.on_executors = ExecutorJob(model.shared, new_items, schemas, counter)

    def require_like_ids(self, *tables: Table | None) -> None:
        """Refuse a table that spells an id in another way than the model, or an earlier table, does."""
        given = [table for table in tables if table]
        self._require_whole_numbers_alike(given)
        for table in given:
            # A test table is cut from the training log, in which two ids may well differ by case or by zeros.
            if table.role is not TableRole.TEST:
                self.known_ids.admit(table)

    def _require_whole_numbers_alike(self, tables: list[Table]) -> None:
        given = [column for table in tables for column in table_ids(table, self.names)]
        if not given:
            return
        items, example = pd.Series(self.model.scorer.item_ids), self.manifest["data"]["example_user"]
        own = [IdSpelling("user", self.stored.select(self.stored.columns[0]), bool(re.match(DOTTED, example)))]
        dotted = self.manifest["columns"]["item"]["type"] == "string" and items[:1000].str.match(DOTTED).any()
        if dotted or any(each.has_additions for each in given):
            own.append(IdSpelling("item", self.stored.sparkSession.createDataFrame(items.to_frame("id")), dotted))
        require_one_spelling([*own, *given])

    def shard(self, frames: Mapping[str, DataFrame]) -> Shards[ShardTables]:
        """These frames, with the stored users and the late rows. The shard count changes no score."""
        count = max(self.manifest["data"]["shards"], min(self.backend.parallelism, 64))
        return self.backend.shard({"stored": self.stored, **self.late, **frames}, count)

    def table(self, make: MakeTable, function: Batches, schema: str) -> DataFrame:
        """`make(function, schema)`, for a function that reports to the counter."""
        counter = self.on_executors.counter
        return counter.reports.table(make, function, schema) if counter else make(function, schema)

    def expect_lists(self, count: Callable[[], int]) -> None:
        """Tell the counter, if there is one, how many lists were asked for."""
        if counter := self.on_executors.counter:
            counter.lists_asked = count()

    def request(
        self, top_k: int, rank_by: str | None, overrides: Mapping[str, Any], include_seen: bool = False
    ) -> Request:
        stored = {name: value for name, value in self.manifest["settings"].items() if name in declared(ListSettings)}
        settings = build(ListSettings, {**stored, **overrides})
        order = RankBy(rank_by or entry(self.manifest["model"]).rank_by)
        good_from = self.scorer.task.good_from(self.scorer.scale, settings.good_rating)
        include_seen = include_seen or settings.repeats
        compiled_from = math.inf
        if settings.compiles(row_count(self.manifest["data"], self.manifest["task"])):
            compiled_from = 0 if settings.compiled else _USERS_WORTH_COMPILING
            self.backend.warn_of_plain_loops()
        return Request(top_k, order, good_from, settings.long_tail, include_seen, settings.exact_lists, compiled_from)
