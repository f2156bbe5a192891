"""A block of users: all their rows, as Arrow tables by name. A table that has no row for them is absent.

Besides the tables below, each rule that names users has one: `user`, `item` and perhaps `value`.
So has each table of features that names users, as its `FeatureSchema` describes.
"""

from collections.abc import Mapping
from typing import TypeAlias

import pyarrow as pa

from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Strings

Block: TypeAlias = Mapping[str, pa.Table]

STORED = "stored"  # a version's rows, as `store.formats.user_rows` lays them out
LATE_RATINGS = "ratings"  # user, item, rating, and perhaps time
LATE_EVENTS = "events"  # user, item, and perhaps time, kind, amount and value
LATE_USERS = "users"  # id, and a column of text for each attribute
LATE_ITEMS = "items"  # likewise; it is the same for every block, so only `ScoringModel.of` reads it
LATE_KEYS = "keys"  # the user, and the key columns that came with --users
FOR_USERS = "for_users"  # user: only these get lists
BASKETS = "baskets"  # basket, user, a list of items, and key_NAME for each key column that baskets have themselves


def wanted_users(block: Block) -> Strings | None:
    """Returns the distinct ids of the users who were asked for, or None if the block has no such table."""
    if FOR_USERS not in block:
        return None
    _, ids = factorize(block[FOR_USERS]["user"])
    return ids
