"""Cleaning one shard's events: returns, kinds that show no interest, copies, and users with far too many."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Bools, Ints
from sparkcf.core.clock import SMALLEST_DATE
from sparkcf.core.interactions import Interactions, PairArrays
from sparkcf.core.kinds import is_look, is_plain, kind_name, known_weight
from sparkcf.core.limits import MOST_EVENTS_PER_USER, MOST_KINDS
from sparkcf.dataset.cleaning.placeholders import busiest_users
from sparkcf.dataset.cleaning.rows import NO_ROWS, CleanRows, CodedIds, sorted_ids
from sparkcf.errors import InputError
from sparkcf.features.few_texts import Texts, cached_for_few_texts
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
    value_column: str | None = None
    value_thousands: str = ""
    adds_copies_values: bool = False  # in a test, whose money is what its rows add up to
    # These two are counted beforehand: the guests would all meet in one shard, and the others need not travel.
    guests: int = 0
    passed_over: int = 0


class _Kinds(NamedTuple):
    """A table's column of kinds. Each array has a value per row."""

    names: tuple[str, ...]
    numbers: Ints | None  # None if there is no such column
    signs: Ints  # 1 for interest, 0 for none, and -1 for a dislike
    is_look: Bools  # such as a view, of which there can be no return


def clean_events(table: pa.Table | None, schema: EventSchema | None) -> CleanRows:
    """Returns the events that show interest, with the dislikes apart and a count of all that was left out."""
    if table is None or schema is None:
        return NO_ROWS
    users = CodedIds.of(table["user"])
    items = CodedIds.of(table["item"])
    is_named = users.is_filled & items.is_filled
    kinds = _kinds(table, schema)

    arrays: PairArrays = {"ratings": np.full(len(table), np.nan, np.float32)}
    if kinds.numbers is not None:
        arrays["kinds"] = kinds.numbers
    is_return = np.zeros(len(table), bool)
    if "amount" in table.column_names:
        where = f'column "{schema.amount_column}" of {schema.table}'
        amounts = parse_numbers(table["amount"], where, schema.thousands)
        is_too_low = amounts < 0 if schema.zero_is_event else amounts <= 0
        is_return = is_named & is_too_low & ~kinds.is_look & (kinds.signs >= 0)
        arrays["amounts"] = np.where(amounts > 0, np.maximum(amounts, 1e-30), np.nan).astype(np.float32)
    if "basket" in table.column_names:
        arrays["baskets"] = table["basket"].fill_null(0).to_numpy().astype(np.uint32)
    if "value" in table.column_names:
        where = f'column "{schema.value_column}" of {schema.table}'
        values = parse_numbers(table["value"], where, schema.value_thousands, is_money=True)
        arrays["values"] = values.astype(np.float32)
    time_fault = None
    day_first = None
    if "time" in table.column_names:
        try:
            arrays["times"], day_first = parse_times(table["time"], schema)
        except InputError as error:  # another shard may show which part of a date is the day
            time_fault = str(error)

    is_counted = is_named & ~is_return
    of_interest = _among(is_counted & (kinds.signs > 0), users, items, arrays)
    every = of_interest.interactions
    once = _without_copies(every, schema.adds_copies_values)
    events, capped_users = _capped(once)
    is_dislike = is_named & (kinds.signs < 0)
    return replace(
        of_interest,
        interactions=events,
        dropped=int((~is_named).sum()),
        repeats=int((~events.opens_pair).sum()),
        time_fault=time_fault,
        day_first=day_first,
        kinds=kinds.names,
        returns=int(is_return.sum()),
        capped_users=capped_users,
        capped_events=len(once.items) - len(events.items),
        copies=len(every.items) - len(once.items),
        no_interest=_count_by_kind(kinds, is_counted & (kinds.signs <= 0)),
        dislikes=_among(is_dislike, users, items, {"ratings": arrays["ratings"]}) if is_dislike.any() else None,
        busiest=busiest_users(every.rows, of_interest.user_ids, every.items),
        item_rows=np.bincount(every.items, minlength=every.item_count),
    )


def require_few_kinds(count: int, schema: EventSchema) -> None:
    if count > MOST_KINDS:
        raise InputError(
            f'column "{schema.kind_column}" of {schema.table} has more than {MOST_KINDS} values, which are too many '
            "for kinds of event, such as view and purchase. Name another column with --event-col, or "
            f"--set {schema.role}.ignore={schema.kind_column}"
        )


