"""Delimited text as people save it: finding the header and the separator, then letting Spark read the rest."""

import codecs
import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.data import values
from sparkcf.data.columns import SIMILARITY, column, refuse, squeeze
from sparkcf.data.options import TableOptions
from sparkcf.engine.files import load_literally
from sparkcf.errors import InputError

HEAD_BYTES = 65536
_SEPARATORS = ("\t", ";", ",", "|")
_LINES_SEARCHED = 50


@dataclass(frozen=True)
class TextLayout:
    separator: str
    names: tuple[str, ...]
    skipped: tuple[str, ...]  # the header and the titles above it, each as its cells run together
    line_end: str


def encoding_remedy(role: str) -> str:
    return f"Save it as UTF-8, or name its encoding: --set {role}.encoding=ISO-8859-1 (or windows-1252, UTF-16)."


def find_layout(head: bytes, name: str, role: str, options: TableOptions, id_names: Sequence[str]) -> TextLayout | None:
    """The layout of a file that starts with `head`, or None if it is blank. A kernel has no `id_names`."""
    lines = [line for line in _decode(head, name, role, options.encoding) if line.strip(' \t,;|"')][:_LINES_SEARCHED]
    if not lines:
        return None
    separators = [options.separator.replace("\\t", "\t")] if options.separator else _SEPARATORS
    line_end = "\r" if b"\r" in head and b"\n" not in head else "\n"
    if options.columns:
        separator = max(separators, key=lambda each: len(_cells(lines[0], each)) == len(options.columns or ()))
        return TextLayout(separator, tuple(options.columns), (), line_end)
    if id_names:
        number, separator = _header(lines, separators, id_names)
        names = _cells(lines[number or 0], separator)
    else:
        number, separator, names = _kernel_header(lines, separators)
    if number is None:
        example = {
            "events": "user_id,item_id",
            "users": "user_id,age",
            "items": "item_id,genres",
            "for_users": "user_id",
            "for_items": "item_id",
        }
        wanted = f"names the id column ({', '.join(id_names[:3])})" if id_names else "is id, id, similarity"
        raise InputError(
            f'{name} has no header: no line near the top {wanted}. It starts "{lines[0][:60]}". '
            "Name the id columns with --user-col and --item-col; or, if there is no header, name every column: "
            f"--set {role}.columns={example.get(role, 'user_id,item_id,rating') if id_names else 'a,b,similarity'}"
            f" (and --set {role}.separator=... if it is not a comma, semicolon, tab or bar)."
        )
    if repeated := [each for each in names if each and [n.lower() for n in names].count(each.lower()) > 1]:
        raise InputError(f'the header of {name} names "{repeated[0]}" twice. Rename or remove one.')
    above = (_cells(line, separator)[: len(names) + 1] for line in lines[: number + 1])
    skipped = tuple(re.sub(r'[\s"]', "", "".join(cells)) for cells in above)
    return TextLayout(separator, tuple(names), skipped, line_end)


def read_text(
    spark: SparkSession, paths: list[str], layout: TextLayout, name: str, role: str, options: TableOptions
) -> DataFrame:
    """Every column as text. One spare column catches rows that have more cells than the header."""
    cells = [f"_cell{number}" for number in range(len(layout.names) + 1)]
    # It stops a file from being split, so it is kept for the small tables that hold prose.
    multi_line = role in ("users", "items") or "16" in options.encoding
    reading: dict[str, Any] = {
        "sep": layout.separator,
        "encoding": _java_encoding(options.encoding),
        "escape": '"',
        "multiLine": multi_line,
        **({"lineSep": layout.line_end} if multi_line else {}),  # or CRLF and LF could not be mixed
        "ignoreLeadingWhiteSpace": True,
        "ignoreTrailingWhiteSpace": True,
        **options.options,
    }
    partitions = re.findall(r"/([^/=]+)=", paths[0].removeprefix(reading.get("basePath", paths[0])))
    schema = T.StructType([T.StructField(each, T.StringType()) for each in (*cells, *partitions)])
    frame = load_literally(spark.read.format("csv").options(**reading).schema(schema), paths)
    line = F.concat_ws(layout.separator, *cells)
    undecodable = f'{name} is not valid {options.encoding}: see "{{}}". {encoding_remedy(role)}'
    too_long = f'{name} has a row with more cells than its header: "{{}}". Quote values that hold the separator.'
    keep = (
        F.when(F.regexp_replace(F.concat_ws("", *cells), '[\\s"\ufeff]', "").isin("", *layout.skipped), False)
        .when(line.contains("\ufffd"), refuse(undecodable, line))
        .when(F.trim(cells[-1]) != "", refuse(too_long, line))
        .otherwise(True)
    )
    named = [F.trim(cell).alias(header) for cell, header in zip(cells, layout.names) if header]
    return frame.where(keep).select(*named, *map(column, partitions))


def _decode(head: bytes, name: str, role: str, encoding: str) -> list[str]:
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head)
    except LookupError:
        raise InputError(f'{role}.encoding is "{encoding}", which is unknown. {encoding_remedy(role)}') from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{name} is not {encoding} text. {encoding_remedy(role)}")
    return re.split(r"\r\n|\r|\n", text.lstrip("\ufeff"))


def _java_encoding(encoding: str) -> str:
    name = codecs.lookup(encoding).name
    spelt_otherwise = {"iso8859-1": "ISO-8859-1", "utf-8-sig": "UTF-8", "ascii": "US-ASCII"}
    return spelt_otherwise.get(name, name.replace("-le", "le").replace("-be", "be"))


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
        if wanted & {squeeze(cell) for cell in cells}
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
