"""Cleaning one shard's events: returns, rows with no item, and users with far too many."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.core.arrays import Ints
from sparkcf.core.goal import kind_name
from sparkcf.core.interactions import Interactions
from sparkcf.data.cells import TableSchema, parse_numbers, parse_times
from sparkcf.data.encoding import canonical
from sparkcf.data.limits import MOST_EVENTS_PER_USER, MOST_KINDS
from sparkcf.data.rows import NO_ROWS, CleanRows, sorted_ids
from sparkcf.engine.shard_tables import factorize
from sparkcf.errors import InputError


@dataclass(frozen=True)
class EventSchema(TableSchema):
    table: str = "the events table"
    role: str = "events"
    kind_column: str | None = None
    amount_column: str | None = None
    guests: int = 0  # rows with no user, which would all meet in one shard and so are counted beforehand


def clean_events(table: pa.Table | None, schema: EventSchema | None) -> CleanRows:
    if table is None or schema is None:
        return NO_ROWS
    (users, user_ids), (items, item_ids) = factorize(table["user"]), factorize(table["item"])
    named, returned = (user_ids != "")[users] & (item_ids != "")[items], np.zeros(len(users), bool)
    arrays, time_fault, day_first = {"ratings": np.full(len(users), np.nan, np.float32)}, None, None
    kinds: tuple[str, ...] = ()
    if "amount" in table.column_names:
        amounts = parse_numbers(table["amount"], f'column "{schema.amount_column}" of {schema.table}')
        arrays["amounts"], returned = np.maximum(amounts, 1e-30).astype(np.float32), named & (amounts <= 0)
    if "kind" in table.column_names:
        arrays["kinds"], kinds = _kinds(table["kind"], schema)
    if "time" in table.column_names:
        try:
            arrays["times"], day_first = parse_times(table["time"], schema)
        except InputError as error:  # another shard may show which part of a date is the day
            time_fault = str(error)
    kept = np.flatnonzero(named & ~returned)
    (users, user_ids), (items, item_ids) = sorted_ids(users[kept], user_ids), sorted_ids(items[kept], item_ids)
    arrays = {name: values[kept] for name, values in arrays.items()}
    events, capped = _capped(Interactions.ordered(users, items, (len(user_ids), len(item_ids)), arrays))
    return CleanRows(
        user_ids,
        item_ids,
        events,
        dropped=int((~named).sum()),
        repeats=int((~events.opens_pair).sum()),
        time_fault=time_fault,
        day_first=day_first,
        kinds=kinds,
        returns=int(returned.sum()),
        capped=capped,
    )


def require_few_kinds(count: int, schema: EventSchema) -> None:
    if count > MOST_KINDS:
        raise InputError(
            f'column "{schema.kind_column}" of {schema.table} has more than {MOST_KINDS} values, which are too many '
            "for kinds of event, such as view and purchase. Name another column with --event-col, or rename this one."
        )


def _kinds(column: pa.ChunkedArray, schema: EventSchema) -> tuple[Ints, tuple[str, ...]]:
    codes, spelt = factorize(column)
    names, numbers = np.unique(canonical(pd.Series(spelt).map(kind_name)), return_inverse=True)
    require_few_kinds(len(names), schema)
    return numbers.astype(np.uint8)[codes], tuple(names)


def _capped(events: Interactions) -> tuple[Interactions, tuple[int, int]]:
    """Each pair keeps an event, so that what a user has seen stays known."""
    if not len(heavy := np.flatnonzero(events.counts > MOST_EVENTS_PER_USER)):
        return events, (0, 0)
    kept = np.r_[events.opens_pair[1:], True] | np.repeat(events.counts <= MOST_EVENTS_PER_USER, events.counts)
    times = np.zeros(len(kept)) if events.times is None else np.nan_to_num(events.times, nan=-np.inf)
    for start, stop in zip(events.indptr[heavy], events.indptr[heavy + 1]):
        kept[start + np.argsort(times[start:stop], kind="stable")[-MOST_EVENTS_PER_USER:]] = True
    return events.kept(kept), (len(heavy), int((~kept).sum()))