def is_unclear_new_kind(spelt: str, manifest: Mapping[str, Any]) -> bool:
    """Says whether a kind that the model has not met only hints that it is a dislike, or shows no interest."""
    name = kind_name(spelt)
    trained = manifest["data"].get("events") or {}
    met = {*trained.get("kinds", ()), *trained.get("no_interest", ()), *manifest["settings"].get("kinds", {})}
    return name not in met and known_weight(spelt) is not None and not is_plain(name)


def require_plain_kinds(names: Iterable[str], schema: EventSchema, remedy: str = "Say which") -> None:
    """Refuses to leave out these kinds, or to take them for dislikes, unless their names are plain."""
    unclear = sorted(name for name in names if name not in schema.weights and not is_plain(name))
    if not unclear:
        return
    listed = ", ".join(f'"{name}"' for name in unclear)
    learnt = " ".join(f"--set {shlex.quote(f'kinds.{name}=auto')}" for name in unclear)
    ignored = shlex.quote(f"kinds.{unclear[0]}=0")
    disliked = shlex.quote(f"kinds.{unclear[0]}=-1")
    raise InputError(
        f'column "{schema.kind_column}" of {schema.table} holds {listed}, which may or may not show interest. '
        f"{remedy}: {learnt} for interest, whose weight is then learnt (or --set {ignored} to leave a kind's rows out, "
        f"or --set {disliked} for a dislike)."
    )


def _kinds(table: pa.Table, schema: EventSchema) -> _Kinds:
    if "kind" not in table.column_names:
        return _Kinds((), None, np.ones(len(table), np.int8), np.zeros(len(table), bool))
    codes, spellings = sorted_ids(*factorize(table["kind"]))
    name_of_spelling = _kind_names(tuple(spellings))
    names = tuple(sorted(set(name_of_spelling)))
    require_few_kinds(len(names), schema)
    numbers = np.array([names.index(name) for name in name_of_spelling], np.uint8)
    weights = [schema.weights.get(name, known_weight(spelt)) for name, spelt in zip(name_of_spelling, spellings)]
    signs = np.sign([1 if weight is None else weight for weight in weights]).astype(np.int8)
    looks = np.array([is_look(spelt) for spelt in spellings], bool)
    return _Kinds(names, numbers[codes], signs[codes], looks[codes])


@cached_for_few_texts
def _kind_names(spellings: Texts) -> Texts:
    return tuple(canonical(pd.Series(spellings, dtype=object).map(kind_name)))


def _count_by_kind(kinds: _Kinds, chosen: Bools) -> dict[str, int]:
    if kinds.numbers is None:
        return {}
    counts = np.bincount(kinds.numbers[chosen])
    return {name: int(count) for name, count in zip(kinds.names, counts) if count}


def _among(keep: Bools, users: CodedIds, items: CodedIds, arrays: PairArrays) -> CleanRows:
    """Returns the kept rows, numbered among only their own users and items."""
    kept = np.flatnonzero(keep)
    rows, user_ids = users.among(kept)
    columns, item_ids = items.among(kept)
    arrays = {name: values[kept] for name, values in arrays.items()}
    interactions = Interactions.ordered(rows, columns, (len(user_ids), len(item_ids)), arrays)
    return CleanRows(user_ids, item_ids, interactions)


def _without_copies(events: Interactions, adds_values: bool) -> Interactions:
    """Drops each row that equals another, unless the times are too coarse to tell two events apart."""
    if events.times is None or not ((events.times >= SMALLEST_DATE) & (events.times % 3600 > 0)).any():
        return events
    is_first = ~events.is_copy
    once = events.kept(is_first)
    if adds_values and events.values is not None:
        return replace(once, values=np.add.reduceat(events.values, np.flatnonzero(is_first)))
    return once


def _capped(events: Interactions) -> tuple[Interactions, int]:
    """Returns the events without the older ones of users who have too many, and the number of those users.

    Each pair keeps its last event, so that what a user has seen stays known.
    """
    is_heavy = events.counts > MOST_EVENTS_PER_USER
    heavy = np.flatnonzero(is_heavy)
    if not len(heavy):
        return events, 0
    closes_pair = np.r_[events.opens_pair[1:], True]
    kept = closes_pair | np.repeat(~is_heavy, events.counts)
    times = np.zeros(len(kept)) if events.times is None else np.nan_to_num(events.times, nan=-np.inf)
    for start, stop in zip(events.indptr[heavy], events.indptr[heavy + 1]):
        latest = np.argsort(times[start:stop], kind="stable")[-MOST_EVENTS_PER_USER:]
        kept[start + latest] = True
    return events.kept(kept), len(heavy)
