"""Business rules: who gets a list, and which items may be on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from pyspark.sql import DataFrame

from sparkcf.core.arrays import Bools, Sparse, Strings
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.data.limits import MOST_ITEMS
from sparkcf.data.options import Table
from sparkcf.engine.shard_tables import factorize
from sparkcf.engine.spark_runner import collect
from sparkcf.errors import InputError
from sparkcf.ranking.request import Caps
from sparkcf.scoring.caps import read_caps
from sparkcf.scoring.job import Job
from sparkcf.scoring.unnamed_users import require_no_user_column


@dataclass
class ListRules:
    eligible: Bools | None = None  # per item, for everyone
    frames: dict[str, DataFrame] = field(default_factory=dict)  # to be sharded by user
    caps: Caps | None = None


def read_rules(
    job: Job,
    for_users: Table | None,
    allow: Table | None = None,
    deny: Table | None = None,
    caps: Mapping[str, int] | None = None,
) -> ListRules:
    rules, catalogue = ListRules(caps=read_caps(job, caps or {})), job.scorer.item_ids
    job.require_like_ids(for_users, allow, deny)
    if for_users:
        frame = for_users.frame.select(job.names.ids(for_users, "user").alias("user")).dropna()
        if frame.isEmpty():
            raise InputError(f"{for_users.name} (--for-users) is empty. Check the job that writes it.")
        rules.frames["for_users"] = frame
    for table in filter(None, (allow, deny)):
        user, item = job.names.find(table, "user"), job.names.require(table, "item")
        if not user:
            require_no_user_column(table, item, _known_users(job, rules))
        frame = table.frame.select([job.names.ids(table, each).alias(each) for each in ("user", "item")[not user :]])
        named = collect(frame.select("item").dropna().distinct().limit(4 * MOST_ITEMS))
        if named is None and table is deny:
            continue
        listed = _listed_items(table, named, catalogue)
        if user:
            rules.frames[table.role] = _with_known_user(job, table, frame, rules)
        else:
            kept = listed if table is allow else ~listed
            rules.eligible = kept if rules.eligible is None else rules.eligible & kept
    return rules


def pair_matrix(table: pa.Table | None, users: Vocabulary, catalogue: Vocabulary) -> Sparse:
    """(users, items), with an entry for each listed pair."""
    shape = (len(users), len(catalogue))
    if table is None:
        return sp.csr_matrix(shape, dtype=bool)
    rows, items = (
        side.numbers(named)[codes] for side, (codes, named) in zip((users, catalogue), map(factorize, table.columns))
    )
    known = (rows != UNKNOWN) & (items != UNKNOWN)
    return sp.csr_matrix((np.ones(known.sum(), bool), (rows[known], items[known])), shape)


def _listed_items(table: Table, named: pa.Table | None, catalogue: Strings) -> Bools:
    if named is None:
        raise InputError(
            f"{table.name} (--allow) is empty, so nothing could be recommended. Check the job that writes it."
        )
    ids = factorize(named["item"])[1]
    listed = Vocabulary(ids).numbers(catalogue) != UNKNOWN
    if not listed.any():
        raise InputError(
            f'no item in {table.name} (e.g. "{ids[0]}") is in the model\'s catalogue (e.g. "{catalogue[0]}"). '
            "Make the two id formats agree."
        )
    return listed


def _with_known_user(job: Job, table: Table, frame: DataFrame, rules: ListRules) -> DataFrame:
    named = frame.selectExpr("cast(user as string) as id")
    if named.join(_known_users(job, rules), "id", "left_semi").isEmpty():
        raise InputError(
            f'no user in {table.name} (e.g. "{named.head(1)[0][0]}") is known to the model '
            f'(e.g. "{job.manifest["data"]["example_user"]}"). Make the two id formats agree.'
        )
    return frame


def _known_users(job: Job, rules: ListRules) -> DataFrame:
    sources = [job.stored, *job.late.values(), *filter(None, [rules.frames.get("for_users")])]
    ids = (source.selectExpr(f"cast({source.columns[0]} as string) as id") for source in sources)
    return reduce(lambda left, right: left.union(right), ids)
