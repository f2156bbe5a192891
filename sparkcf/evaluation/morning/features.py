"""The shop's features for a sample of users, from the tables that tonight's training read."""

from dataclasses import dataclass

import numpy as np

from sparkcf.core.arrays import Strings
from sparkcf.core.users import Users
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.cleaning.rows import CodedIds
from sparkcf.dataset.shop_features.feature import ITEM, USER
from sparkcf.dataset.shop_features.rows import FeatureRows
from sparkcf.dataset.shop_features.snapshot import FeatureShards, Snapshot
from sparkcf.ranking.pipeline import Pipeline


@dataclass(frozen=True)
class SampledFeatures:
    shards: FeatureShards
    of_users: list[FeatureRows]  # the sample's rows of each table that names users
    names: set[str]  # of all the tables' features

    @classmethod
    def of(cls, shards: FeatureShards, users: Users) -> "SampledFeatures":
        names, pieces = shards.aggregate(_names_and_rows, Vocabulary(users.ids))
        return cls(shards, [_joined(each) for each in pieces.values()], set(names))

    def given_to(self, users: Users, pipeline: Pipeline, time: float) -> Users:
        """Returns the users with the features that this pipeline reads, as they stood at that time."""
        learnt = pipeline.shop_features
        if not learnt.features:
            return users
        catalogue = pipeline.scorer.catalogue
        snapshot = Snapshot.of(self.shards, learnt.features, catalogue, time, learnt.recent_levels)
        return snapshot.given_to(users, self.of_users, catalogue)


def lacks_features(pipeline: Pipeline, features: SampledFeatures | None) -> bool:
    given = features.names if features else set()
    return any(feature.name not in given for feature in pipeline.shop_features.features)


def _names_and_rows(tables: list[FeatureRows], users: Vocabulary) -> tuple[list[str], dict[str, list[FeatureRows]]]:
    names = [name for rows in tables for name in rows.schema.names]
    return names, {rows.schema.key: [_of_users(rows, users)] for rows in tables if rows.schema.kind != ITEM}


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
