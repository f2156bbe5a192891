"""The shop's features at the time of scoring."""

from dataclasses import dataclass

from sparkcf.core.users import Users
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.shop_features.feature import ITEM
from sparkcf.dataset.shop_features.rows import FeatureSchema, rows_of_block
from sparkcf.dataset.shop_features.snapshot import FeatureShards, Snapshot
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.scoring.core.block import Block


@dataclass(frozen=True)
class CurrentFeatures:
    snapshot: Snapshot
    schemas: list[FeatureSchema]  # of the tables that name users, whose rows come in each block

    @classmethod
    def of(
        cls, pipeline: Pipeline, shards: FeatureShards, schemas: list[FeatureSchema], time: float
    ) -> "CurrentFeatures":
        """Returns the features that the pipeline learnt from, by each key's latest row up to that time."""
        learnt = pipeline.shop_features
        snapshot = Snapshot.of(shards, learnt.features, pipeline.scorer.catalogue, time, learnt.recent_levels)
        return cls(snapshot, [schema for schema in schemas if schema.kind != ITEM])

    def given_to(self, users: Users, block: Block, catalogue: Vocabulary) -> Users:
        return self.snapshot.given_to(users, rows_of_block(block, self.schemas), catalogue)
