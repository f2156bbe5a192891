"""What every scoring job on Spark shares: the model, the late rows, and the way that both reach the executors."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.backend import Batches, MakeTable, Shards, Shared
from sparkcf.backends.session import backend_of
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.arrays import Strings
from sparkcf.core.users import Items, Users
from sparkcf.dataset.columns.spelling import DOTTED, IdSpelling, require_one_spelling
from sparkcf.dataset.inputs import table_ids
from sparkcf.dataset.profile import Schemas
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.decimal_text import is_decimal
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.io.roles import SIDES, TableRole
from sparkcf.io.table import Table
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.ranking.request import Request
from sparkcf.scoring.core.block import FOR_USERS, STORED, Block
from sparkcf.scoring.core.model import ScoringModel
from sparkcf.scoring.core.request import make_request
from sparkcf.scoring.core.shop_features import CurrentFeatures
from sparkcf.scoring.id_formats import KnownIds
from sparkcf.scoring.late_rows import LateRows
from sparkcf.scoring.summary import ScoreCounter
from sparkcf.store.manifest import Manifest
from sparkcf.store.version import ModelVersion

QUERIES_PER_BLOCK = 50_000  # of users or baskets that need no shuffle, and so are read as they come
_MOST_SHARDS_FOR_CORES = 64  # a large cluster alone is no reason for more
_FEW_USERS = 100_000  # whose ids can go to every task
_SAMPLED_ITEM_IDS = 1000  # enough to show whether the model's ids end in .0


@dataclass(frozen=True)
class ExecutorJob:
    """The executors' half of a job. It travels in the tasks' closures, so a call shares nothing beside the model."""

    trained: Shared[Pipeline]
    new_items: Items | None
    schemas: Schemas
    counter: ScoreCounter | None
    features: Shared[CurrentFeatures] | None = None

    @cached_property
    def model(self) -> ScoringModel:
        model = ScoringModel.with_items(self.trained.value, self.new_items, self.schemas)
        return replace(model, features=self.features.value) if self.features else model

    @property
    def pipeline(self) -> Pipeline:
        return self.model.pipeline

    def users(self, block: Block, wanted: Strings | None = None) -> Users:
        return self.model.users(block, wanted)


def column_names(manifest: Manifest, given: ColumnNames) -> ColumnNames:
    """Returns the names to look for at scoring time: the given ones, or else training's, or else the usual ones."""
    trained = {meaning: column["name"] for meaning, column in manifest["columns"].items()}
    decimal = tuple(side for side in SIDES if is_decimal(manifest["columns"][side]["type"]))
    own_ids = tuple(manifest["data"].get("id_columns", {}).items())
    return ColumnNames(**trained | given.named(), binding=False, decimal=decimal, own_ids=own_ids)


def _if_few(users: DataFrame) -> DataFrame | None:
    """Returns a copy of a few ids, as text. The table itself might give other rows each time that it is read."""
    rows = users.select(F.col("user").cast("string")).limit(_FEW_USERS + 1).collect()
    if not 0 < len(rows) <= _FEW_USERS:
        return None
    return users.sparkSession.createDataFrame(pd.DataFrame(rows, columns=["user"]))


class Job:
    """The driver's half of one call that scores."""

    def __init__(
        self,
        version: ModelVersion,
        reader: TableReader,
        counter: ScoreCounter | None = None,
        executors_rank: bool = True,
        /,
        **late: TableLike | None,
    ) -> None:
        """Reads and checks the `late` tables, which arrived after training and are given by role.

        Executors that rank nothing are spared the links, which are most of a model's size.
        """
        self.version = version
        self.manifest = version.manifest
        self.stored = version.users
        self.backend = backend_of(version.users.sparkSession)
        self.given_names = reader.names
        self.names = column_names(self.manifest, reader.names)
        self.reader = replace(reader, names=self.names)

        self.late_rows = LateRows(**{role: self.reader.optional(source, role) for role, source in late.items()})
        prepared = self.late_rows.prepare(version.scorer, self.names, self.manifest)
        self.late = prepared.frames
        self.known_ids = KnownIds(version, self.reader)
        self.require_like_ids(*prepared.tables)

        self.pipeline = ScoringModel.with_items(version.pipeline, prepared.new_items, prepared.schemas).pipeline
        self.scorer = self.pipeline.scorer
        without_links = replace(version.pipeline, signals=None, baskets=None, pages=None)
        trained = version.shared if executors_rank else self.backend.share(without_links)
        self.on_executors = ExecutorJob(trained, prepared.new_items, prepared.schemas, counter)

    @cached_property
    def stored_items(self) -> pd.DataFrame | None:
        """Returns the items' table as training had it. It is read once, however many rules need it."""
        return self.version.item_rows()

    def request(
        self, top_k: int, rank_by: str | None, overrides: Mapping[str, Any], include_seen: bool = False
    ) -> Request:
        """Returns the request for these options, with a warning if executors cannot compile the loops that it would."""
        request = make_request(self.manifest, self.scorer, top_k, rank_by, overrides, include_seen)
        if math.isfinite(request.compiled_from):
            self.backend.warn_of_plain_loops()
        return request

    def shard(self, frames: Mapping[str, DataFrame]) -> Shards[ShardTables]:
        """Returns blocks of the stored users, their late rows and these frames. Their number changes no score."""
        count = max(self.manifest["data"]["shards"], min(self.backend.parallelism, _MOST_SHARDS_FOR_CORES))
        tables = {STORED: self.stored, **self.late, **frames}
        few = _if_few(frames[FOR_USERS]) if FOR_USERS in frames else None
        if few is not None:  # only their stored rows are then shuffled
            tables[FOR_USERS] = few
            tables[STORED] = self.stored.join(few.hint("broadcast"), "user", "left_semi")
        return self.backend.shard(tables, count)

    def table(self, make: MakeTable, function: Batches, schema: str) -> DataFrame:
        """Returns `make(function, schema)`, for a function that reports to the counter."""
        counter = self.on_executors.counter
        return counter.reports.table(make, function, schema) if counter else make(function, schema)

    def expect_lists(self, count: Callable[[], int]) -> None:
        """Tells the counter, if there is one, how many lists were asked for."""
        counter = self.on_executors.counter
        if counter:
            counter.lists_asked = count()

    def require_like_ids(self, *tables: Table | None) -> None:
        """Refuses a table that spells an id in another way than the model, or an earlier table, does."""
        given = [table for table in tables if table]
        self._require_whole_numbers_alike(given)
        for table in given:
            # A test table is cut from the training log, in which two ids may well differ by case or by zeros.
            if table.role is not TableRole.TEST:
                self.known_ids.admit(table)

    def _require_whole_numbers_alike(self, tables: list[Table]) -> None:
        """Refuses tables that have 7.0 where the model or another of them has 7, or the other way round."""
        given = [column for table in tables for column in table_ids(table, self.names)]
        if not given:
            return
        users_are_dotted = bool(re.match(DOTTED, self.manifest["data"]["example_user"]))
        own = [IdSpelling("user", self.stored.select("user"), users_are_dotted)]
        items = pd.Series(self.version.scorer.item_ids)
        items_are_text = self.manifest["columns"]["item"]["type"] == "string"
        items_are_dotted = items_are_text and items[:_SAMPLED_ITEM_IDS].str.match(DOTTED).any()
        if items_are_dotted or any(column.has_additions for column in given):
            frame = self.stored.sparkSession.createDataFrame(items.to_frame("id"))
            own.append(IdSpelling("item", frame, items_are_dotted))
        require_one_spelling([*own, *given])
