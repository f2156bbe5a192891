"""What every scoring job shares: the model, the rows that arrived since, and the way both reach the executors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkcf.arrays import Strings
from sparkcf.data.columns import ColumnNames
from sparkcf.data.survey import Rules
from sparkcf.data.users import Users
from sparkcf.engine.routing import route
from sparkcf.engine.spark_shards import SparkShards
from sparkcf.models.registry import entry
from sparkcf.models.scorer import Scorer, blank_users
from sparkcf.scoring.arrivals import Arrivals, current_users
from sparkcf.scoring.ranking import Request
from sparkcf.settings import RankingSettings, build, declared
from sparkcf.store.version import Contents


@dataclass(frozen=True)
class Reader:
    """The executors' half."""

    scorer: Scorer
    rules: Rules | None

    def users(self, tables: dict[str, pa.Table], wanted: Strings | None = None) -> Users:
        return current_users(tables, self.scorer, self.rules, wanted)


def column_names(manifest: Mapping[str, Any], given: ColumnNames) -> ColumnNames:
    """Tables at scoring time may use the given names, or else the training ratings', or else the usual ones."""
    trained = {meaning: column["name"] for meaning, column in manifest["columns"].items()}
    return ColumnNames(**trained | given.named(), binding=False)


class Job:
    def __init__(self, contents: Contents, arrivals: Arrivals, given: ColumnNames) -> None:
        self.manifest, self.stored = contents.manifest, contents.users
        self.names = column_names(self.manifest, given)
        scorer, self.arrived, rules = arrivals.prepare(
            contents.scorer, self.names, self.manifest["settings"]["duplicates"]
        )
        self.reader = Reader(scorer, rules)

    def route(self, frames: Mapping[str, DataFrame]) -> SparkShards:
        """Parcels of these frames with the stored users and the arrivals. The shard count changes no score."""
        count = max(self.manifest["data"]["shards"], min(self.stored.sparkSession.sparkContext.defaultParallelism, 64))
        return route({"stored": self.stored, **self.arrived, **frames}, count)

    def request(self, top_k: int, rank_by: str | None, overrides: Mapping[str, Any]) -> Request:
        stored = {name: self.manifest["settings"][name] for name in declared(RankingSettings)}
        settings = build(RankingSettings, {**stored, **overrides})
        good_from = self.reader.scorer.scale.good_from(settings.good_rating)
        return Request(top_k, rank_by or entry(self.manifest["model"]).rank_by, good_from, settings.long_tail)

    def has_distribution(self) -> bool:
        scorer, nothing = self.reader.scorer, np.zeros(0, int)
        nobody = scorer.with_states(blank_users(np.array([""], object), scorer))
        return scorer.predictor.distribution(nobody, nothing, nothing) is not None
