"""A request's fields as the tables that the scoring core reads, just as a batch job's late rows would arrive."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from sparkcf.live.fields import Event
from sparkcf.scoring.core.block import LATE_EVENTS, LATE_KEYS, LATE_RATINGS, LATE_USERS

_TYPES = {
    "item": pa.string(),
    "time": pa.float64(),
    "kind": pa.string(),
    "amount": pa.float64(),
    "rating": pa.float64(),
}


def one_row(**cells: str) -> pa.Table:
    return pa.table({name: pa.array([cell], pa.string()) for name, cell in cells.items()})


def event_tables(user: str, events: list[Event]) -> dict[str, pa.Table]:
    rated = [event for event in events if event.rating is not None]
    unrated = [event for event in events if event.rating is None]
    tables = {}
    if rated:
        tables[LATE_RATINGS] = _rows(user, rated, ("item", "rating", "time"))
    if unrated:
        tables[LATE_EVENTS] = _rows(user, unrated, ("item", "time", "kind", "amount"))
    return tables


def attribute_tables(
    user: str, cells: Mapping[str, str], learnt: Collection[str], key_columns: Collection[str], keys: pa.Table | None
) -> dict[str, pa.Table]:
    """Returns the attributes that the model reads, and the user's `keys` with those that the rules read."""
    tables = {}
    of_model = {f"attribute_{name}": cell for name, cell in cells.items() if name in learnt}
    if of_model:
        tables[LATE_USERS] = one_row(id=user, **of_model)
    of_rules = {name: cell for name, cell in cells.items() if name in key_columns}
    if of_rules:
        rows = keys.to_pylist() if keys else [{"_id": user}]
        columns = {name: [(row | of_rules)[name] for row in rows] for name in rows[0] | of_rules}
        tables[LATE_KEYS] = pa.table({name: pa.array(column, pa.string()) for name, column in columns.items()})
    return tables


def basket_table(user: str, items: list[str]) -> pa.Table:
    return one_row(basket="", user=user).append_column("items", pa.array([items], pa.list_(pa.string())))


def _rows(user: str, events: list[Event], names: tuple[str, ...]) -> pa.Table:
    """Returns a row for each event, with those of the columns that any event has."""
    columns = {"user": pa.array([user] * len(events), pa.string())}
    for name in names:
        values = [getattr(event, name) for event in events]
        if any(value is not None for value in values):
            columns[name] = pa.array(values, _TYPES[name])
    return pa.table(columns)
