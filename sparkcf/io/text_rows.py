"""Letting Spark read delimited text, and checking that each row came out whole."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.files import load_literally
from sparkcf.io.column_names import spellings, squeeze
from sparkcf.io.expressions import column, refuse
from sparkcf.io.roles import TableRole
from sparkcf.io.table import TableOptions
from sparkcf.io.text import TextLayout
from sparkcf.io.undecodable import java_name, refusing_replacements

_RAW = "_line"
_OPENS_WITH_A_LINE_BREAK = r'\A[\s,;|]*+"(?:""|\s)*+\z'  # blank, but for the quote that opens a value
_ATTRIBUTE_ROLES = ("users", "items")
Fault = tuple[Column, str]  # when a row has it, and the message, in which {} stands for the row


@dataclass(frozen=True)
class TextTable:
    name: str
    role: TableRole
    options: TableOptions
    id_names: Sequence[str]
    used_names: Sequence[str]  # of the columns that a row may not leave out

    @property
    def multi_line(self) -> bool:
        """It stops a file from being split, so by default it is kept for the small tables that hold prose."""
        return self.options.is_on("multiLine", self.role in _ATTRIBUTE_ROLES or "16" in self.options.encoding)


def is_regular(spark: SparkSession, paths: list[str], layout: TextLayout, table: TextTable) -> bool:
    """Whether every line is valid UTF-8 and a full row, with any quotes around whole cells. Then no row has a fault."""
    if table.multi_line or table.options.options or java_name(table.options.encoding, table.role) != "UTF-8":
        return False
    sign = re.escape(layout.separator)
    cell = rf'(?:"(?:[^"\\\uFFFD]++|""|\\(?!"))*+"|[^"{sign}\uFFFD]*+)'
    row = rf"\A(?:{cell}(?:{sign}{cell}){{{len(layout.names) - 1}}}+)?\z"
    return not load_literally(spark.read.format("text"), paths).where(~F.col("value").rlike(row)).count()


def read_text(
    spark: SparkSession,
    paths: list[str],
    partitions: Sequence[str],
    layout: TextLayout,
    table: TextTable,
    base: str,
    regular: bool,
) -> DataFrame:
    """Every column as text.

    With a spare column every row counts as malformed, so Spark also hands over its line, to be checked. That is several
    times slower, so `regular` files go without.
    """
    cells, options = [f"_cell{number}" for number in range(len(layout.names) + (not regular))], table.options
    reading: dict[str, Any] = {
        "sep": layout.separator,
        "encoding": java_name(options.encoding, table.role),
        "escape": '"',
        "multiLine": table.multi_line,
        **({"lineSep": layout.line_end} if table.multi_line else {}),  # or CRLF and LF could not be mixed
        "ignoreLeadingWhiteSpace": True,
        "ignoreTrailingWhiteSpace": True,
        "columnNameOfCorruptRecord": _RAW,
        **({"basePath": base} if partitions else {}),
        **options.options,
        "recursiveFileLookup": False,  # the files are listed already
    }
    schema = T.StructType([T.StructField(each, T.StringType()) for each in (*cells, _RAW, *partitions)])
    frame = load_literally(spark.read.format("csv").options(**reading).schema(schema), paths)
    line = F.coalesce(_RAW, F.concat_ws(layout.separator, *cells))
    is_skipped = _is_blank_or_heading(cells, layout)
    keep = F.when(is_skipped if regular else is_skipped & ~line.rlike(_OPENS_WITH_A_LINE_BREAK), False)
    for found, message in [] if regular else _faults(line, [F.col(cell) for cell in cells], layout, table):
        keep = keep.when(found, refuse(message, line))
    frame = refusing_replacements(frame.where(keep.otherwise(True)), cells, table.name, table.role, options.encoding)
    named = [F.trim(cell).alias(header) for cell, header in zip(cells, layout.names) if header]
    in_file = set(map(squeeze, layout.names))
    return frame.select(*named, *(column(each) for each in partitions if squeeze(each) not in in_file))


def _is_blank_or_heading(cells: list[str], layout: TextLayout) -> Column:
    """The last character settles most rows, at a fraction of a regex's cost."""
    joined, ignored = F.concat_ws("", *cells), string.whitespace + '"\ufeff'
    may_be = F.substring(joined, -1, 1).isin("", *ignored, *(each[-1:] for each in layout.skipped))
    return F.when(may_be, F.regexp_replace(joined, f"[{ignored}]", "").isin("", *layout.skipped)).otherwise(False)


