"""How to read one table, and the table once read."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeAlias, cast

from pyspark.sql import DataFrame

from sparkcf.errors import InputError, unknown_name
from sparkcf.io.names import squeeze
from sparkcf.io.option_types import AttributeKind, RememberedOptions
from sparkcf.io.roles import ROLES, TableRole

FileColumns: TypeAlias = Mapping[str, tuple[str, ...]]

_LISTS = ("columns", "unrated", "missing_ids", "ignore", "keys")
_DICTS = ("options", "attributes", "renamed")
_FLAGS = ("day_first", "whole_ids", "trim_ids", "exact_ids", "short_rows")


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
    attributes: dict[str, AttributeKind] = field(default_factory=dict)  # by column
    unrated: list[str] | None = None  # ratings that mean "seen, but not rated"
    missing_ids: list[str] | None = None  # more spellings of no id, such as 0; if empty, not even the usual ones
    ignore: list[str] | None = None  # columns that hold no role, whatever they look like
    renamed: dict[str, str] = field(default_factory=dict)  # a column of some files: its name in the others
    keys: list[str] | None = None  # a rule's columns that say whom a row is for, though the items have them too
    where: str | None = None  # a condition in SQL, which is true of the rows that count
    item_separator: str | None = None  # between the items of one cell; if empty, a cell is one id
    decimal: str | None = None  # the sign before an amount's decimals: point or comma
    whole_ids: bool | None = None  # whether 1.0 is the id 1
    trim_ids: bool | None = None  # whether the spaces around an id only pad it, as in a CHAR column
    exact_ids: bool = False  # whether 007 is a new id, where the model has 7
    short_rows: bool = False  # whether rows may leave out their last cells

    @classmethod
    def build(cls, role: str, values: Mapping[str, Any]) -> "TableOptions":
        if role not in ROLES:
            raise unknown_name("table", role, ROLES)
        if not isinstance(values, Mapping):
            raise InputError(f"the options of table {role} must be a section: [tables.{role}].")
        values = {name: _as_list(value) if name in _LISTS else value for name, value in values.items()}
        known = [each.name for each in fields(cls)]
        for name, value in values.items():
            if name not in known:
                raise unknown_name(f"option of table {role}", name, known)
            kind = _type_of(name)
            if not isinstance(value, kind):
                raise InputError(f"option {role}.{name} is {value!r}, but must be a {kind.__name__}.")
        if "unrated" in values and role not in ("ratings", "test"):
            raise InputError(f"{role}.unrated cannot apply, since that table has no ratings. Set ratings.unrated.")
        if "where" in values and not (TableRole(role).is_rule or TableRole(role).has_attributes):
            raise InputError(f"{role}.where cannot apply, since only rules, users and items have that option.")
        if values.get("decimal") not in (None, "point", "comma"):
            raise unknown_name(f"{role}.decimal", values["decimal"], ("point", "comma"))
        return cls(**values)

    @property
    def ignored(self) -> set[str]:
        """Returns the squeezed names of the ignored columns."""
        return {squeeze(name) for name in self.ignore or ()}

    def remembered(self) -> RememberedOptions:
        values = {name: getattr(self, name) for name in RememberedOptions.__annotations__}
        return cast(RememberedOptions, {name: value for name, value in values.items() if value is not None})

    def ignoring(self, role: str, names: Sequence[str]) -> str:
        """Returns the flag that ignores these columns too."""
        return "--set " + shlex.quote(f"{role}.ignore={','.join([*(self.ignore or ()), *names])}")

    def of_spark(self, name: str, default: Any = None) -> Any:
        """Returns one of Spark's `options`, whose names have no letter case."""
        return next((value for key, value in self.options.items() if key.lower() == name.lower()), default)

    def is_on(self, name: str, default: bool = False) -> bool:
        return str(self.of_spark(name, default)).lower() == "true"


@dataclass(frozen=True)
class Table:
    frame: DataFrame
    role: TableRole
    name: str  # what messages call it
    options: TableOptions = field(default_factory=TableOptions)
    how: str = "a DataFrame"
    is_text: bool = False  # it has no null of its own
    file_columns: FileColumns = field(default_factory=dict)  # of enough files to show where they differ

    def as_trained(self, remembered: RememberedOptions) -> "Table":
        """Returns the table with the training table's options, where it has none of its own."""
        options = remembered | self.options.remembered()
        return replace(self, options=replace(self.options, **options))


def table_options(sections: Mapping[str, Mapping[str, Any]] | None) -> dict[str, TableOptions]:
    return {role: TableOptions.build(role, values) for role, values in (sections or {}).items()}


def _as_list(value: object) -> object:
    """Returns a list, or text with commas, as a list of text. A section stays as it is, to be refused."""
    if isinstance(value, Mapping):
        return value
    members = value if isinstance(value, list | tuple) else str(value).split(",")
    return [str(each).strip() for each in members]


def _type_of(option: str) -> type:
    if option in _LISTS:
        return list
    if option in _DICTS:
        return dict
    return bool if option in _FLAGS else str
