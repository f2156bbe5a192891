"""A column that has one name in some files of a table, and another in the rest."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import cast

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.errors import InputError, unknown_name
from sparkcf.io.column_names import USUAL_NAMES
from sparkcf.io.expressions import as_text, column
from sparkcf.io.listing import Listing
from sparkcf.io.names import is_row_number, spellings, squeeze
from sparkcf.io.roles import ColumnRole
from sparkcf.io.table import FileColumns, Table

# A file of views lacks these, and may well have columns that a file of orders lacks.
_OF_SOME_EVENTS = ("amount", "label", "basket", "value")


def columns_by_file(frame: DataFrame, listing: Listing, columns_of: Callable[[str], Iterable[str]]) -> FileColumns:
    """Returns the columns of the first file, the last, and as many others as it takes to meet every column."""
    if len(listing.files) < 2:
        return {}
    partitions = {name for names in listing.files.values() for name in names}
    unseen = {name.lower() for name in frame.columns if name not in partitions}
    first, *between, last = listing.files
    found = {}
    for file in (first, last, *between):
        found[file] = tuple(columns_of(file))
        unseen -= {name.lower() for name in found[file]}
        if not unseen and file != first:
            break
    return found


def with_one_name_each(table: Table) -> Table:
    """Unites the columns that are declared `renamed`, and those that files only spell differently, as userId."""
    for other, name in table.options.renamed.items():
        table = _united(table, _spelt(table, str(name)), _spelt(table, other))
    if not table.file_columns:
        return table
    spelt: dict[str, str] = {}
    for name in table.frame.columns:
        first = spelt.setdefault(squeeze(name), name)
        if first != name and not any({first, name} <= set(each) for each in table.file_columns.values()):
            table = _united(table, first, name)
    return table


def require_one_name(table: Table, used: Mapping[str, str]) -> None:
    """Refuses a table in which a file lacks a column that is used, and has another in its place."""
    taken = {*map(squeeze, used.values()), *table.options.ignored}
    for meaning, name in used.items():
        having = [each for each in table.file_columns.values() if squeeze(name) in map(squeeze, each)]
        for file, own in table.file_columns.items():
            if own in having:
                continue
            others = [each for each in _absent_from_any(own, having) if squeeze(each) not in taken]
            usual_names = set(USUAL_NAMES.get(cast(ColumnRole, meaning), ()))
            usual = [each for each in others if usual_names.intersection(spellings(each))]
            suspects = usual if usual or meaning in _OF_SOME_EVENTS else others
            if suspects:
                raise _renamed_error(table, file, name, _nearest(suspects, own, name, having[0]), suspects)


def _absent_from_any(names: Iterable[str], files: Collection[tuple[str, ...]]) -> list[str]:
    names = [name for name in names if not is_row_number(name)]
    return [name for name in names if any(squeeze(name) not in map(squeeze, each) for each in files)]


def _nearest(suspects: list[str], own: tuple[str, ...], name: str, theirs: tuple[str, ...]) -> str:
    """Returns the suspect that is nearest to the column's place, which it usually keeps when it is renamed."""
    place = list(map(squeeze, theirs)).index(squeeze(name))
    return min(suspects, key=lambda each: abs(own.index(each) - place))


def _renamed_error(table: Table, file: str, name: str, other: str, suspects: list[str]) -> InputError:
    key = re.sub(r"\W+", "_", other)
    option = shlex.quote(f"{table.role}.renamed.{key}={name}")
    return InputError(
        f'{file} lacks the column "{name}", which other files of {table.name} have, and has "{other}" instead. '
        f"If they are one column: --set {option}. If not: {table.options.ignoring(table.role, suspects)}"
    )


def _spelt(table: Table, wanted: str) -> str:
    """Returns the table's own spelling of a column's name."""
    for name in table.frame.columns:
        if squeeze(name) == squeeze(wanted):
            return name
    raise unknown_name(f"column in {table.role}.renamed,", wanted, table.frame.columns)


def _united(table: Table, name: str, other: str) -> Table:
    """Returns the table without `other`, whose values fill the blanks of `name`."""
    if name == other:
        return table
    fields = table.frame.schema[name], table.frame.schema[other]
    are_alike = fields[0].dataType == fields[1].dataType or all(isinstance(f.dataType, T.NumericType) for f in fields)
    values = [column(field.name) if are_alike else as_text(field) for field in fields]
    frame = table.frame.withColumn(name, F.coalesce(*values)).drop(column(other))
    file_columns = {
        file: tuple(name if squeeze(each) == squeeze(other) else each for each in own)
        for file, own in table.file_columns.items()
    }
    return replace(table, frame=frame, file_columns=file_columns)
