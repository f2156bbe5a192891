"""Delimited text as people save it: finding the header and the separator."""

import codecs
import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd

from sparkcf.errors import InputError
from sparkcf.io import values
from sparkcf.io.column_names import SIMILARITY, spellings, squeeze
from sparkcf.io.delimited.header_advice import no_header, opens_with_header
from sparkcf.io.delimited.undecodable import encoding_remedy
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


def find_layout(
    head: bytes, name: str, role: TableRole, options: TableOptions, id_names: Sequence[str]
) -> TextLayout | None:
    """The layout of a file that starts with `head`, or None if it is blank. A kernel has no `id_names`."""
    lines = [line for line in _decode(head, name, role, options.encoding) if line.strip(' \t,;|"')][:_LINES_SEARCHED]
    if not lines:
        return None
    separators = [options.separator.replace("\\t", "\t")] if options.separator else _SEPARATORS
    line_end = "\r" if b"\r" in head and b"\n" not in head else "\n"
    if options.columns:
        rows, separator = _rows(lines, separators, len(options.columns))
        skipped = rows[: opens_with_header(rows, name, role, options)]
        return TextLayout(separator, tuple(options.columns), tuple(map(run_together, skipped)), line_end)
    if id_names:
        number, separator = _header(lines, separators, id_names)
        names = _cells(lines[number or 0], separator)
    else:
        number, separator, names = _kernel_header(lines, separators)
    if number is None:
        rows, separator = _rows(lines, separators if options.separator else (*separators, "::", " "))
        raise no_header(rows, None if separator in separators else separator, name, role, id_names)
    if repeated := [each for each in names if each and [n.lower() for n in names].count(each.lower()) > 1]:
        raise InputError(f'the header of {name} names "{repeated[0]}" twice. Rename or remove one.')
    above = (_cells(line, separator)[: len(names) + 1] for line in lines[: number + 1])
    return TextLayout(separator, tuple(names), tuple(map(run_together, above)), line_end)


def run_together(cells: list[str]) -> str:
    return re.sub(r'[\s"]', "", "".join(cells))


def _rows(lines: list[str], separators: Sequence[str], width: int = 0) -> tuple[list[list[str]], str]:
    """By the separator that gives the first line so many cells, or else by the first that splits it."""
    widths = {each: len(_cells(lines[0], each)) for each in separators}
    separator = max(widths, key=lambda each: (widths[each] == width, widths[each] > 1))
    return [_cells(line, separator) for line in lines], separator


def _decode(head: bytes, name: str, role: str, encoding: str) -> list[str]:
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head, final=len(head) < HEAD_BYTES)
    except LookupError:
        raise InputError(f'{role}.encoding is "{encoding}", which is unknown. {encoding_remedy(role)}') from None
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
    """The first line that names an id column. A title that is just "Items" yields to a fuller line below."""
    wanted = {squeeze(name) for name in id_names}
    candidates = [
        (number, separator, sum(map(bool, cells)))
        for number, line in enumerate(lines)
        for separator in separators
        for cells in [_cells(line, separator)]
        if wanted & {spelling for cell in cells for spelling in spellings(cell)}
    ]
    if not candidates:
        return None, ","
    number, separator, width = min(candidates, key=lambda each: (each[2] == 1, each[0], -each[2]))
    return number, separator if width > 1 or separator in lines[number] or len(separators) == 1 else ","


def _kernel_header(lines: list[str], separators: Sequence[str]) -> tuple[int | None, str, list[str]]:
    """Unless one is named "similarity", a kernel's columns go by position, and it needs no header."""
    header, separator = _header(lines, separators, [SIMILARITY])
    if header is not None and len(names := _cells(lines[header], separator)) >= 3:
        return header, separator, names
    for (number, line), separator in product(enumerate(lines), separators):
        cells = _cells(line.rstrip(separator), separator)
        if len(cells) >= 3 and all(cells[:2]) and pd.notna(values.numbers(pd.Series(cells[2:3]))[0]):
            # Below the header, a row with a bad number is data, and gets its own message.
            above = (place for place in range(number) if any(_cells(lines[place], separator)[2:]))
            return next(above, number - 1), separator, [f"column {place + 1}" for place in range(len(cells))]
    return None, ",", []
