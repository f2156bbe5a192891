"""Checking the fields of a live request. Each error names its field."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, timezone
from decimal import Decimal
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import pandas as pd

from sparkcf.core.limits import LARGEST_RATING
from sparkcf.errors import InputError, unknown_name
from sparkcf.features.separators import BAR
from sparkcf.io.names import squeeze
from sparkcf.live.limits import MOST_ATTRIBUTES, MOST_CHARACTERS, MOST_EVENTS, MOST_TOP_K

_WHOLE_NUMBER = re.compile(r"([-+]?[0-9]+)(\.0*)?")
_EVENT_FIELDS = ("item", "timestamp", "event", "quantity", "rating")
_LONGEST_DECIMAL = 1e38  # of Spark's
_LARGEST_TIME = 1e20  # in nanoseconds, that is after the year 5000


class Event(NamedTuple):
    """The names are those of a block's columns."""

    item: str
    time: float | None = None
    kind: str | None = None
    amount: float | None = None
    rating: float | None = None


def id_text(value: object, field: str, is_numeric: bool) -> str:
    """Returns the id as the model spells it. Where the model's ids are numbers, "007" and "7.0" are 7."""
    if isinstance(value, str):
        text = _text(value, field).strip()
        number = _WHOLE_NUMBER.fullmatch(text) if is_numeric else None
        if text:
            return str(int(number[1])) if number else text
    elif _is_number(value):
        return _number_text(value)
    raise _wrong(field, value, "an id: a number, or text")


def id_texts(values: object, field: str, most: int, is_numeric: bool) -> list[str]:
    return [id_text(value, f"an item of {field}", is_numeric) for value in _members(values, field, most)]


def checked_events(events: object, items_are_numeric: bool) -> list[Event]:
    members = _members(events, "events", MOST_EVENTS)
    return [_event(event, f"events[{place}]", items_are_numeric) for place, event in enumerate(members)]


def checked_attributes(attributes: object) -> dict[str, str]:
    """Returns the values as a table's cells, by squeezed name. None or NaN leaves the stored value as it is."""
    if attributes is None:
        return {}
    if not isinstance(attributes, Mapping):
        raise _wrong("attributes", attributes, 'names with values, such as {"store": "north"}')
    cells = {}
    for name in _members(attributes.keys(), "attributes", MOST_ATTRIBUTES):
        field = f"attributes.{_text(name, 'a name in attributes')[:40]}"
        value = attributes[name]
        is_missing = value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value))
        if not is_missing:
            is_set = isinstance(value, Iterable) and not isinstance(value, str)
            members = _members(value, field, MOST_ATTRIBUTES) if is_set else [value]
            cells[squeeze(str(name))] = BAR.join(_cell(member, field) for member in members)
    return cells


def checked_top_k(top_k: object) -> int:
    if not isinstance(top_k, Integral) or isinstance(top_k, bool) or not 1 <= int(top_k) <= MOST_TOP_K:
        raise _wrong("top_k", top_k, f"a whole number from 1 to {MOST_TOP_K:,}")
    return int(top_k)


def checked_switch(value: object, field: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _wrong(field, value, "true or false")
    return bool(value)


def checked_choice(value: object, field: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise _wrong(field, value, " or ".join(f'"{choice}"' for choice in choices))
    return value


def _event(event: object, field: str, items_are_numeric: bool) -> Event:
    if not isinstance(event, Mapping):
        return Event(id_text(event, field, items_are_numeric))
    for name in event:
        if name not in _EVENT_FIELDS:
            raise unknown_name(f"field of {field},", ascii(name)[:40].strip("'"), _EVENT_FIELDS)
    item, time, kind, amount, rating = map(event.get, _EVENT_FIELDS)
    return Event(
        item=id_text(item, f"{field}.item", items_are_numeric),
        time=None if time is None else _seconds(time, f"{field}.timestamp"),
        kind=None if kind is None else _cell(kind, f"{field}.event"),
        amount=None if amount is None else _number(amount, f"{field}.quantity"),
        rating=None if rating is None else _number(rating, f"{field}.rating"),
    )


def _seconds(value: object, field: str) -> float:
    """Returns a count since 1970, whose unit the core tells by its size. A time with no zone is in UTC."""
    moment = value
    if isinstance(value, str):
        with suppress(ValueError):
            moment = datetime.fromisoformat(value.strip().replace("Z", "+00:00"))
        with suppress(ValueError):
            moment = float(value)
    with suppress(ValueError, OverflowError):
        if isinstance(moment, datetime):
            return (moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)).timestamp()
    if _is_number(moment, _LARGEST_TIME):
        return float(moment)
    raise _wrong(field, value, 'seconds since 1970, or a time such as "2024-01-31T12:00:00Z"')


def _members(values: object, field: str, most: int) -> list[object]:
    if values is None:
        return []
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping | pd.DataFrame):
        raise _wrong(field, values, "a list")
    members = list(islice(values, most + 1))
    if len(members) > most:
        raise InputError(f"{field} has over {most:,} entries, which is the limit. Send fewer.")
    return members


def _cell(value: object, field: str) -> str:
    """Returns the value as Spark writes it."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, date):
        return str(value)
    if _is_number(value):
        return _number_text(value)
    return _text(value, field)


def _text(value: object, field: str) -> str:
    with suppress(UnicodeEncodeError):  # JSON can spell half a character
        if isinstance(value, str) and len(value) <= MOST_CHARACTERS:
            return value.encode().decode()
    raise _wrong(field, value, f"text of at most {MOST_CHARACTERS:,} characters")


def _number(value: object, field: str) -> float:
    if not _is_number(value, LARGEST_RATING):
        raise _wrong(field, value, "a number")
    return float(value)


def _is_number(value: Any, largest: float = _LONGEST_DECIMAL) -> TypeGuard[float]:
    if not isinstance(value, int | float | np.integer | np.floating | Decimal) or isinstance(value, bool):
        return False
    return bool(value == value and -largest <= value <= largest)


def _number_text(number: float) -> str:
    whole = int(number)
    return str(whole if whole == number else number)


def _wrong(field: str, value: object, wanted: str) -> InputError:
    is_brief = value is None or isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 1e20)
    shown = ascii(value[:40] if isinstance(value, str) else value) if is_brief else f"a {type(value).__name__}"
    return InputError(f"{field} is {shown}, but must be {wanted}.")
