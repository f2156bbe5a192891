"""What to say of a text file whose first line is not the header, or not the data, that was expected."""

import re
import shlex
from collections.abc import Sequence

import pandas as pd

from sparkcf.errors import InputError
from sparkcf.io import values
from sparkcf.io.column_names import USUAL_NAMES, refuse_matrix
from sparkcf.io.names import squeeze
from sparkcf.io.roles import TableRole
from sparkcf.io.table import TableOptions
from sparkcf.io.times import holds_dates
from sparkcf.io.values import holds_kinds

Rows = list[list[str]]


def no_header(
    rows: Rows, unusual_separator: str | None, name: str, role: TableRole, id_names: Sequence[str]
) -> InputError:
    """Returns the error for a file in which no line names an id column. A first line with no number may be a header."""
    first = rows[0]
    start = " ".join(first)[:60]
    separator = f"--set {shlex.quote(f'{role}.separator={unusual_separator}')}" if unusual_separator else ""
    if separator and set(map(squeeze, first)) & set(map(squeeze, id_names)) and len(rows[-1]) == len(first):
        return InputError(f"the cells of {name} are separated by {unusual_separator!r}. Say so: {separator}")
    if role.has_interactions:
        refuse_matrix(name, rows[1:])
    if not id_names:
        usual = ["a", "b", "similarity"]
    else:
        sides = role.sides[-1:] if role.is_rule and len(first) == 1 else role.sides
        usual = [f"{side}_id" for side in sides]
        if role in (TableRole.RATINGS, TableRole.TEST):
            usual.append("rating")
    example = _likely_columns(rows, usual, role.has_interactions)
    if len(example) < (3 if role is TableRole.RATINGS or not id_names else 1):
        return InputError(
            f'{name} has no header, and too few cells in its first line, "{start}". If another sign separates them, '
            f"name it with {role}.separator; and if there is no header, name the columns with {role}.columns."
        )
    columns = f"name every column, in the file's order: --set {role}.columns={','.join(example)} {separator}".strip()
    if not id_names or any(map(_is_number, first)):
        return InputError(f'{name} has no header: it starts "{start}". Add one, or {columns}')
    if role.has_attributes:
        ids = f"--set {shlex.quote(f'{role}.id={first[0]}')}"
    elif role.is_rule:
        if squeeze(first[-1]) in USUAL_NAMES["user"]:
            return InputError(f'{name} has no item column: it starts "{start}". A rule needs item_id.')
        ids = f"--item-col {shlex.quote(first[-1])}"
    else:
        flags = [f"--{each.removesuffix('_id')}-col" for each in usual[:2]]
        ids = " ".join(f"{flag} {shlex.quote(cell)}" for flag, cell in zip(flags, first))
    otherwise = "" if _unlike_the_rest(rows) else f" If that line is no header, {columns}"
    return InputError(
        f'no column of {name} has a usual name for an id ({", ".join(id_names[:3])}): it starts "{start}". '
        f"Say which holds the ids, as in {f'{ids} {separator}'.strip()}.{otherwise}"
    )


def opens_with_header(rows: Rows, name: str, role: TableRole, options: TableOptions) -> bool:
    """Says whether a file whose columns were named in the options has a header too. Refuses names that do not fit."""
    columns = options.columns or []
    first = rows[0]
    if any(first[len(columns) :]) or (len(first) == 1 < len(columns) and len(rows[-1]) == 1):
        remedy = f"Name all {len(first)}, in the file's order" if len(first) > 1 else f"Set {role}.separator"
        raise InputError(
            f"the rows of {name} have {len(first)} cells, but {role}.columns names {len(columns)}. {remedy}."
        )
    if options.of_spark("header") is not None:
        return False  # Spark sees to it
    if any(squeeze(cell) == squeeze(column) != "" for cell, column in zip(first, columns)):
        return True
    if _unlike_the_rest(rows) and not any(map(_is_number, first)):
        raise InputError(
            f'the first line of {name}, "{" ".join(first)[:60]}", looks like a header, which {role}.columns would make '
            f"a row. To skip it, add --set {role}.options.header=true (or false, if it is a row)."
        )
    return False


def _likely_columns(rows: Rows, usual: Sequence[str], may_have_times: bool) -> list[str]:
    """Returns the usual names in order, around the columns whose values show them to be a time or a kind."""
    whole_rows = rows[:-1] or rows  # the last may be cut off
    cells = pd.DataFrame(whole_rows).iloc[:, : len(rows[0])].apply(values.tidy)
    known: dict[int, str] = {}
    for name, looks_so in (("timestamp", holds_dates), ("event", holds_kinds)):
        places = [place for place in cells if place not in known and may_have_times and looks_so(cells[place])]
        if places and len(rows[0]) - len(known) > len(usual):
            known[places[-1]] = name
    left = iter(usual)
    return [known.get(place) or next(left, f"column{place + 1}") for place in range(len(rows[0]))]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.,]*", cell))


def _unlike_the_rest(rows: Rows) -> bool:
    """Says whether every other line has a digit in a column where the first has none."""
    has_digit = [{place for place, cell in enumerate(row) if re.search(r"\d", cell)} for row in rows]
    return len(rows) > 3 and bool(set.intersection(*has_digit[1:]) - has_digit[0])
