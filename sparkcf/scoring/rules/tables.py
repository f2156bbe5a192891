"""The rules that are tables of items: allow, deny, boost and pin. A row is for everyone, for a group, or for a user."""

import logging
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.frames import collect
from sparkcf.core.arrays import Ints, Strings
from sparkcf.core.limits import MOST_ITEMS, MOST_RULE_ROWS
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.features.keys import NO_VALUE, key_hashes
from sparkcf.io.conditions import condition_of
from sparkcf.io.expressions import as_text, column, number_column
from sparkcf.io.names import squeeze
from sparkcf.io.reader import TableLike
from sparkcf.io.roles import TableRole
from sparkcf.io.sources import EMPTY
from sparkcf.io.table import Table
from sparkcf.io.typed.renamed_columns import require_one_name
from sparkcf.io.values import MISSING
from sparkcf.scoring.core.bound_rules import VALUE_COLUMNS, UserTable, rule_values
from sparkcf.scoring.core.keyed_table import KeyedTable
from sparkcf.scoring.id_formats import distinct_ids, warn_of_unknown_items
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.active_rows import active_rows
from sparkcf.scoring.rules.columns import require_no_unread_key
from sparkcf.scoring.rules.key_values import matched_to_users
from sparkcf.scoring.rules.keyed_rows import Gathered, gather
from sparkcf.scoring.rules.keys import key_fields
from sparkcf.scoring.rules.rule import DriverRules, Rule, all_given

log = logging.getLogger(__name__)

_COMPARED_VALUES = 1_000_000  # so many are checked before the job starts, and the rest as it runs
_MOST_NAMED_ITEMS = 8 * MOST_ITEMS  # that are compared with the catalogue


class _RuleRows(NamedTuple):
    """The rows of one table that hold. Each has an item, and a boost's or a pin's has a value too."""

    of_groups: DataFrame  # with their keys; with no keys, they are for everyone
    of_users: DataFrame | None  # None if the table has no column of users
    keys: dict[str, T.StructField]


def _apply(role: str, job: Job, sources: TableLike, rules: DriverRules) -> None:
    tables = job.reader.several(sources, role, job.scorer.item_ids)
    job.require_like_ids(*tables)
    for table in tables:
        if table.how != EMPTY:
            table = _with_ids_as_trained(job, table)
            _add(job, table, _rule_rows(job, table, condition_of(table, tables), rules), rules)


def _with_ids_as_trained(job: Job, table: Table) -> Table:
    """Returns a table in which a word such as NA is an id, if it was one in training."""
    if job.manifest["options"].get(job.scorer.task.name, {}).get("missing_ids") != []:
        return table
    return replace(table, options=replace(table.options, missing_ids=table.options.missing_ids or []))


def _rule_rows(job: Job, table: Table, condition: str | None, rules: DriverRules) -> _RuleRows:
    """Finds the table's columns, and returns its rows for groups apart from its rows for single users."""
    item = job.names.require(table, "item")
    user = job.names.find(table, "user")
    value = _value_column(table)
    taken = [name for name in (item, user, value) if name]
    possible_keys = key_fields(job, table, taken, rules)
    require_one_name(table, {name: each.name for name, each in possible_keys.items()})

    with_items = replace(table, frame=table.frame.where(id_values(table, job.names, "item").isNotNull()))
    rows = active_rows(job, with_items, condition, [item, user] if user else [item], possible_keys)
    active = replace(table, frame=rows.active)
    keys = {name: each for name, each in possible_keys.items() if each.name not in rows.columns}

    item_columns = [id_values(active, job.names, "item").alias("item")]
    if value:
        item_columns.append(number_column(active, value).alias("value"))
    key_columns = [_key_values(field).alias(f"key_{place}") for place, field in enumerate(keys.values())]
    if user:
        users = id_values(active, job.names, "user")
        of_groups = rows.active.where(users.isNull()).select(*key_columns, *item_columns)
        of_users = rows.active.select(users.alias("user"), *item_columns).dropna(subset="user")
        return _RuleRows(of_groups, of_users, keys)

    read = [*taken, *rows.columns, *(each.name for each in keys.values())]
    require_no_unread_key(active, item, read, job.known_ids.frame("user"), bool(keys))
    of_groups = rows.active.select(*key_columns, *item_columns)
    if keys and table.role is TableRole.ALLOW and rows.inactive:
        of_groups = of_groups.union(_groups_with_no_items(rows.inactive.select(*key_columns)))
    return _RuleRows(of_groups, None, keys)


