"""Ids that are none: one that stands for everyone who lacks one, a list of items in a cell, and a time."""

import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Ints, Strings
from sparkcf.core.limits import MOST_EVENTS_PER_USER
from sparkcf.errors import InputError
from sparkcf.io.cells import TableSchema
from sparkcf.io.values import DOUBTFUL_IDS

_NUMBERS_FOR_NONE = ("0", "-1", "-999", "-9999", "0.0", "-1.0")
_DOUBTFUL_IDS = frozenset(DOUBTFUL_IDS)


class BusyId(NamedTuple):
    rows: int
    id: str
    is_crawler: bool = False  # it has very many rows, and no taste for what others choose


def busiest_users(users: Ints, user_ids: Strings, items: Ints) -> list[BusyId]:
    """Returns the two users with the most rows, and any whose id is a word such as `guest`."""
    counts = np.bincount(users, minlength=len(user_ids))

    def is_crawler(user: int) -> bool:
        if not MOST_EVENTS_PER_USER < counts[user] < len(users):
            return False
        mine = np.bincount(items[users == user], minlength=items.max() + 1)
        theirs = np.bincount(items) - mine
        own = mine - mine.mean()
        others = theirs - theirs.mean()
        return bool(own @ others <= 0.5 * np.linalg.norm(own) * np.linalg.norm(others))

    return [BusyId(int(counts[each]), user_ids[each], is_crawler(each)) for each in _suspects(user_ids, counts)]


def leading(users: list[BusyId]) -> list[BusyId]:
    """Returns the busiest among several shards' `busiest_users`."""
    places = _suspects(np.array([each.id for each in users], object), np.array([each.rows for each in users]))
    return [users[place] for place in places]


def _suspects(ids: Strings, rows: Ints) -> list[int]:
    doubtful = [place for place, id_ in enumerate(ids) if id_.lower() in _DOUBTFUL_IDS]
    busiest = np.argsort(-rows, kind="stable")[:2].tolist()
    return sorted({*busiest, *doubtful})


def require_real_ids(
    users: list[BusyId], user_count: int, item_ids: Strings, item_rows: Ints, repeats: float, schema: TableSchema
) -> None:
    """Refuses an id that stands for none, and item ids that are times or lists.

    `repeats` is the most rows that can repeat a pair. Guests who share an id do; someone who rates all does not.
    """
    rows = int(item_rows.sum())
    if schema.missing_ids != []:
        items = [BusyId(int(item_rows[each]), item_ids[each]) for each in _suspects(item_ids, item_rows)]
        _refuse_placeholders("user", users, user_count, rows, repeats, item_ids, schema)
        _refuse_placeholders("item", items, len(item_ids), rows, repeats, item_ids, schema)
    some = pd.Series(np.sort(item_ids[:5000]))
    _refuse_times(some, schema)
    if schema.may_list_items and len(item_ids) > rows / 3:
        _refuse_lists(some, schema)


def _refuse_placeholders(
    side: str, suspects: list[BusyId], id_count: int, rows: int, repeats: float, item_ids: Strings, schema: TableSchema
) -> None:
    for suspect in suspects:
        others = max((each.rows for each in suspects if each is not suspect), default=0)
        is_most = suspect.rows > max(rows / 2, 10 * others, 50)
        is_marker = suspect.id in _NUMBERS_FOR_NONE and max(3 * others, 10) < suspect.rows < 10 * repeats
        is_word = suspect.id.lower() in _DOUBTFUL_IDS and suspect.rows > max(2 * (rows - suspect.rows) / id_count, 10)
        if is_word or ((is_most or is_marker) and not suspect.is_crawler):
            is_both = not is_word and (side == "item" or suspect.id in item_ids)
            spelt = f"{side}:{suspect.id}" if is_both else suspect.id
            raise InputError(
                f'the {side} "{suspect.id}" has {suspect.rows:,} of the {rows:,} rows of {schema.table}. If the '
                f"export lost these ids, mend it. If it stands for no {side}: {schema.declaring([spelt])}"
            )


def _refuse_times(item_ids: pd.Series, schema: TableSchema) -> None:
    if item_ids.str.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d").all():
        raise InputError(
            f'the item ids of {schema.table} are times, such as "{item_ids[0]}". Name the right column with '
            f"--item-col, or put {schema.role}.columns in the file's order."
        )


def _refuse_lists(item_ids: pd.Series, schema: TableSchema) -> None:
    sign = _separator_of_items(item_ids)
    if not sign:
        return
    example = item_ids[item_ids.str.contains(sign, regex=False)].iloc[0]
    option = f"{schema.role}.item_separator="
    raise InputError(
        f'{schema.table} has several items in one cell, such as "{example[:60]}". To make a row of each: '
        f"--set {shlex.quote(option + sign)} (or {option}, if that is one id)."
    )


def _separator_of_items(cells: pd.Series) -> str | None:
    """Returns the sign between the members, if the cells are lists of items.

    The members of lists recur, and in varying places. The words of titles do too, but hold no digit.
    """
    for sign in "|;, ":
        lists = cells[cells.str.contains(sign, regex=False)]
        if len(lists) < max(0.3 * len(cells), 2):
            continue
        members = lists.str.strip("[]").str.split(sign, regex=False).explode().str.strip(" '\"")
        places = members.groupby(level=0).cumcount().groupby(members.to_numpy()).nunique()
        are_ids = sign != " " or members.str.contains(r"\d").mean() >= 0.9
        if are_ids and (members.map(places > 1).mean() >= 0.3 or len(members) >= 6 * len(lists)):
            return sign
    return None
