"""The shop's features for a sample of users, from the tables that tonight's training read."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Strings
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.cleaning.rows import CodedIds
from sparkcf.dataset.shop_features.feature import ITEM, USER
from sparkcf.dataset.shop_features.rows import FeatureRows, FeatureSchema
from sparkcf.dataset.shop_features.snapshot import FeatureShards, Snapshot
from sparkcf.ranking.pipeline import Pipeline


@dataclass(frozen=True)
class SampledFeatures:
    shards: FeatureShards
    of_users: list[FeatureRows]  # the sample's rows of each table that names users
    is_timed: dict[str, bool]  # by the name of each of the tables' features

    @classmethod
    def of(cls, shards: FeatureShards, users: Users) -> "SampledFeatures":
        schemas, pieces = shards.aggregate(_schemas_and_rows, Vocabulary(users.ids))
        is_timed = {name: schema.is_timed for schema in schemas for name in schema.names}
        return cls(shards, [_joined(each) for each in pieces.values()], is_timed)

    def given_to(self, users: Users, pipeline: Pipeline, time: float) -> Users:
        """Returns the users with the features that this pipeline reads, as they stood at that time."""
        learnt = pipeline.shop_features
        if not learnt.features:
            return users
        catalogue = pipeline.scorer.catalogue
        snapshot = Snapshot.of(self.shards, learnt.features, catalogue, time, learnt.recent_levels)
        return snapshot.given_to(users, self.of_users, catalogue)


def lacking_features(pipeline: Pipeline, features: SampledFeatures | None) -> list[str]:
    """Returns the names of the pipeline's features that tonight's tables lack."""
    given = features.is_timed if features else {}
    return [feature.name for feature in pipeline.shop_features.features if feature.name not in given]


def untimed_features(pipeline: Pipeline, features: SampledFeatures | None) -> list[str]:
    """Returns the names of the features that the pipeline reads, and of which only tonight's values are known."""
    learnt = pipeline.shop_features
    read = [feature.name for feature in learnt.features if feature.name not in learnt.dropped]
    return [name for name in read if features and not features.is_timed[name]]


def _schemas_and_rows(
    tables: list[FeatureRows], users: Vocabulary
) -> tuple[list[FeatureSchema], dict[str, list[FeatureRows]]]:
    schemas = [rows.schema for rows in tables]
    return schemas, {rows.schema.key: [_of_users(rows, users)] for rows in tables if rows.schema.kind != ITEM}


def _of_users(rows: FeatureRows, users: Vocabulary) -> FeatureRows:
    """Returns these users' rows, with an id for each row in place of a code."""
    codes, ids = rows.ids[USER]
    chosen = np.flatnonzero(users.numbers(ids)[codes] != UNKNOWN)
    by_side = {side: _one_each(ids[codes[chosen]]) for side, (codes, ids) in rows.ids.items()}
    return FeatureRows(rows.schema, by_side, rows.starts[chosen], rows.ends[chosen], rows.values[chosen])


def _joined(pieces: list[FeatureRows]) -> FeatureRows:
    by_side = {side: _one_each(np.concatenate([each.ids[side][1] for each in pieces])) for side in pieces[0].ids}
    arrays = [np.concatenate([getattr(each, name) for each in pieces]) for name in ("starts", "ends", "values")]
    return FeatureRows(pieces[0].schema, by_side, *arrays)


def _one_each(ids: Strings) -> CodedIds:
    return CodedIds(np.arange(len(ids)), ids)
