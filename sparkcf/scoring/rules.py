"""Business rules: who gets a list, and which items may be on it. Denies add up, and allows intersect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.core.arrays import Bools, Sparse, Strings
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.data.limits import MOST_ITEMS
from sparkcf.data.options import Table
from sparkcf.engine.shard_tables import factorize
from sparkcf.engine.spark_runner import collect
from sparkcf.errors import InputError
from sparkcf.ranking.request import Caps
from sparkcf.scoring.caps import read_caps
from sparkcf.scoring.id_formats import require_like_format
from sparkcf.scoring.job import Job
from sparkcf.scoring.rule_columns import require_rule_for_everyone

_COMPARED_USERS = 1000


@dataclass
class ListRules:
    eligible: Bools | None = None  # per item, for everyone
    frames: dict[str, DataFrame] = field(default_factory=dict)  # to be sharded by user
    caps: Caps | None = None


def read_rules(
    job: Job,
    for_users: Table | None,
    allow: Sequence[Table] = (),
    deny: Sequence[Table] = (),
    caps: Mapping[str, int] | None = None,
) -> ListRules:
    rules = ListRules(caps=read_caps(job, caps or {}))
    job.require_like_ids(for_users, *allow, *deny)
    if for_users:
        frame = for_users.frame.select(job.names.ids(for_users, "user").alias("user")).dropna()
        if frame.isEmpty():
            raise InputError(f"{for_users.name} (--for-users) is empty. Check the job that writes it.")
        rules.frames["for_users"] = frame
    for table in (*allow, *deny):
        for_everyone, pairs = _read_rule(job, table, _known_users(job, rules))
        if for_everyone is not None:
            kept = for_everyone if table.role == "allow" else ~for_everyone
            rules.eligible = kept if rules.eligible is None else rules.eligible & kept
        if pairs is not None and (earlier := rules.frames.get(table.role)) is not None:
            pairs = earlier.intersect(pairs) if table.role == "allow" else earlier.union(pairs)
        rules.frames |= {} if pairs is None else {table.role: pairs}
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


def _read_rule(job: Job, table: Table, known_users: DataFrame) -> tuple[Bools | None, DataFrame | None]:
    """The items that it names for everyone, which are those of the rows with no user, and its other rows."""
    if job.manifest["options"].get(job.scorer.task.name, {}).get("missing_ids") == []:
        table = replace(table, options=replace(table.options, missing_ids=table.options.missing_ids or []))
    item, user = job.names.ids(table, "item"), job.names.find(table, "user")
    if not user:
        of_users = [
            *job.manifest["data"]["user_attributes"],
            *(job.late_rows.users.frame.columns if job.late_rows.users else ()),
        ]
        require_rule_for_everyone(table, job.names.require(table, "item"), known_users, of_users)
    ids = job.names.ids(table, "user") if user else F.lit(None), item
    rows = table.frame.select([each.cast("string").alias(name) for each, name in zip(ids, ("user", "item"))])
    rows = rows.dropna(subset="item")
    named = collect(rows.select("item", F.isnull("user").alias("for_everyone")).distinct().limit(8 * MOST_ITEMS))
    if named is None:
        if table.role == "allow":
            raise InputError(
                f"{table.name} (--allow) is empty, so nothing could be recommended. Check the job that writes it."
            )
        return None, None
    (codes, items), general = factorize(named["item"]), named["for_everyone"].to_numpy()
    _require_known_items(table, items, job.scorer.catalogue)
    if table.role == "allow" and general.any() and not general.all():
        raise InputError(
            f'{table.name} (--allow) has rows with no user, such as for item "{items[codes[general][0]]}", beside rows '
            "with one. Give those items a row for each user, or take them out."
        )
    listed = Vocabulary(items[codes[general]]).numbers(job.scorer.item_ids) != UNKNOWN if general.any() else None
    if general.all():
        return listed, None
    _require_known_users(table, pairs := rows.dropna(), known_users)
    return listed, pairs


def _require_known_items(table: Table, items: Strings, catalogue: Vocabulary) -> None:
    """A deny may name nothing but a product that is still to come."""
    if not (shared := catalogue.count_known(items)) and table.role == "allow":
        raise InputError(
            f'no item in {table.name} (e.g. "{items[0]}") is in the model\'s catalogue (e.g. "{catalogue.ids[0]}"). '
            "Make the two id formats agree, or describe new items with --items."
        )
    require_like_format(table.name, "item", items, catalogue.ids, shared)


def _require_known_users(table: Table, pairs: DataFrame, known_users: DataFrame) -> None:
    named = pairs.select(F.col("user").alias("id")).distinct()
    if not named.join(known_users, "id", "left_semi").isEmpty():
        return
    some, example = [row[0] for row in named.orderBy("id").head(_COMPARED_USERS)], known_users.head(1)[0][0]
    if table.role == "allow":
        raise InputError(
            f'no user in {table.name} (e.g. "{some[0]}") is known to the model (e.g. "{example}"). '
            "Make the two id formats agree."
        )
    # The users do not fit the driver, so only those that have the same digits come to be compared.
    digits = F.regexp_replace("id", r"^\D*0*|\.0+$|\D", "")
    wanted = named.orderBy("id").limit(_COMPARED_USERS).select(digits.alias("digits"))
    alike = known_users.join(wanted, digits == F.col("digits"), "left_semi").head(100 * _COMPARED_USERS)
    require_like_format(
        table.name, "user", np.array(some, object), np.array([example, *(row[0] for row in alike)], object), 0
    )


def _known_users(job: Job, rules: ListRules) -> DataFrame:
    sources = [job.stored, *job.late.values(), *filter(None, [rules.frames.get("for_users")])]
    ids = (source.selectExpr(f"cast({source.columns[0]} as string) as id") for source in sources)
    return reduce(lambda left, right: left.union(right), ids)
