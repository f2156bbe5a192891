"""How to read one table, and the table once read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from pyspark.sql import DataFrame

from sparkcf.errors import InputError, unknown_name

ROLES = (
    "ratings",
    "events",
    "users",
    "items",
    "user_kernel",
    "item_kernel",
    "pairs",
    "test",
    "for_users",
    "for_items",
    "allow",
    "deny",
)


@dataclass(frozen=True)
class TableOptions:
    """`[tables.ROLE]` in a config file, or `--set ROLE.NAME=VALUE`."""

    format: str | None = None  # a Spark data source, which then gets `options` and nothing else
    options: dict[str, Any] = field(default_factory=dict)
    separator: str | None = None
    encoding: str = "UTF-8"
    columns: list[str] | None = None  # names, for a file with no header
    id: str | None = None  # the id column of a users or items table
    day_first: bool | None = None
    attributes: dict[str, Any] = field(default_factory=dict)  # column: kind, or bin edges

    @classmethod
    def build(cls, role: str, values: Mapping[str, Any]) -> "TableOptions":
        if role not in ROLES:
            raise unknown_name("table", role, ROLES)
        if not isinstance(values, Mapping):
            raise InputError(f"the options of table {role} must be a section: [tables.{role}].")
        values = dict(values)
        if isinstance(values.get("columns"), str):
            values["columns"] = [name.strip() for name in values["columns"].split(",")]
        kinds = {"options": dict, "attributes": dict, "columns": list, "day_first": bool}
        for name, value in values.items():
            if name not in (known := [each.name for each in fields(cls)]):
                raise unknown_name(f"option of table {role}", name, known)
            if not isinstance(value, kind := kinds.get(name, str)):
                raise InputError(f"option {role}.{name} is {value!r}, but must be a {kind.__name__}.")
        return cls(**values)


@dataclass(frozen=True)
class Table:
    frame: DataFrame
    role: str
    name: str  # what messages call it
    options: TableOptions = field(default_factory=TableOptions)
    how: str = "a DataFrame"

    @classmethod
    def of(cls, source: "Table | DataFrame", role: str) -> "Table":
        if isinstance(source, Table):
            return source
        if not hasattr(source, "sparkSession"):
            raise InputError(f"{role} must be a Spark DataFrame, not {type(source).__name__}.")
        return cls(source, role, f"the {role} table")
