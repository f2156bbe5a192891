"""Delimited text as people save it: finding the header and the separator."""

import codecs
import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import pandas as pd

from sparkcf.errors import InputError
from sparkcf.io import values
from sparkcf.io.column_names import SIMILARITY
from sparkcf.io.delimited.header_advice import no_header, opens_with_header
from sparkcf.io.delimited.undecodable import encoding_remedy, unknown_encoding
from sparkcf.io.names import spellings, squeeze
from sparkcf.io.roles import TableRole
from sparkcf.io.table import TableOptions

HEAD_BYTES = 65536
_SEPARATORS = ("\t", ";", ",", "|")
_LINES_SEARCHED = 50


@dataclass(frozen=True)
class TextLayout:
    separator: str
    names: tuple[str, ...]
    skipped: tuple[str, ...]  # the header and the titles above it, each as its cells run together
    line_end: str


class _HeaderLine(NamedTuple):
    number: int
    separator: str
    width: int  # in filled cells


def find_layout(
    head: bytes, name: str, role: TableRole, options: TableOptions, id_names: Sequence[str]
) -> TextLayout | None:
    """Returns the layout of a file that starts with `head`, or None if it is blank. A kernel has no `id_names`."""
    lines = [line for line in _decode(head, name, role, options.encoding) if line.strip(' \t,;|"')][:_LINES_SEARCHED]
    if not lines:
        return None
    separators = [options.separator.replace("\\t", "\t")] if options.separator else _SEPARATORS
    line_end = "\r" if b"\r" in head and b"\n" not in head else "\n"
    if options.columns:
        rows, separator = _rows(lines, separators, len(options.columns))
        skipped = (run_together(rows[0]),) if opens_with_header(rows, name, role, options) else ()
        return TextLayout(separator, tuple(options.columns), skipped, line_end)
    if id_names:
        number, separator = _header(lines, separators, id_names)
        names = _cells(lines[number or 0], separator)
    else:
        number, separator, names = _kernel_header(lines, separators)
    if number is None:
        rows, separator = _rows(lines, separators if options.separator else (*separators, "::", " "))
        raise no_header(rows, None if separator in separators else separator, name, role, id_names)
    _require_distinct(names, name)
    above = (_cells(line, separator)[: len(names) + 1] for line in lines[: number + 1])
    return TextLayout(separator, tuple(names), tuple(map(run_together, above)), line_end)


def _require_distinct(header: list[str], table: str) -> None:
    lowered = [name.lower() for name in header]
    for name in header:
        if name and lowered.count(name.lower()) > 1:
            raise InputError(f'the header of {table} names "{name}" twice. Rename or remove one.')


def run_together(cells: list[str]) -> str:
    return re.sub(r'[\s"]', "", "".join(cells))


def _rows(lines: list[str], separators: Sequence[str], width: int = 0) -> tuple[list[list[str]], str]:
    """Returns the cells, and the separator: one that gives the first line `width` cells, or else one that splits it."""
    widths = {each: len(_cells(lines[0], each)) for each in separators}
    separator = max(widths, key=lambda each: (widths[each] == width, widths[each] > 1))
    return [_cells(line, separator) for line in lines], separator


def _decode(head: bytes, name: str, role: str, encoding: str) -> list[str]:
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head, final=len(head) < HEAD_BYTES)
    except LookupError:
        raise unknown_encoding(encoding, role) from None
    except UnicodeError:
        text = "\0"
    if text.count("\0") > len(text) / 10:  # as in UTF-16
        raise InputError(f"{name} is not {encoding} text. {encoding_remedy(role)}")
    return re.split(r"\r\n|\r|\n", text.lstrip("\ufeff"))


def _cells(line: str, separator: str) -> list[str]:
    if len(separator) > 1:
        return [cell.strip() for cell in line.split(separator)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _header(lines: list[str], separators: Sequence[str], id_names: Sequence[str]) -> tuple[int | None, str]:
    """Returns the number and the separator of the first line that names an id column.

    A title that is just "Items" yields to a fuller line below.
    """
    wanted = {squeeze(name) for name in id_names}
    candidates = []
    for number, line in enumerate(lines):
        for separator in separators:
            cells = _cells(line, separator)
            if any(wanted.intersection(spellings(cell)) for cell in cells):
                width = sum(1 for cell in cells if cell)
                candidates.append(_HeaderLine(number, separator, width))
    if not candidates:
        return None, ","
    best = min(candidates, key=lambda each: (each.width == 1, each.number, -each.width))
    is_shown = best.width > 1 or best.separator in lines[best.number] or len(separators) == 1
    return best.number, best.separator if is_shown else ","


def _kernel_header(lines: list[str], separators: Sequence[str]) -> tuple[int | None, str, list[str]]:
    """Returns the header's line, the separator and the names. With no "similarity", columns go by position."""
    header, separator = _header(lines, separators, [SIMILARITY])
    if header is not None:
        names = _cells(lines[header], separator)
        if len(names) >= 3:
            return header, separator, names
    for (number, line), separator in product(enumerate(lines), separators):
        cells = _cells(line.rstrip(separator), separator)
        if len(cells) >= 3 and all(cells[:2]) and pd.notna(values.numbers(pd.Series(cells[2:3]))[0]):
            # Below the header, a row with a bad number is data, and gets its own message.
            above = (place for place in range(number) if any(_cells(lines[place], separator)[2:]))
            return next(above, number - 1), separator, [f"column {place + 1}" for place in range(len(cells))]
    return None, ",", []
