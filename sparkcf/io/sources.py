"""Opening a TABLE: parquet, ORC, delimited text, JSON Lines, a catalog table, or any source that Spark has."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain, dropwhile
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession

from sparkcf.backends.failures import JAVA_ERRORS, explained
from sparkcf.backends.files import Location
from sparkcf.backends.session import location
from sparkcf.errors import InputError
from sparkcf.io.column_names import USUAL_NAMES, ColumnNames
from sparkcf.io.delimited import text
from sparkcf.io.delimited.text import TextLayout
from sparkcf.io.delimited.text_checks import require_whole_rows
from sparkcf.io.delimited.text_rows import TextTable, read_text
from sparkcf.io.expressions import column
from sparkcf.io.listing import Listing, list_files
from sparkcf.io.names import spellings, squeeze
from sparkcf.io.roles import ColumnRole, TableRole
from sparkcf.io.table import FileColumns, Table, TableOptions
from sparkcf.io.table_formats import refuse_table_format
from sparkcf.io.typed.renamed_columns import columns_by_file
from sparkcf.io.typed.typed_files import json_columns, orc_columns, parquet_columns, read_json, read_orc, read_parquet

CATALOG_PREFIX = "table:"
_MOST_TABLES_IN_A_VIEW = 50
_SPARKS_FILE_FORMATS = ("csv", "json", "avro", "text", "xml")
_BLANKS = b"\xef\xbb\xbf \t\r\n"
_ORC = re.compile(rb"ORC.{0,100}[\x00-\x08]", re.DOTALL)  # a header may start with ORC too, as in ORCID
# How a file starts, and what to say of it.
_UNREAD_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive. Save it as CSV or parquet.",
    b"\xd0\xcf\x11\xe0": "a workbook. Save it as CSV or parquet.",
    b"ARROW1": "an Arrow or Feather file. Save it as parquet.",
    b"SQLite format 3\x00": "an SQLite database. Save its table as CSV or parquet.",
    b"Obj\x01": "Avro. Save it as parquet, or give Spark its spark-avro package and --set {role}.format=avro",
}
EMPTY = "empty"  # how a table with no rows and no columns of its own was read


@dataclass(frozen=True)
class _Opened:
    frame: DataFrame
    how: str
    is_text: bool = False
    file_columns: FileColumns = field(default_factory=dict)


def read_table(spark: SparkSession, source: str, role: TableRole, options: TableOptions, names: ColumnNames) -> Table:
    try:
        opened = _open(spark, source, role, options, names)
        opened.frame.schema  # noqa: B018 (Spark Connect would find a fault only later)
    except JAVA_ERRORS as error:
        raise explained(error, f"cannot read {source} ({role.flag})") from None
    return Table(opened.frame, role, source, options, opened.how, opened.is_text, opened.file_columns)


def places_read(spark: SparkSession, source: str, options: TableOptions) -> list[Location]:
    """Returns the files, folders or patterns that hold a table, as far as it has any."""
    is_table = source.startswith(CATALOG_PREFIX)
    if is_table:
        paths = _folders_of_table(spark, source, options)
    else:
        paths = {str(value) for name, value in options.options.items() if name.lower() in ("path", "basepath")}
        if options.format != "jdbc":
            paths.add(source)
    places = []
    for path in sorted(paths):
        # Another data source's address; a fault that reading the table reports; or files that only its catalog may see.
        with suppress(InputError, OSError if is_table else PermissionError):
            place = location(spark, path)
            if not is_table or place.exists():
                places.append(place)
    return places


def described(spark: SparkSession, table: str) -> dict[str, str]:
    """Returns what the catalog says of a table, such as its Location and Provider."""
    rows = [(row[0], row[1]) for row in spark.sql(f"DESCRIBE TABLE EXTENDED {table}").collect()]
    return dict(dropwhile(lambda row: "Detailed" not in row[0], rows))


def _folders_of_table(spark: SparkSession, source: str, options: TableOptions) -> set[str]:
    """Returns the table's own folder, and those of any files elsewhere, as a view's are."""
    frame = read_table(spark, source, TableRole.PAIRS, options, ColumnNames()).frame
    name = source.removeprefix(CATALOG_PREFIX)
    folders = set()
    files = []
    with suppress(*JAVA_ERRORS):  # a platform may keep either to itself
        if own := described(spark, name).get("Location"):
            folders.add(unquote(own))
    with suppress(*JAVA_ERRORS):
        files = list(map(unquote, frame.inputFiles()))
    for file in files:
        is_folder = False  # a Hive table gives its folder as its one file
        with suppress(InputError, OSError):
            is_folder = len(files) <= _MOST_TABLES_IN_A_VIEW and location(spark, file).is_folder()
        folders.add(file if is_folder else re.sub(r"(/[^/=]+=[^/]*)*/[^/]*$", "", file))
    return folders


def _open(spark: SparkSession, source: str, role: TableRole, options: TableOptions, names: ColumnNames) -> _Opened:
    reader = spark.read.options(**options.options)
    if source.startswith(CATALOG_PREFIX):
        return _Opened(reader.table(source.removeprefix(CATALOG_PREFIX)), "a catalog table")
    if not options.format or options.format in ("parquet", "orc"):
        return _open_files(spark, source, role, options, names)
    if options.format in _SPARKS_FILE_FORMATS:
        place = location(spark, source)
        if place.is_folder():
            reader = reader.option("recursiveFileLookup", list_files(place, role, options).recursive)
    path = None if options.format == "jdbc" else source
    return _Opened(reader.format(options.format).load(path), options.format)


def _open_files(
    spark: SparkSession, source: str, role: TableRole, options: TableOptions, names: ColumnNames
) -> _Opened:
    """Opens a file, a folder or a pattern, in the format that the first bytes show."""
    place = location(spark, source)
    if not place.matches():
        raise InputError(f"{source} ({role.flag}) does not exist. Check the path.")
    first_file = next(place.data_files(), None)
    if not options.format and (place.is_folder() or (first_file and first_file.head(4) == b"PAR1")):
        refuse_table_format(place, first_file, role)
    listing = list_files(place, role, options)
    heads = _heads(place, listing)
    first = next(heads, None)
    if first is None:
        return _empty(place, role)
    start = first[1].lstrip(_BLANKS)
    if options.format == "orc" or _ORC.match(start):
        frame = read_orc(spark, listing, role, options)
        return _Opened(frame, "ORC", file_columns=columns_by_file(frame, listing, partial(orc_columns, spark)))
    if options.format == "parquet" or start.startswith(b"PAR1"):
        frame = read_parquet(spark, listing, role, options)
        return _Opened(frame, "parquet", file_columns=columns_by_file(frame, listing, partial(parquet_columns, spark)))
    for mark, what in _UNREAD_FORMATS.items():
        if start.startswith(mark):
            raise InputError(f"{source} is {what.format(role=role)}")
    if start.startswith((b"{", b"[")) or re.match(rb'[^,\n]*\n\{"', start):  # also under a title
        frame = read_json(place, listing, start, role, options)
        columns_of = partial(json_columns, spark, frame.columns, options.encoding)
        return _Opened(frame, "JSON Lines", file_columns=columns_by_file(frame, listing, columns_of))
    return _read_delimited(place, listing, chain([first], heads), _text_table(source, role, options, names))


def _heads(place: Location, listing: Listing) -> Iterator[tuple[str, bytes]]:
    """Yields each file with its first bytes. A blank file shows no format, and is passed over."""
    for file in listing.files:
        head = place.beside(file).head(text.HEAD_BYTES)
        if head.lstrip(_BLANKS):
            yield file, head


def _empty(source: Location, role: TableRole) -> _Opened:
    """Returns a table with no rows, for the roles in which that is no fault."""
    if role.is_rule and role is not TableRole.ALLOW:
        columns = "item string"
    elif role is TableRole.FOR_BASKETS:
        columns = "basket_id string, item_id string"
    else:
        raise InputError(f"{source} is empty. Check the job that writes it.")
    return _Opened(source.spark.createDataFrame([], columns), EMPTY, is_text=True)


def _text_table(source: str, role: TableRole, options: TableOptions, names: ColumnNames) -> TextTable:
    def candidates(meanings: Iterable[ColumnRole]) -> list[str]:
        if role.is_kernel:
            return []
        return [name for meaning in meanings for name in names.candidates(meaning, role, options.id)]

    keys = role.sides[-1:] if role.is_rule or role is TableRole.FOR_BASKETS else role.sides
    used = USUAL_NAMES if role.has_interactions else role.sides
    return TextTable(source, role, options, candidates(keys), candidates(used))


def _read_delimited(
    source: Location, listing: Listing, heads: Iterable[tuple[str, bytes]], table: TextTable
) -> _Opened:
    """Reads each file by its own header, so that files may order their columns differently, or gain some."""
    groups: dict[tuple[TextLayout, tuple[str, ...]], dict[str, bytes]] = defaultdict(dict)
    for file, head in heads:
        name = table.name if file == source.uri else file
        if layout := text.find_layout(head, name, table.role, table.options, table.id_names):
            partitions = listing.files[file]
            groups[layout, partitions][file] = head
    if not groups:
        return _empty(source, table.role)
    spark = source.spark
    frames = {}
    for (layout, partitions), files in groups.items():
        require_whole_rows(spark, files, layout, table)
        frames[next(iter(files))] = read_text(spark, list(files), partitions, layout, table, listing.base)
    separators = " and ".join(sorted({repr(layout.separator) for layout, _ in groups}))
    file_columns = {file: tuple(frame.columns) for file, frame in frames.items()}
    return _Opened(_united(frames, table), f"text separated by {separators}", True, file_columns)


def _united(frames: dict[str, DataFrame], table: TextTable) -> DataFrame:
    """Unites frames, given by their first file. A column that some lack is blank there, unless it holds the ids."""
    if len(frames) == 1:
        return next(iter(frames.values()))
    spelt = {squeeze(name): name for frame in reversed(frames.values()) for name in frame.columns}
    keys = {*map(squeeze, table.id_names), *USUAL_NAMES["user"], *USUAL_NAMES["item"]}
    everywhere = set.intersection(*(set(map(squeeze, frame.columns)) for frame in frames.values()))
    for file, frame in frames.items():
        own = set(map(squeeze, frame.columns))
        lacking = [spelt[name] for name in sorted(spelt.keys() - own)]
        # A column that is not in every file may be the ids under another name, which is asked once they are found.
        if table.id_names and own - everywhere:
            continue
        ids = [name for name in lacking if keys & set(spellings(name)) or not table.id_names]
        if ids:
            raise InputError(
                f'{file} lacks the column "{ids[0]}", which other files of {table.name} have. Name them alike.'
            )
    alike = (
        frame.select([column(name).alias(spelt[squeeze(name)]) for name in frame.columns]) for frame in frames.values()
    )
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), alike)
