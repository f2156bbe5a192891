"""Cleaning one shard's events: returns, kinds that show no interest, copies, and users with far too many."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Bools, Floats, Ints, Strings
from sparkcf.core.clock import SMALLEST_DATE
from sparkcf.core.interactions import Interactions, PairArrays
from sparkcf.core.kinds import is_look, is_plain, kind_name, known_weight
from sparkcf.core.limits import MOST_EVENTS_PER_USER, MOST_KINDS
from sparkcf.dataset.cleaning.placeholders import busiest_users
from sparkcf.dataset.cleaning.rows import NO_ROWS, CleanRows, sorted_ids
from sparkcf.errors import InputError
from sparkcf.io.cells import TableSchema, parse_numbers, parse_times
from sparkcf.io.values import canonical


@dataclass(frozen=True)
class EventSchema(TableSchema):
    table: str = "the events table"
    role: str = "events"
    kind_column: str | None = None
    amount_column: str | None = None
    thousands: str = ""
    zero_is_event: bool = True  # whether an amount of 0 says only that nothing was bought
    weights: Mapping[str, float | None] = field(default_factory=dict)  # of the kinds, as stated; None: to be learnt
    has_baskets: bool = False
    # These two are counted beforehand: the guests would all meet in one shard, and the others need not travel.
    guests: int = 0
    passed_over: int = 0


def clean_events(table: pa.Table | None, schema: EventSchema | None) -> CleanRows:
    if table is None or schema is None:
        return NO_ROWS
    users, items = factorize(table["user"]), factorize(table["item"])
    named, returned = (users[1] != "")[users[0]] & (items[1] != "")[items[0]], np.zeros(len(table), bool)
    arrays, time_fault, day_first = {"ratings": np.full(len(table), np.nan, np.float32)}, None, None
    kinds, weights, looks = _kinds(table, arrays, schema)
    if "amount" in table.column_names:
        where = f'column "{schema.amount_column}" of {schema.table}'
        amounts = parse_numbers(table["amount"], where, schema.thousands)
        returned = named & ~looks & (weights >= 0) & (amounts < 0 if schema.zero_is_event else amounts <= 0)
        arrays["amounts"] = np.where(amounts > 0, np.maximum(amounts, 1e-30), np.nan).astype(np.float32)
    if "basket" in table.column_names:
        arrays["baskets"] = table["basket"].fill_null(0).to_numpy().astype(np.uint32)
    if "time" in table.column_names:
        try:
            arrays["times"], day_first = parse_times(table["time"], schema)
        except InputError as error:  # another shard may show which part of a date is the day
            time_fault = str(error)
    counted = named & ~returned
    user_ids, item_ids, every = _among(counted & (weights > 0), users, items, arrays)
    once = _without_copies(every)
    events, capped = _capped(once)
    no_interest = np.bincount(arrays["kinds"][counted & (weights <= 0)]) if kinds else np.zeros(0)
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
        copies=len(every.items) - len(once.items),
        no_interest={name: int(count) for name, count in zip(kinds, no_interest) if count},
        dislikes=CleanRows(*_among(named & (weights < 0), users, items, {"ratings": arrays["ratings"]})),
        busiest=busiest_users(every.rows, user_ids, every.items),
        item_rows=np.bincount(every.items, minlength=len(item_ids)),
    )


def require_few_kinds(count: int, schema: EventSchema) -> None:
    if count > MOST_KINDS:
        raise InputError(
            f'column "{schema.kind_column}" of {schema.table} has more than {MOST_KINDS} values, which are too many '
            "for kinds of event, such as view and purchase. Name another column with --event-col, or "
            f"--set {schema.role}.ignore={schema.kind_column}"
        )


def require_plain_kinds(names: Iterable[str], schema: EventSchema, remedy: str = "Say which") -> None:
    """`names` are the kinds that would be left out, or taken for dislikes."""
    unclear = sorted(name for name in names if name not in schema.weights and not is_plain(name))
    if not unclear:
        return
    listed = ", ".join(f'"{name}"' for name in unclear)
    learnt = " ".join(f"--set {shlex.quote(f'kinds.{name}=auto')}" for name in unclear)
    ignored, disliked = (shlex.quote(f"kinds.{unclear[0]}={weight}") for weight in (0, -1))
    raise InputError(
        f'column "{schema.kind_column}" of {schema.table} holds {listed}, which may or may not show interest. '
        f"{remedy}: {learnt} for interest, whose weight is then learnt (or --set {ignored} to leave a kind's rows out, "
        f"or --set {disliked} for a dislike)."
    )


def _kinds(table: pa.Table, arrays: PairArrays, schema: EventSchema) -> tuple[tuple[str, ...], Floats, Bools]:
    """It adds the rows' kinds to `arrays`. Returns their names, each row's sign, and whether it is a look."""
    if "kind" not in table.column_names:
        return (), np.ones(len(table), np.int8), np.zeros(len(table), bool)
    codes, distinct = factorize(table["kind"])
    names, numbers = np.unique(canonical(pd.Series(distinct).map(kind_name)), return_inverse=True)
    require_few_kinds(len(names), schema)
    arrays["kinds"] = numbers.astype(np.uint8)[codes]
    known = [schema.weights.get(name, known_weight(spelt)) for name, spelt in zip(names[numbers], distinct)]
    signs = np.sign([1 if weight is None else weight for weight in known]).astype(np.int8)
    return tuple(names), signs[codes], np.array(list(map(is_look, distinct)))[codes]


def _among(
    keep: Bools, users: tuple[Ints, Strings], items: tuple[Ints, Strings], arrays: PairArrays
) -> tuple[Strings, Strings, Interactions]:
    kept = np.flatnonzero(keep)
    (rows, user_ids), (columns, item_ids) = (sorted_ids(codes[kept], ids) for codes, ids in (users, items))
    arrays = {name: values[kept] for name, values in arrays.items()}
    return user_ids, item_ids, Interactions.ordered(rows, columns, (len(user_ids), len(item_ids)), arrays)


def _without_copies(events: Interactions) -> Interactions:
    """Equal rows are one event that arrived twice, unless the times are too coarse to tell two events apart."""
    if events.times is None or not ((events.times >= SMALLEST_DATE) & (events.times % 3600 > 0)).any():
        return events
    return events.kept(~events.is_copy)


def _capped(events: Interactions) -> tuple[Interactions, tuple[int, int]]:
    """Each pair keeps an event, so that what a user has seen stays known."""
    if not len(heavy := np.flatnonzero(events.counts > MOST_EVENTS_PER_USER)):
        return events, (0, 0)
    kept = np.r_[events.opens_pair[1:], True] | np.repeat(events.counts <= MOST_EVENTS_PER_USER, events.counts)
    times = np.zeros(len(kept)) if events.times is None else np.nan_to_num(events.times, nan=-np.inf)
    for start, stop in zip(events.indptr[heavy], events.indptr[heavy + 1]):
        kept[start + np.argsort(times[start:stop], kind="stable")[-MOST_EVENTS_PER_USER:]] = True
    return events.kept(kept), (len(heavy), int((~kept).sum()))