def _add(job: Job, table: Table, rows: _RuleRows, rules: DriverRules) -> None:
    """Checks the rows and adds them. Those for groups come to the driver, and those for users stay in Spark."""
    if rows.keys:
        _require_few_enough(table, rows.of_groups.count())
    found = gather(job, UserTable(table.role, table.name), rows.of_groups, list(rows.keys))
    users_items: Strings = np.zeros(0, object)
    if rows.of_users is not None:
        users_items = distinct_ids(rows.of_users.select("item"), _MOST_NAMED_ITEMS)
    has_user_rows = len(users_items) > 0

    if found or has_user_rows:
        _require_known_items(table, found, users_items, job.scorer.catalogue)
    elif table.role is TableRole.ALLOW:
        raise InputError(
            f"{table.name} (--allow) is empty, so nothing could be recommended. Check the job that writes it."
        )
    if found:
        _require_whole_allow(table, found, has_user_rows, job.scorer.item_ids)
        _add_keyed(job, table, KeyedTable(table.role, table.name, found.keys, found.matrix), rows.keys, rules)
    if rows.of_users is not None and has_user_rows:
        _add_per_user(table, rows.of_users, job.known_ids.frame("user"), rules)


def _key_values(field: T.StructField) -> Column:
    """Returns a key column as text, or as it is if it holds integers, which are quicker to send."""
    return column(field.name) if isinstance(field.dataType, T.IntegralType) else as_text(field)


def _require_few_enough(table: Table, rows: int) -> None:
    if rows > MOST_RULE_ROWS:
        raise InputError(
            f"{table.name} has {rows:,} rows, past the limit of {MOST_RULE_ROWS:,}. Score some groups at a time."
        )


def _groups_with_no_items(keys: DataFrame) -> DataFrame:
    """Returns a row with no item for each group. A sold-out "Leeds, North" must not get the stock of "Leeds"."""
    keys = keys.distinct()
    for name in keys.columns:
        keys = keys.where(~F.lower(F.trim(F.col(name).cast("string"))).isin(*MISSING))
    return keys.withColumn("item", F.lit(None))


def _value_column(table: Table) -> str | None:
    """Returns the name of a boost's or a pin's column of values. The other rules have none."""
    if table.role not in VALUE_COLUMNS:
        return None
    wanted = VALUE_COLUMNS[table.role]
    for name in table.frame.columns:
        if squeeze(name) == wanted:
            return name
    raise InputError(
        f'{table.name} ({table.role.flag}) has no column "{wanted}". Its columns are: {", ".join(table.frame.columns)}.'
    )


def _add_keyed(job: Job, table: Table, keyed: KeyedTable, fields: dict[str, T.StructField], rules: DriverRules) -> None:
    """Adds the rows that name no user. An allow or a deny for everyone needs no more than a flag per item."""
    general = np.flatnonzero((key_hashes(keyed.keys) == NO_VALUE).all(1))
    if fields:
        keyed = matched_to_users(job, table, keyed, fields, rules)
        log.info(f"{table.name} ({table.role.flag}) is by {' and '.join(each.name for each in fields.values())}")
    if table.role is TableRole.ALLOW and len(general):
        is_allowed = keyed.matrix[general].toarray()[0] != 0
        rules.keep_items(is_allowed)
    if table.role is TableRole.DENY and len(general):
        is_denied = keyed.matrix[general].toarray()[0] != 0
        rules.keep_items(~is_denied)
        rules.denied_to_all.append((table.name, keyed.matrix[general].indices))
    if table.role is TableRole.PIN:
        _require_not_denied(table, keyed.matrix.indices, job.scorer.item_ids, rules)
    if fields or table.role in VALUE_COLUMNS:
        rules.keyed.append(keyed)
        rules.key_fields = fields | rules.key_fields


