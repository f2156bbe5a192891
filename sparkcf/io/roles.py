"""What a table is for, and what a column holds."""

from enum import Enum
from typing import Literal, TypeAlias

Side: TypeAlias = Literal["user", "item"]
ColumnRole: TypeAlias = Literal["user", "item", "rating", "time", "event", "amount", "label", "basket", "value"]
SIDES: tuple[Side, Side] = ("user", "item")


class TableRole(str, Enum):
    """What a table is for. The value is its Python keyword, and the first part of its options' names."""

    RATINGS = "ratings"
    EVENTS = "events"
    USERS = "users"
    ITEMS = "items"
    USER_KERNEL = "user_kernel"
    ITEM_KERNEL = "item_kernel"
    FEATURES = "features"
    PAIRS = "pairs"
    TEST = "test"
    FOR_USERS = "for_users"
    FOR_ITEMS = "for_items"
    ALLOW = "allow"
    DENY = "deny"
    BOOST = "boost"
    PIN = "pin"
    FOR_BASKETS = "for_baskets"
    LISTS = "lists"

    def __str__(self) -> str:
        return self.value

    @property
    def flag(self) -> str:
        return "--" + self.value.replace("_", "-")

    @property
    def sides(self) -> tuple[Side, ...]:
        """Returns the sides whose ids the table can hold."""
        return tuple(side for side in SIDES if side in self.value) or SIDES

    @property
    def has_interactions(self) -> bool:
        return self in (TableRole.RATINGS, TableRole.EVENTS, TableRole.TEST)

    @property
    def has_attributes(self) -> bool:
        return self in (TableRole.USERS, TableRole.ITEMS)

    @property
    def is_kernel(self) -> bool:
        return self in (TableRole.USER_KERNEL, TableRole.ITEM_KERNEL)

    @property
    def is_rule(self) -> bool:
        return self in (TableRole.ALLOW, TableRole.DENY, TableRole.BOOST, TableRole.PIN)


ROLES = tuple(map(str, TableRole))
