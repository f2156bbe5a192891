"""A rule that is meant for some users, by a column that it does not read, would silently hold for everyone."""

import logging
import re
from collections.abc import Collection

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.core.kinds import words_of
from sparkcf.errors import InputError
from sparkcf.io.decimal_ids import plain_decimal
from sparkcf.io.expressions import column
from sparkcf.io.names import is_row_number, squeeze
from sparkcf.io.table import Table

log = logging.getLogger(__name__)

_PEOPLE = re.compile(r"user|customer|member|account|\b(shopper|buyer|client|visitor|household|subscriber)( id)?$")
_GROUPS = re.compile(r"\b(store|shop|branch|outlet|region|market|segment|tier|territory|site)( id| code| name| no)?$")
# Small whole numbers are also many shops' user ids, so only its name shows that a column counts something.
_QUANTITIES = re.compile("stock|inventory|quantity|qty|units|count$|amount|price|onhand|available")


def names_a_group(name: str) -> bool:
    return bool(_GROUPS.search(words_of(name)))


def names_whom(name: str) -> bool:
    return names_a_group(name) or bool(_PEOPLE.search(words_of(name)))


def require_no_unread_key(
    table: Table, item: str, read: Collection[str], known_users: DataFrame, is_keyed: bool
) -> None:
    """Refuses a rule with no user column, if a column that it does not read may say whom each row is for."""
    ignored = set(map(squeeze, (*(table.options.ignore or ()), *read)))
    for field in table.frame.schema:
        name = field.name
        words = words_of(name)
        if squeeze(name) in ignored or is_row_number(name):
            continue
        as_users = f"Name it with --user-col (in Python, rename it user_id, or drop it). {ignoring(table, name)}"
        if _PEOPLE.search(words):
            raise InputError(f'column "{name}" of {table.name} may be its users. {as_users}')
        if _QUANTITIES.search(squeeze(name)) or not isinstance(field.dataType, T.NumericType | T.StringType):
            continue
        if is_keyed and not names_a_group(name):
            continue
        known_share, values, varies, is_text = _evidence(table, item, name, known_users)
        is_group = names_a_group(name) and values > 1
        if known_share >= 0.5 and varies and not is_group:
            raise InputError(
                f'column "{name}" of {table.name} holds known user ids, and items repeat with different ones, so the '
                f"rule looks like one per user. {as_users}"
            )
        # An item may be denied for several reasons, and denying it to all harms nobody.
        if is_group or (varies and table.role != "deny"):
            raise InputError(
                f'{table.name} looks like a rule for each "{name}", but the users\' table has no such column, so it '
                f"would hold for every user. Give each user's {name} with --users. {ignoring(table, name)}"
            )
        if known_share >= 0.5 and is_text and table.role != "deny":  # numbers match ids by chance, but text does not
            raise InputError(f'column "{name}" of {table.name} holds known user ids. {as_users}')
        if known_share >= 0.5:
            log.warning(
                f'{table.name} is taken as a rule for everyone, though column "{name}" holds known user ids. '
                f"If it is the users, name it with --user-col. {ignoring(table, name)}"
            )


def ignoring(table: Table, name: str) -> str:
    return f"If the rule is for everyone: {table.options.ignoring(table.role, [name])}"


def _evidence(table: Table, item: str, name: str, known_users: DataFrame) -> tuple[float, int, bool, bool]:
    """Returns the share of the values that are users, their number, whether an item has two, and if any is text."""
    pairs = table.frame.select(column(item).alias("item"), plain_decimal(column(name)).alias("id")).dropna().distinct()
    known = known_users.select(plain_decimal(F.col("id")).alias("id"), F.col("id").alias("user"))
    counts = pairs.join(known, "id", "left").agg(
        *map(F.count_distinct, ("user", "id", "item")),
        F.count_distinct("item", "id"),
        F.max(F.col("user").rlike(r"\p{L}")),
    )
    users, values, items, distinct_pairs, is_text = counts.collect()[0]
    return users / max(values, 1), values, distinct_pairs > items, bool(is_text)
