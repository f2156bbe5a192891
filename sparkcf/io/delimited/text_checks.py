"""Spark reads a broken row of delimited text without complaint, so doubtful rows go through Python's `csv` first."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcf.backends.files import load_literally
from sparkcf.errors import InputError
from sparkcf.io.delimited.text import HEAD_BYTES, TextLayout, run_together
from sparkcf.io.delimited.text_rows import TextTable, csv_reader
from sparkcf.io.delimited.undecodable import java_name, require_utf8
from sparkcf.io.names import spellings, squeeze

_SEPARATOR = "\x1f"  # stands for one of several characters, which `csv` does not take
_LAST_LINE = "\x1e"  # an open quote swallows it


def require_whole_rows(spark: SparkSession, heads: Mapping[str, bytes], layout: TextLayout, table: TextTable) -> None:
    """Refuses a broken row. `heads` are the first bytes of each file, which for a small one are all of it."""
    check = _RowCheck(layout, table)
    options = table.options
    paths = []
    for path, head in heads.items():
        if len(head) == HEAD_BYTES or options.options:
            paths.append(path)
        elif fault := check.first_fault(io.StringIO(head.decode(options.encoding), newline="")):
            raise InputError(fault)
    if not paths:
        return
    doubtful = _doubtful_rows(spark, paths, layout, table)
    if doubtful.isEmpty():
        return
    if java_name(options.encoding, table.role) == "UTF-8":
        require_utf8(spark, paths, table.name, table.role)
    if faults := doubtful.mapInArrow(partial(_faults, check), "fault string").collect():
        raise InputError(faults[0][0])


def _doubtful_rows(spark: SparkSession, paths: list[str], layout: TextLayout, table: TextTable) -> DataFrame:
    """Returns the rows with a quote, a byte that did not decode, or too few or too many separators."""
    options = table.options
    width = len(layout.names)
    if table.multi_line or options.options or java_name(options.encoding, table.role) != "UTF-8":
        # With a spare column every row counts as malformed, so Spark hands it over. That is several times slower.
        cells = [f"_cell{number}" for number in range(width + 1)]
        rows = load_literally(csv_reader(spark, layout, table, [*cells, "_corrupt_record"]), paths)
        row = F.coalesce("_corrupt_record", F.concat_ws(layout.separator, *cells))
    else:
        rows = load_literally(spark.read.format("text"), paths)
        row = F.col("value")
    signs = re.escape(str(options.of_spark("quote", '"')) + "\ufffd")
    cell_count = F.size(F.split(row, re.escape(layout.separator)))
    return rows.where(row.rlike(f"[{signs}]") | (cell_count != width)).select(row)


def _faults(check: "_RowCheck", batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    csv.field_size_limit(2**31 - 1)
    if fault := check.first_fault(row for batch in batches for row in batch.column(0).to_pylist()):
        yield pa.record_batch([pa.array([fault])], ["fault"])


class _RowCheck:
    def __init__(self, layout: TextLayout, table: TextTable) -> None:
        self._layout = layout
        self._table = table
        self._width = len(layout.names)
        self._sign = layout.separator if len(layout.separator) == 1 else _SEPARATOR
        self._quote = str(table.options.of_spark("quote", '"')).strip("\0")
        escape = str(table.options.of_spark("escape", '"')).strip("\0")
        self._escape = escape if self._quote and escape not in ("", self._quote, '"') else None
        self._guesses_backslash = self._quote == '"' and table.options.of_spark("escape") is None
        self._ids = self._positions(table.id_names) or [0, 1][: self._width]  # a kernel's go by position
        last_used = max(self._positions(table.used_names), default=0)
        self._needed = last_used + 1 if table.id_names else self._width

    def first_fault(self, lines: Iterable[str]) -> str | None:
        taken: list[str] = []

        def noted() -> Iterator[str]:
            for line in chain(lines, [_LAST_LINE]):
                taken.append(line)
                yield self._plain(line)

        try:
            for cells in self._rows(noted()):
                is_plain = (
                    len(cells) == self._width and len(taken) == 1 and "\\" not in taken[0] and "\n" not in taken[0]
                )
                if not is_plain:
                    fault = self._fault([cell.strip() for cell in cells], taken)
                    if fault:
                        return fault
                taken.clear()
        except csv.Error:  # Spark and `csv` disagree on where a quoted value ends
            return self._fault([], [*taken, _LAST_LINE])
        return None

    def _rows(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self._sign,
            skipinitialspace=self._sign != " ",
            quotechar=self._quote or '"',
            quoting=csv.QUOTE_MINIMAL if self._quote else csv.QUOTE_NONE,
            escapechar=self._escape,
            strict=strict,
        )

    def _fault(self, cells: list[str], lines: list[str]) -> str | None:
        """Returns the message for a row with these cells and lines, if it is broken."""
        table = self._table
        name, role = table.name, table.role
        width = self._width
        row = "".join(lines).removesuffix(_LAST_LINE).strip()
        shown = row[:80].replace("\n", " ")
        runs_on = len(lines) > 1 and (lines[-1] == _LAST_LINE or not table.multi_line)
        is_open = runs_on or ("\n" in row and not self._ends_with_its_quotes(row))
        if not is_open and (not row or run_together(cells[: width + 1]) in ("", *self._layout.skipped)):
            return None
        ids = [cells[at] for at in self._ids if at < len(cells)]
        is_long = any(cells[width:])
        # Spreadsheets leave out a row's last empty cells, but a piece of a broken line starts with no id.
        lacks_much = len(cells) < self._needed or not re.fullmatch(r"\S*\d\S*", "".join(ids[:1]))
        is_note = len(cells) == 1 and not role.has_attributes  # such as a footer; it is dropped and counted
        is_short = len(cells) < width and lacks_much and not (is_note or table.options.short_rows)
        named_by = f"{role}.columns" if table.options.columns else "its header"
        plain_quotes = f"If quotes are plain text in this file, turn quoting off: --set {role}.options.quote="
        stray = f'{name} has a stray quote, which would swallow the rows after it: "{shown}". Close it. {plain_quotes}'
        if self._guesses_backslash and '\\"' in row and (is_long or is_open or is_short or "\\" in "".join(ids)):
            remedy = f"Say so: --set '{role}.options.escape=\\'"
            return f'{name} puts a backslash before the quotes inside a value: "{shown}". {remedy}'
        if is_open and not table.multi_line:
            breaks = f"If values hold line breaks, add --set {role}.options.multiLine=true."
            return f'{name} has a quote that is still open at a line break: "{shown}". {breaks} {plain_quotes}'
        if is_open:
            return stray
        if table.options.of_spark("multiLine") is None and self._holds_whole_rows("".join(cells)):
            return f"{stray} If those lines are really one value: --set {role}.options.multiLine=true"
        if is_long:
            return f'{name} has a row with more cells than {named_by}: "{shown}". Quote values that hold the separator.'
        if is_short:
            return (
                f'{name} has a row with fewer cells than the {width} of {named_by}: "{shown}". Quote values that hold '
                f"a line break. If rows only leave out their last cells: --set {role}.short_rows=true"
            )
        return None

    def _plain(self, line: str) -> str:
        return line.lstrip("\ufeff").replace("\0", "").replace(self._layout.separator, self._sign)

    def _ends_with_its_quotes(self, row: str) -> bool:
        """Says whether each quoted value ends at its quote. If not, that quote belongs to another row."""
        try:
            return bool(list(self._rows([re.sub('" +', '"', self._plain(row))], strict=True)))
        except csv.Error:
            return False

    def _holds_whole_rows(self, values: str) -> bool:
        """Says whether a value has a row's separators for each line break, as between two stray quotes."""
        sign = re.escape(self._sign)
        breaks = values.count("\n")
        next_id = f"\n(?:[^{sign}\n]*{sign}){{{self._ids[0]}}}[^\\s{sign}]+(?:{sign}(?! )|\r?\n)"
        return 0 < values.count(self._sign) == breaks * (self._width - 1) and bool(re.search(next_id, values))

    def _positions(self, names: Sequence[str]) -> list[int]:
        wanted = set(map(squeeze, names))
        return [at for at, name in enumerate(self._layout.names) if wanted & set(spellings(name))]
