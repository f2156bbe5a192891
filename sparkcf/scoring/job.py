"""What every scoring job shares: the model, the rows that arrived since, and the way both reach the executors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.arrays import Strings
from sparkcf.data import decimals
from sparkcf.data.columns import ColumnNames
from sparkcf.data.survey import Rules
from sparkcf.data.users import Items, Users
from sparkcf.engine.routing import route
from sparkcf.engine.sharing import Shared
from sparkcf.engine.spark_shards import SparkShards
from sparkcf.models.registry import entry
from sparkcf.models.scorer import Scorer, blank_users
from sparkcf.scoring.arrivals import Arrivals, current_users
from sparkcf.scoring.ranking import Request
from sparkcf.settings import RankingSettings, build, declared
from sparkcf.store.version import Contents


@dataclass(frozen=True)
class Reader:
    """The executors' half. It travels in the tasks' closures, so a call adds no broadcast to the model's one."""

    trained: Shared[Scorer]
    new_items: Items | None
    rules: Rules | None

    @cached_property
    def scorer(self) -> Scorer:
        return self.trained.value.with_items(self.new_items) if self.new_items else self.trained.value

    def users(self, tables: dict[str, pa.Table], wanted: Strings | None = None) -> Users:
        return current_users(tables, self.scorer, self.rules, wanted)


def column_names(manifest: Mapping[str, Any], given: ColumnNames) -> ColumnNames:
    """Tables at scoring time may use the given names, or else the training ratings', or else the usual ones."""
    trained = {meaning: column["name"] for meaning, column in manifest["columns"].items()}
    decimal = tuple(side for side in ("user", "item") if decimals.is_decimal(manifest["columns"][side]["type"]))
    return ColumnNames(**trained | given.named(), binding=False, decimal=decimal)


class Job:
    def __init__(self, contents: Contents, arrivals: Arrivals, given: ColumnNames) -> None:
        self.manifest, self.stored = contents.manifest, contents.users
        self.names = column_names(self.manifest, given)
        new_items, self.arrived, rules = arrivals.prepare(
            contents.scorer, self.names, self.manifest["settings"]["duplicates"]
        )
        self.scorer = contents.scorer.with_items(new_items) if new_items else contents.scorer
        self.reader = Reader(contents.shared_scorer, new_items, rules)

    def route(self, frames: Mapping[str, DataFrame]) -> SparkShards:
        """Parcels of these frames with the stored users and the arrivals. The shard count changes no score."""
        count = max(self.manifest["data"]["shards"], min(self.stored.sparkSession.sparkContext.defaultParallelism, 64))
        return route({"stored": self.stored, **self.arrived, **frames}, count)

    def request(self, top_k: int, rank_by: str | None, overrides: Mapping[str, Any]) -> Request:
        stored = {name: self.manifest["settings"][name] for name in declared(RankingSettings)}
        settings = build(RankingSettings, {**stored, **overrides})
        good_from = self.scorer.scale.good_from(settings.good_rating)
        return Request(top_k, rank_by or entry(self.manifest["model"]).rank_by, good_from, settings.long_tail)

    def has_distribution(self) -> bool:
        scorer, nothing = self.scorer, np.zeros(0, int)
        nobody = scorer.with_states(blank_users(np.array([""], object), scorer))
        return scorer.predictor.distribution(nobody, nothing, nothing) is not None
