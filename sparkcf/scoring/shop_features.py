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


def add_features_as_of(job: Job, tables: list[FeatureTable], moment: float) -> None:
    """Gives the job the features of that moment. The rows that name a user then travel with the late rows."""
    learnt = job.pipeline.shop_features.features
    if not learnt:
        return
    _require_all(learnt, tables)
    frames: dict[str, DataFrame] = {}
    schemas = []
    for table in tables:
        wanted = _learnt_columns(learnt, table)
        if not wanted:
            log.warning(f"this version learnt from no column of {table.source.name} (--features), so it is unused.")
            continue
        job.require_like_ids(table.source)
        frame, schema = table.rows(wanted)
        frames[schema.key] = frame
        schemas.append(schema)

    current = _checked(job, frames, schemas, moment)
    job.late = job.late | {schema.key: frames[schema.key] for schema in current.schemas}
    job.on_executors = replace(job.on_executors, features=job.backend.share(current))


def _learnt_columns(learnt: list[Feature], table: FeatureTable) -> dict[str, str]:
    """Returns the table's columns that the model learnt from, each with the spelling that it had in training."""
    trained = {squeeze(feature.column): feature.column for feature in learnt if feature.kind == table.kind}
    return {name: trained[squeeze(name)] for name in table.columns if squeeze(name) in trained}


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
        require_matches(schemas, surveys, job.manifest["data"]["example_user"], catalogue.ids[0])
        require_dates(schemas, surveys, job.scorer.clock)
        for schema in schemas:
            _warn_of_blank_columns(schema, surveys[schema.key])
        return CurrentFeatures.of(job.pipeline, parsed.map(_rows), schemas, moment)


def _warn_of_blank_columns(schema: FeatureSchema, survey: Survey) -> None:
    blank = [column for column in schema.columns if not len(survey.distinct_values(column))]
    if blank:
        log.warning(f"{schema.table} (--features) has no value of {', '.join(blank)}, or only in the future.")


def _rows_and_users(shard: ShardTables, schemas: list[FeatureSchema]) -> _RowsAndUsers:
    known = shard.tables.get(_KNOWN_USERS)
    user_ids = factorize(known["id"])[1] if known else np.zeros(0, object)
    return rows_of_block(shard.tables, schemas), Vocabulary(user_ids)


def _surveys(shard: _RowsAndUsers, catalogue: Vocabulary, moment: float) -> dict[str, Survey]:
    return surveys_of(*shard, catalogue, moment)


def _rows(shard: _RowsAndUsers) -> list[FeatureRows]:
    return shard[0]
