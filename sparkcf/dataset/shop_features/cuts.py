"""A training's features. The learner sees only what held at each cut."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

import numpy as np

from sparkcf.backends.backend import Shards
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.clock import TimeSketch
from sparkcf.core.holdout import Holdout
from sparkcf.core.users import UserShard
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.shop_features.feature import ITEM, Feature
from sparkcf.dataset.shop_features.rows import ALWAYS, FeatureRows, FeatureSchema, rows_of_shard
from sparkcf.dataset.shop_features.snapshot import FeatureShards, Snapshot, recent_levels
from sparkcf.dataset.shop_features.survey import Survey, require_dates, require_matches, surveys_of
from sparkcf.dataset.summary import holdout_in_words
from sparkcf.io.times import date_in_words

log = logging.getLogger(__name__)

_MANY_ROWS = 0.02  # of a table's rows that start in the holdout
_MOST_CHANGES = 10  # each period takes a pass over the held-out users

_BothShards = tuple[UserShard, list[FeatureRows]]


def time_of_cut(holdout: Holdout) -> float:
    """Returns the time up to which the learner may see rows of features.

    Only a period has a moment before which nothing is held out. Under any other rule, a row of any date might follow
    a held-out event and give it away, so only the tables that have no time are seen.
    """
    return holdout.since if holdout.rule == "period" else ALWAYS


@contextmanager
def with_features(dataset: Dataset, tables: Shards[ShardTables], schemas: Sequence[FeatureSchema]) -> Iterator[Dataset]:
    """Yields the dataset with the checked features, which are among the tables that its own shards were made from."""
    if not schemas:
        yield dataset
        return
    catalogue = dataset.items.vocabulary
    with tables.map(rows_of_shard, schemas).cached() as shards:
        holdout = _cut_at_changes(dataset.holdout, shards, dataset.clock.now)
        summary = dataset.summary.copy()
        summary["holdout"] = holdout_in_words(holdout)
        dataset = replace(dataset, holdout=holdout, summary=summary)
        latest = dataset.holdout.periods[-1]
        surveys = dataset.shards.beside(shards).aggregate(_survey, catalogue, time_of_cut(latest))
        require_matches(schemas, surveys, dataset.summary["example_user"], catalogue.ids[0])
        require_dates(schemas, surveys, dataset.clock)
        features = []
        for schema in schemas:
            seen = _seen_features(schema, surveys[schema.key], dataset.clock.dated)
            _report(schema, surveys[schema.key], seen, latest)
            features += seen
        # In one order, however the tables and their columns were given.
        features.sort(key=lambda feature: feature.name)
        yield replace(dataset, features=features, feature_shards=shards)


def shards_at_cut(dataset: Dataset, holdout: Holdout) -> Shards[UserShard]:
    """Returns the dataset's shards, whose users have the features as they stood when that holdout began."""
    shards = dataset.feature_shards
    if shards is None or not dataset.features:
        return dataset.shards
    catalogue = dataset.items.vocabulary
    levels = recent_levels(shards, dataset.features, catalogue, holdout.clock_before(dataset.clock))
    snapshot = Snapshot.of(shards, dataset.features, catalogue, time_of_cut(holdout), levels)
    return dataset.shards.beside(shards).map(_given_snapshot, snapshot, catalogue)


def _cut_at_changes(holdout: Holdout, shards: FeatureShards, now: float) -> Holdout:
    """Returns the holdout with a cut wherever many of a table's rows start at once, as a week's offers do.

    Otherwise a period's later days would be explained by the offers of the week before.
    """
    if holdout.rule != "period":
        return holdout
    shares: Counter[float] = Counter()
    for sketches in shards.aggregate(_starts_between, holdout.since, now).values():
        starts = reduce(TimeSketch.merged, sketches)
        shares.update(dict(zip(starts.times.tolist(), starts.weights / starts.weights.sum())))
    cuts = {time for time, share in shares.most_common(_MOST_CHANGES) if share >= _MANY_ROWS}
    if len(cuts) < len(holdout.later_cuts):  # the reranker needs that many periods for its examples
        cuts.update(holdout.later_cuts)
    return replace(holdout, later_cuts=sorted(cuts))


def _starts_between(tables: list[FeatureRows], since: float, now: float) -> dict[str, list[TimeSketch]]:
    starts = {rows.schema.key: rows.starts[(since < rows.starts) & (rows.starts < now)] for rows in tables}
    return {key: [TimeSketch.of(times, np.ones(len(times)))] for key, times in starts.items()}


def _given_snapshot(both: _BothShards, snapshot: Snapshot, catalogue: Vocabulary) -> UserShard:
    shard, tables = both
    return replace(shard, users=snapshot.given_to(shard.users, tables, catalogue))


def _survey(both: _BothShards, catalogue: Vocabulary, cut: float) -> dict[str, Survey]:
    shard, tables = both
    return surveys_of(tables, Vocabulary(shard.users.ids), catalogue, ALWAYS, cut)


def _seen_features(schema: FeatureSchema, survey: Survey, is_dated: bool) -> list[Feature]:
    """Returns the table's features that have a value by the cut."""
    changes = schema.kind == ITEM and schema.is_timed and is_dated
    features = []
    for column in schema.columns:
        distinct = survey.distinct_values(column)
        if len(distinct):
            features.append(Feature.of(schema.kind, column, distinct, changes, schema.is_timed))
    return features


def _report(schema: FeatureSchema, survey: Survey, seen: list[Feature], holdout: Holdout) -> None:
    key = " and ".join(schema.sides)
    timing = ", over time" if schema.is_timed else ". With no time they count as known at every cut"
    log.info(
        f"Features: {schema.table}: {survey.known_rows:,} of {survey.rows:,} rows match, "
        f"with {', '.join(schema.columns)} by {key}{timing}"
    )
    unseen = [column for column in schema.columns if column not in {feature.column for feature in seen}]
    if not unseen or holdout.rule == "none":
        return
    if not schema.is_timed:
        reason = "it has no value there"
    elif holdout.rule == "period":
        reason = f"it has no value until after {date_in_words(holdout.since)}, where the last held-out period begins"
    else:
        reason = (
            f'its rows have times, and the holdout "{holdout.rule}" has no one moment at which to read them. '
            "Use --set holdout=period on a log with times"
        )
    log.warning(f"nothing is learnt from {', '.join(unseen)} of {schema.table}: {reason}.")
