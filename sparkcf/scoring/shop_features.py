"""Reading and checking the tables of `--features` for a job that scores."""

import logging
import time
from dataclasses import replace

import numpy as np
from pyspark.sql import DataFrame

from sparkcf.backends.shard_tables import ShardTables, factorize
from sparkcf.core.rank_by import RankBy
from sparkcf.core.vocabulary import Vocabulary
from sparkcf.dataset.shop_features.feature import ITEM, Feature
from sparkcf.dataset.shop_features.rows import FeatureRows, FeatureSchema, rows_of_block
from sparkcf.dataset.shop_features.survey import Survey, require_dates, require_matches, surveys_of
from sparkcf.dataset.shop_features.tables import FeatureTable, read_features
from sparkcf.errors import InputError
from sparkcf.io.names import squeeze
from sparkcf.io.reader import TableLike
from sparkcf.ranking.request import Request
from sparkcf.scoring.core.shop_features import CurrentFeatures
from sparkcf.scoring.job import Job

log = logging.getLogger(__name__)

_KNOWN_USERS = "known users"
_RowsAndUsers = tuple[list[FeatureRows], Vocabulary]


def add_features(job: Job, sources: TableLike | None, request: Request, is_reranked: bool = True) -> None:
    """Gives the job the features as they are now, if its lists come from a reranker that learnt from any."""
    if not job.pipeline.shop_features.features:
        if sources is not None:
            log.warning("this version learnt from no features, so --features is unused.")
    elif is_reranked and request.rank_by is not RankBy.RATING:
        add_features_as_of(job, read_features(job.reader, sources), time.time())
    elif sources is not None:
        log.warning("only the reranker reads features, and it does not make these lists, so --features is unused.")


def add_features_as_of(job: Job, tables: list[FeatureTable], moment: float) -> None:
    """Gives the job the features of that moment. The rows that name a user then travel with the late rows."""
    learnt = job.pipeline.shop_features.features
    if not learnt:
        return
    _require_all(learnt, tables)
    frames: dict[str, DataFrame] = {}
    schemas = []
    for table in tables:
        features = _learnt_columns(learnt, table)
        if unused := [name for name in table.columns if name not in features]:
            log.warning(
                f"{table.source.name} (--features) has {', '.join(unused)}, which this version did not learn from."
            )
        if not features:
            continue
        _require_time(list(features.values()), table)
        job.require_like_ids(table.source)
        # The other columns are checked too, since one might be an end date or a store that changes what a row means.
        frame, schema = table.rows({name: feature.column for name, feature in features.items()})
        frames[schema.key] = frame
        schemas.append(schema)

    current = _checked(job, frames, schemas, moment)
    job.late = job.late | {schema.key: frames[schema.key] for schema in current.schemas}
    job.on_executors = replace(job.on_executors, features=job.backend.share(current))


def _learnt_columns(learnt: list[Feature], table: FeatureTable) -> dict[str, Feature]:
    """Returns the features among the table's columns, by the table's spelling."""
    trained = {squeeze(feature.column): feature for feature in learnt if feature.kind == table.kind}
    return {name: trained[squeeze(name)] for name in table.columns if squeeze(name) in trained}


def _require_time(features: list[Feature], table: FeatureTable) -> None:
    timed = [feature.column for feature in features if feature.is_timed]
    if timed and not table.time:
        raise InputError(
            f'"{timed[0]}" had times in training, but {table.source.name} (--features) has no time column. Its columns '
            f'are: {", ".join(table.source.frame.columns)}. Give the time from which each row holds as "timestamp".'
        )


def _require_all(learnt: list[Feature], tables: list[FeatureTable]) -> None:
    given = {(table.kind, squeeze(name)) for table in tables for name in table.columns}
    missing = [feature for feature in learnt if (feature.kind, squeeze(feature.column)) not in given]
    if not missing:
        return
    names = ", ".join(f'"{feature.column}" (by {feature.kind})' for feature in missing)
    if not tables:
        raise InputError(f"this model learnt from the features {names}. Give their tables as --features here too.")
    raise InputError(
        f"this model learnt from {names}, which --features lacks: {', '.join(each.source.name for each in tables)}. "
        "Give every column that training had, or train again without."
    )


def _checked(job: Job, frames: dict[str, DataFrame], schemas: list[FeatureSchema], moment: float) -> CurrentFeatures:
    """Returns the current features, after one pass over all their rows that refuses any fault."""
    catalogue = job.scorer.catalogue
    if any(schema.kind != ITEM for schema in schemas):
        frames = frames | {_KNOWN_USERS: job.known_ids.frame("user")}
    shards = job.backend.shard(frames, job.manifest["data"]["shards"])
    with shards.map(_rows_and_users, schemas).cached() as parsed:
        surveys = parsed.aggregate(_surveys, catalogue, moment)
        with_rows = [schema for schema in schemas if schema.key in surveys]  # there may be no offer tonight
        require_matches(with_rows, surveys, job.manifest["data"]["example_user"], catalogue.ids[0])
        require_dates(with_rows, surveys, job.scorer.clock)
        for schema in schemas:
            _warn_of_odd_values(job.pipeline.shop_features.features, schema, surveys.get(schema.key))
        return CurrentFeatures.of(job.pipeline, parsed.map(_rows), schemas, moment)


def _warn_of_odd_values(learnt: list[Feature], schema: FeatureSchema, survey: Survey | None) -> None:
    for feature in learnt:
        if feature.name not in schema.names:
            continue
        distinct = survey.distinct_values(feature.column) if survey else np.zeros(0)
        if not len(distinct):
            log.warning(f"{schema.table} (--features) has no value of {feature.column}, or none that holds now.")
        elif feature.is_in_another_unit(distinct):
            log.warning(
                f'"{feature.column}" of {schema.table} (--features) now runs from {distinct.min():g} to '
                f"{distinct.max():g}, far from its size in training. If its unit has changed, train again."
            )


def _rows_and_users(shard: ShardTables, schemas: list[FeatureSchema]) -> _RowsAndUsers:
    known = shard.tables.get(_KNOWN_USERS)
    user_ids = factorize(known["id"])[1] if known else np.zeros(0, object)
    return rows_of_block(shard.tables, schemas), Vocabulary(user_ids)


def _surveys(shard: _RowsAndUsers, catalogue: Vocabulary, moment: float) -> dict[str, Survey]:
    return surveys_of(*shard, catalogue, since=moment, until=moment)


def _rows(shard: _RowsAndUsers) -> list[FeatureRows]:
    return shard[0]
