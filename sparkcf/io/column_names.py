"""Finding a table's columns by the names that the user gave, or by their usual ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from sparkcf.errors import InputError
from sparkcf.io import values
from sparkcf.io.expressions import as_text
from sparkcf.io.names import spellings, squeeze
from sparkcf.io.roles import ColumnRole, Side, TableRole
from sparkcf.io.table import Table

USUAL_NAMES: dict[ColumnRole, tuple[str, ...]] = {
    "user": ("userid", "user", "customerid", "uid", "visitorid"),
    "item": ("itemid", "movieid", "item", "productid", "movie"),
    "rating": ("rating", "ratings", "stars"),
    "time": (
        "timestamp",
        "time",
        "ratedat",
        "date",
        "datetime",
        "ts",
        "eventtime",
        "eventtimestamp",
        "eventdate",
        "createdat",
    ),
    "event": ("event", "eventtype", "action"),
    "amount": ("quantity", "count", "plays", "hours", "amount", "qty", "playcount"),
    "label": (),  # only its values tell
    "basket": (
        "basketid",
        "orderid",
        "invoiceno",
        "invoiceid",
        "invoice",
        "receiptid",
        "cartid",
        "transactionid",
        "basket",
        "sessionid",
        "visitid",
    ),
    "value": (),  # only the user can say which money counts
}
_STARTS_OF_FEATURES = ("validfrom", "effectivefrom", "effectivedate", "startdate", "asof", "asofdate", "updatedat")
SIMILARITY = "similarity"


@dataclass(frozen=True)
class ColumnNames:
    """The names that the user gave, if any."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    time: str | None = None
    event: str | None = None
    amount: str | None = None
    label: str | None = None
    basket: str | None = None
    value: str | None = None
    binding: bool = True  # whether a table of ratings or events must use them
    decimal: tuple[Side, ...] = ()  # whose ids the training table held as decimals
    own_ids: tuple[tuple[str, str], ...] = ()  # a role, and the id column that was named for it in training

    def named(self) -> dict[str, str]:
        return {meaning: getattr(self, meaning) for meaning in USUAL_NAMES if getattr(self, meaning)}

    def candidates(self, meaning: ColumnRole, role: TableRole, own_id: str | None = None) -> list[str]:
        """Returns the names to look for, best first."""
        given = getattr(self, meaning)
        if (role.is_rule or role is TableRole.FEATURES) and meaning != "item":  # their option `id` names the items
            own_id = None
        if own_id or (given and role in (TableRole.RATINGS, TableRole.EVENTS) and self.binding):
            return [own_id or given]
        known = [name for name in (dict(self.own_ids).get(role), given) if name]
        usual = list(USUAL_NAMES[meaning])
        if role is TableRole.FEATURES and meaning == "time":
            usual += _STARTS_OF_FEATURES
        if len(role.sides) == 1:
            usual.append("id")
        usual.sort(key=lambda name: name == "visitorid")  # last, since beside a user's id it is only a cookie
        return known + usual

    def find(self, table: Table, meaning: ColumnRole) -> str | None:
        """Returns the table's column that has this meaning, if there is one."""
        ignored = table.options.ignored
        names = [name for name in table.frame.columns if squeeze(name) not in ignored]
        for spelling, wanted in product(range(3), self.candidates(meaning, table.role, table.options.id)):
            matches = [name for name in names if spellings(name)[spelling] == squeeze(wanted)]
            if len(matches) > 1 and sum(name.lower() == wanted.lower() for name in names) != 1:
                raise InputError(
                    f"{table.name} has several {meaning} columns ({', '.join(matches)}). "
                    f"Name one with --{meaning}-col, or remove one."
                )
            if matches:
                return next((name for name in matches if name.lower() == wanted.lower()), matches[0])
        return None

    def require(self, table: Table, meaning: ColumnRole) -> str:
        if name := self.find(table, meaning):
            return name
        if table.role.has_interactions and meaning in ("item", "rating") and not self.find(table, "rating"):
            refuse_matrix(table.name, _first_rows(table))
        given = table.options.id or getattr(self, meaning)
        remedy = f"--set {table.role}.id=NAME" if table.role.has_attributes else f"--{meaning}-col"
        if meaning == "rating" and table.role is TableRole.RATINGS:
            remedy += ", or give a table with no ratings as --events"
        raise InputError(
            f"{table.name} has no {meaning} column{f' named {given!r}' if given else ''}. "
            f"Its columns are: {', '.join(table.frame.columns)}. Name the right one with {remedy}."
        )


def _first_rows(table: Table) -> list[list[str]]:
    rows = table.frame.select([as_text(each) for each in table.frame.schema]).head(50)
    return [[cell or "" for cell in row] for row in rows]


def refuse_matrix(name: str, rows: Sequence[Sequence[str]]) -> None:
    """Refuses a table whose first rows have at most one key, and many columns of small numbers."""
    cells = pd.DataFrame(rows).apply(values.tidy)
    if len(cells) < 2 or cells.shape[1] < 5:
        return
    numbers = cells.apply(values.numbers)
    unlike = ((cells != "") & ~(np.abs(numbers) <= 100)).any()
    key = unlike.idxmax()
    keyless = not unlike.any() and cells.shape[1] >= 10
    if keyless or (unlike.sum() <= 1 and cells[key].is_unique):
        raise InputError(
            f"{name} is a matrix, with a column for each item or user, but sparkcf needs one row per rating: user, "
            "item, rating. Unpivot it first, with pandas' melt or Spark's unpivot."
        )
