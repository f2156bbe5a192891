"""The features as they stand at one moment: at a cut when learning, and now when scoring."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.clock import Clock
from sparkcf.core.interactions import Interactions
from sparkcf.core.users import FeatureValues, Users
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.shop_features.feature import ITEM, PAIR, USER, Feature
from sparkcf.dataset.shop_features.rows import FeatureRows

_HALVINGS = 25  # of a value's weight in the recent level, over the log's span; the same as for the recent trend

FeatureShards: TypeAlias = Shards[list[FeatureRows]]
_Pieces: TypeAlias = dict[str, list[tuple[Ints, Floats]]]  # by feature, items with their values


@dataclass(frozen=True)
class Snapshot:
    features: list[Feature]
    time: float
    of_items: dict[str, Floats]
    changes: dict[str, Floats]

    @classmethod
    def of(
        cls,
        shards: FeatureShards,
        features: list[Feature],
        catalogue: Vocabulary,
        time: float,
        recent_levels: dict[str, Floats],
    ) -> "Snapshot":
        """Collects the items' values. The catalogue may have grown since the recent levels were measured."""
        held = _by_item(shards.aggregate(_held_by_items, features, catalogue, time), len(catalogue))
        of_items = _completed(held, features, ITEM, len(catalogue))
        levels = _completed(recent_levels, features, ITEM, len(catalogue))
        changes = {name: of_items[name] - levels[name] for name in of_items.keys() & recent_levels.keys()}
        return cls(features, time, of_items, changes)

    def given_to(self, users: Users, tables: list[FeatureRows], catalogue: Vocabulary) -> Users:
        """Returns the users with the items' values and their own, which are in these tables. No user is there twice."""
        vocabulary = Vocabulary(users.ids)
        of_users = {}
        of_pairs = {}
        for rows in tables:
            if rows.schema.kind == ITEM:
                continue
            numbered = rows.numbered(vocabulary, catalogue)
            holds = numbered.is_known & rows.hold_at(self.time)
            for feature, values in _scaled_columns(rows, self.features):
                has_value = holds & ~np.isnan(values)
                owners = numbered.users[has_value]
                if rows.schema.kind == USER:
                    of_users[feature.name] = _scattered(owners, values[has_value], len(users))
                if rows.schema.kind == PAIR:
                    arrays = {"ratings": values[has_value], "times": rows.starts[has_value]}
                    shape = len(users), len(catalogue)
                    of_pairs[feature.name] = Interactions.ordered(owners, numbered.items[has_value], shape, arrays)
        of_users = _completed(of_users, self.features, USER, len(users))
        return replace(users, features=FeatureValues(self.of_items, self.changes, of_users, of_pairs))


def recent_levels(
    shards: FeatureShards, features: list[Feature], catalogue: Vocabulary, clock: Clock
) -> dict[str, Floats]:
    """Returns each item's mean value over the time before `clock.now`, in which the latest days count most.

    An item that was on offer last week sold more than it will. The reranker can allow for that only if it knows.
    """
    changing = [feature for feature in features if feature.changes]
    if not changing:
        return {}
    return _by_item(shards.aggregate(_levels_of_items, changing, catalogue, clock), len(catalogue))


def _held_by_items(tables: list[FeatureRows], features: list[Feature], catalogue: Vocabulary, time: float) -> _Pieces:
    pieces: _Pieces = {}
    for rows in tables:
        if rows.schema.kind == ITEM:
            codes, ids = rows.ids[ITEM]
            holds = rows.hold_at(time)
            items = catalogue.numbers(ids)[codes[holds]]
            pieces |= {feature.name: [(items, values[holds])] for feature, values in _scaled_columns(rows, features)}
    return pieces


def _levels_of_items(
    tables: list[FeatureRows], features: list[Feature], catalogue: Vocabulary, clock: Clock
) -> _Pieces:
    def decay(times: Floats) -> Floats:
        return np.exp2(_HALVINGS * np.minimum(times - clock.now, 0) / clock.span)

    pieces = {}
    for rows in tables:
        for feature, values in _scaled_columns(rows, features):
            codes, ids = rows.ids[ITEM]
            weights = (decay(rows.ends) - decay(rows.starts)) * ~np.isnan(values)
            sums = np.bincount(codes, weights * np.nan_to_num(values))
            totals = np.bincount(codes, weights)
            if feature.has_zero:  # the weights of all time add up to 1
                sums = sums + (1 - totals) * feature.if_missing
                totals[:] = 1
            has_level = totals > 0
            pieces[feature.name] = [(catalogue.numbers(ids)[has_level], sums[has_level] / totals[has_level])]
    return pieces


def _scaled_columns(rows: FeatureRows, features: list[Feature]) -> Iterator[tuple[Feature, Floats]]:
    """Yields each of these features that the table has, with its values."""
    columns = dict(zip(rows.schema.names, rows.values.T))
    for feature in features:
        if feature.name in columns:
            yield feature, feature.scaled(columns[feature.name])


def _by_item(pieces: _Pieces, item_count: int) -> dict[str, Floats]:
    arrays = {}
    for name, of_shards in pieces.items():
        items, values = map(np.concatenate, zip(*of_shards))
        is_known = items != UNKNOWN
        arrays[name] = _scattered(items[is_known], values[is_known], item_count)
    return arrays


def _completed(arrays: dict[str, Floats], features: list[Feature], kind: str, length: int) -> dict[str, Floats]:
    """Returns an array of this length for each feature of the kind, with its `if_missing` wherever these have none."""
    completed = {}
    for feature in features:
        if feature.kind == kind:
            known = arrays.get(feature.name, np.zeros(0, np.float32))
            padded = np.pad(known, (0, length - len(known)), constant_values=np.nan)
            completed[feature.name] = np.nan_to_num(padded, nan=feature.if_missing)
    return completed


def _scattered(places: Ints, values: Floats, length: int) -> Floats:
    array = np.full(length, np.nan, np.float32)
    array[places] = values
    return array