def _add_per_user(table: Table, pairs: DataFrame, known_users: DataFrame, rules: DriverRules) -> None:
    if not rules.has_users and table.role is TableRole.ALLOW:
        raise InputError(
            f"{table.name} (--allow) is by user, and these lists have none. Give one for everyone, or by store."
        )
    if not rules.has_users:
        log.warning(f"these lists have no user, so the rows of {table.name} that name one do not apply.")
        return
    _require_known_users(table, pairs, known_users)
    user_table = UserTable(table.role, table.name)
    if table.role in VALUE_COLUMNS:
        values = collect(pairs.select("value").distinct().limit(_COMPARED_VALUES))
        if values:
            rule_values(user_table, values["value"])
    name = f"rule {len(rules.per_user)}"
    rules.per_user[name] = user_table
    rules.frames[name] = pairs


def _require_not_denied(table: Table, pinned: Ints, item_ids: Strings, rules: DriverRules) -> None:
    for name, denied in rules.denied_to_all:
        both = np.intersect1d(pinned, denied)
        if len(both):
            raise InputError(
                f'{table.name} (--pin) pins item "{item_ids[both[0]]}", which {name} (--deny) denies to everyone. '
                "Take it out of one of them."
            )


def _require_whole_allow(table: Table, found: Gathered, has_users: bool, item_ids: Strings) -> None:
    """Refuses a blank in an allow table, which could mean everyone, or be a row that lost its user."""
    blank = np.flatnonzero((key_hashes(found.keys) == NO_VALUE).any(1) | has_users)
    if table.role is TableRole.ALLOW and len(blank):
        what = "user" if has_users else " or ".join(found.keys.columns)
        example = [*item_ids[found.matrix[blank].indices[:1]], *found.unknown]
        raise InputError(
            f'{table.name} (--allow) has rows with no {what}, such as for item "{example[0]}", beside rows '
            f"with one. Give those items a row for each {what}, or take them out."
        )


def _require_known_items(table: Table, found: Gathered | None, others: Strings, catalogue: Vocabulary) -> None:
    """Refuses an allow table that has no known item. Any other may name only products that are still to come."""
    items = others
    shared = catalogue.count_known(others)
    if found:
        items = np.r_[found.unknown, others]
        shared += found.matrix.nnz
    if not shared and table.role is TableRole.ALLOW:
        raise InputError(
            f'no item in {table.name} (e.g. "{items[0]}") is in the model\'s catalogue (e.g. "{catalogue.ids[0]}"). '
            "Make the two id formats agree, or describe new items with --items."
        )
    if not shared:
        warn_of_unknown_items(table.name, items, catalogue)
    elif table.role is TableRole.PIN:
        new = items[catalogue.numbers(items) == UNKNOWN]
        if len(new):
            log.warning(
                f'{table.name} pins items that the model does not know, such as "{new[0]}". Describe them with --items.'
            )


def _require_known_users(table: Table, pairs: DataFrame, known_users: DataFrame) -> None:
    named = pairs.select(F.col("user").cast("string").alias("id")).distinct()
    if not named.join(known_users, "id", "left_semi").isEmpty():
        return
    some = named.orderBy("id").head(1)[0][0]
    example = known_users.head(1)[0][0]
    finding = f'no user in {table.name} (e.g. "{some}") is known to the model (e.g. "{example}").'
    if table.role is TableRole.ALLOW:
        raise InputError(f"{finding} Make the two id formats agree.")
    log.warning(f"{finding} They are taken as new.")


class _Path(str):
    """A text from the command line, which is never an id."""

    def __fspath__(self) -> str:
        return str.__str__(self)


def as_paths(groups: list[list[str]]) -> list[_Path]:
    return list(map(_Path, all_given(groups)))


def _rule(role: str, meaning: str, example: str) -> Rule:
    return Rule(
        "TABLE",
        f"{meaning}; for everyone, by a column of the users' table, or per user",
        example,
        as_paths,
        partial(_apply, role),
    )


ALLOW = _rule("allow", "only the items that are in every such table", "items.parquet")
DENY = _rule("deny", "never these items", "items.parquet")
BOOST = _rule("boost", "item and boost, a positive factor on the score", "boosts.parquet")
PIN = _rule("pin", "item and rank: the item takes that place, unless a rule excludes it", "pins.parquet")
