"""Tables of items that may or may not be listed, for everyone or per user. Denies add up, and allows intersect."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.frames import collect
from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Bools, Strings
from sparkcf.core.limits import MOST_ITEMS
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.reader import TableLike
from sparkcf.io.table import Table
from sparkcf.scoring.id_formats import require_like_format
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.columns import require_rule_for_everyone
from sparkcf.scoring.rules.rule import ListRules, Rule

_COMPARED_USERS = 1000


def _read_rule(job: Job, table: Table, known_users: DataFrame) -> tuple[Bools | None, DataFrame | None]:
    """The items that it names for everyone, which are those of the rows with no user, and its other rows."""
    if job.manifest["options"].get(job.scorer.task.name, {}).get("missing_ids") == []:
        table = replace(table, options=replace(table.options, missing_ids=table.options.missing_ids or []))
    item, user = id_values(table, job.names, "item"), job.names.find(table, "user")
    if not user:
        of_users = [
            *job.manifest["data"]["user_attributes"],
            *(job.late_rows.users.frame.columns if job.late_rows.users else ()),
        ]
        require_rule_for_everyone(table, job.names.require(table, "item"), known_users, of_users)
    ids = id_values(table, job.names, "user") if user else F.lit(None), item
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


def _apply(role: str, job: Job, sources: TableLike, rules: ListRules) -> None:
    tables = job.reader.several(sources, role)
    job.require_like_ids(*tables)
    for table in tables:
        for_everyone, pairs = _read_rule(job, table, _known_users(job, rules))
        if for_everyone is not None:
            rules.keep_items(for_everyone if role == "allow" else ~for_everyone)
        if pairs is not None:
            (rules.keep_pairs if role == "allow" else rules.deny_pairs)(pairs)


class _Path(str):
    """From the command line, and so never an id."""

    def __fspath__(self) -> str:
        return str.__str__(self)


def _paths(groups: list[list[str]]) -> list[_Path]:
    return list(map(_Path, dict.fromkeys(path for paths in groups for path in paths)))


ALLOW = Rule(
    "TABLE",
    "only these items: for everyone, or per user; if repeated, those in every table",
    "items.parquet",
    _paths,
    partial(_apply, "allow"),
)
DENY = Rule(
    "TABLE",
    "never these items: for everyone, or per user; it can be repeated",
    "items.parquet",
    _paths,
    partial(_apply, "deny"),
)