def _faults(line: Column, cells: list[Column], layout: TextLayout, table: TextTable) -> list[Fault]:
    options, name, role, width = table.options, table.name, table.role, len(layout.names)
    separator, quote = re.escape(layout.separator), str(options.of_spark("quote", '"')).strip("\0")
    ids, used = (_places(layout, names) for names in (table.id_names, table.used_names))
    ids = ids or [0, 1][:width]  # as in a kernel
    first_id, all_ids = cells[ids[0]], F.concat_ws("", *(cells[place] for place in ids))

    bare = _without_quoted_values(line, layout.separator, quote, str(options.of_spark("escape", '"')))
    count = F.size(F.split(bare, separator))
    is_long, is_open = F.trim(cells[-1]) != "", F.lit(False)
    if quote:
        is_open = line.contains(quote) & bare.rlike(f"(?:^|{separator}){_blanks(layout.separator)}{re.escape(quote)}")
    # Spreadsheets leave out a row's last empty cells, but a piece of a broken line starts with no id.
    needed = width if not table.id_names else max(used, default=0) + 1
    lacks_much = (count < needed) | ~F.coalesce(first_id.rlike(r"^\S*\d\S*$"), F.lit(False))
    is_note = (count == 1) & F.lit(role not in _ATTRIBUTE_ROLES)  # such as a footer; it is dropped and counted
    is_short = cells[-2].isNull() & (count < width) & lacks_much & ~is_note & F.lit(not options.short_rows)

    named_by = f"{role}.columns" if options.columns else "its header"
    plain_quotes = f"If quotes are plain text in this file, turn quoting off: --set {role}.options.quote="
    faults = []
    if quote == '"' and options.of_spark("escape") is None:
        garbled = line.contains('\\"') & (is_long | is_open | is_short | all_ids.contains('\\"'))
        remedy = f"Say so: --set '{role}.options.escape=\\'"
        faults.append((garbled, f'{name} puts a backslash before the quotes inside a value: "{{}}". {remedy}'))
    if not table.multi_line:
        breaks = f"If values hold line breaks, add --set {role}.options.multiLine=true."
        faults.append(
            (is_open, f'{name} has a quote that is still open at a line break: "{{}}". {breaks} {plain_quotes}')
        )
    else:
        stray = f'{name} has a stray quote, which would swallow the rows after it: "{{}}". Close it. {plain_quotes}'
        faults.append((is_open, stray))
        if quote and width > 1 and options.of_spark("multiLine") is None:
            one_value = f" If those lines are really one value: --set {role}.options.multiLine=true"
            faults.append((_holds_whole_rows(cells[:-1], layout.separator, ids[0]), stray + one_value))
    too_long = f'{name} has a row with more cells than {named_by}: "{{}}". Quote values that hold the separator.'
    too_short = (
        f'{name} has a row with fewer cells than the {width} of {named_by}: "{{}}". '
        f"Quote values that hold a line break. If rows only leave out their last cells: --set {role}.short_rows=true"
    )
    return [*faults, (is_long, too_long), (is_short, too_short)]


def _places(layout: TextLayout, names: Sequence[str]) -> list[int]:
    wanted = set(map(squeeze, names))
    return [place for place, name in enumerate(layout.names) if wanted & set(spellings(name))]


def _blanks(separator: str) -> str:
    return "[" + "".join(each for each in " \t\r\n\ufeff" if each not in separator) + "]*+"


def _without_quoted_values(line: Column, separator: str, quote: str, escape: str) -> Column:
    """A value over several lines must end with its quote, or that quote belongs to another row."""
    if not quote:
        return line
    sign, blanks, mark = re.escape(separator), _blanks(separator), re.escape(quote)
    escaped = re.escape(escape) if escape not in ("", quote) else ""
    pair = f"{mark}{mark}" + (f"|{escaped}." if escaped else "")
    in_one_line = f"{mark}(?:[^{mark}{escaped}\\r\\n]++|{pair})*+{mark}"
    in_several = f"{mark}(?:[^{mark}{escaped}]++|{pair})*+{mark}(?={blanks}(?:{sign}|\\z))"
    quoted = f"(?s)(?<=^|{sign}){blanks}(?:{in_one_line}|{in_several})"
    return F.when(line.contains(quote), F.regexp_replace(line, quoted, "x")).otherwise(line)


def _holds_whole_rows(cells: list[Column], separator: str, id_place: int) -> Column:
    """Between two stray quotes in one column lies a value with a row's separators for each of its line breaks."""
    values, sign = F.concat_ws("", *cells), re.escape(separator)
    breaks, signs = (F.size(F.split(values, each)) - 1 for each in ("\n", sign))
    next_id = f"\n(?:[^{sign}\n]*{sign}){{{id_place}}}[^\\s{sign}]+(?:{sign}(?! )|\r?\n)"
    return values.contains("\n") & (signs == breaks * (len(cells) - 1)) & values.rlike(next_id)
