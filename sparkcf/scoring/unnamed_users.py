"""A per-user rule whose user column has an unusual name would silently hold for everyone."""

import logging
import re

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.data import decimals
from sparkcf.data.columns import column, squeeze
from sparkcf.data.options import Table
from sparkcf.errors import InputError

log = logging.getLogger(__name__)

_PEOPLE = re.compile("user|customer|member|account")
# Small whole numbers are also many shops' user ids, so only its name shows that a column counts something.
_QUANTITIES = re.compile("stock|inventory|quantity|qty|units|count$|amount|price|onhand|available")


def require_no_user_column(table: Table, item: str, known_users: DataFrame) -> None:
    """Refuse a column that holds known users and varies within an item. Warn of one that only may be the users."""
    remedy = "Name it with --user-col (in Python, rename it user_id), or drop it."
    for field in table.frame.schema:
        name, words = field.name, squeeze(field.name)
        if name != item and _PEOPLE.search(words):
            raise InputError(f'column "{name}" of {table.name} may be its users. {remedy}')
        if name == item or _QUANTITIES.search(words) or not isinstance(field.dataType, T.NumericType | T.StringType):
            continue
        known_share, varies = _evidence(table, item, name, known_users)
        if known_share >= 0.5 and varies:
            raise InputError(
                f'column "{name}" of {table.name} holds known user ids, and items repeat with different ones, so the '
                f"rule looks like one per user. {remedy}"
            )
        if known_share >= 0.5 or (known_share and varies):
            log.warning(
                f'{table.name} is taken as a rule for everyone, though column "{name}" holds known user ids. '
                "If it is the users, name it with --user-col."
            )


def _evidence(table: Table, item: str, name: str, known_users: DataFrame) -> tuple[float, bool]:
    """The share of the column's values that are known users, and whether any item has two of them."""
    pairs = table.frame.select(column(item).alias("item"), decimals.plain(column(name)).alias("id")).dropna().distinct()
    known = known_users.select(decimals.plain(F.col("id")).alias("id"), F.col("id").alias("user"))
    counts = pairs.join(known, "id", "left").agg(
        *map(F.count_distinct, ("user", "id", "item")), F.count_distinct("item", "id")
    )
    users, values, items, distinct_pairs = counts.collect()[0]
    return users / max(values, 1), distinct_pairs > items
