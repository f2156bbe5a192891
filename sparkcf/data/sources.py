"""Opening a TABLE: parquet, delimited text, JSON Lines, a catalog table, or any source that Spark has."""

import re
from collections import defaultdict
from contextlib import suppress
from functools import reduce
from itertools import chain
from urllib.parse import unquote

from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.data import text
from sparkcf.data.columns import ColumnNames, column, refuse
from sparkcf.data.options import Table, TableOptions
from sparkcf.data.table_formats import refuse_table_format
from sparkcf.engine.failures import JAVA_ERRORS, explained
from sparkcf.engine.files import Location, load_literally
from sparkcf.errors import InputError

CATALOG_PREFIX = "table:"
_KEYED_BY = dict.fromkeys(["items", "for_items", "allow", "deny"], ("item",)) | dict.fromkeys(
    ["users", "for_users"], ("user",)
)


def read_table(spark: SparkSession, source: str, role: str, options: TableOptions, names: ColumnNames) -> Table:
    try:
        frame, how = _open(spark, source, role, options, names)
    except JAVA_ERRORS as error:
        raise explained(error, f"cannot read {source} (--{role.replace('_', '-')})") from None
    return Table(frame, role, source, options, how)


def places_read(spark: SparkSession, source: str, role: str, options: TableOptions) -> list[Location]:
    """The files, folders or patterns that hold a table, as far as it has any."""
    if source.startswith(CATALOG_PREFIX):
        files = read_table(spark, source, role, options, ColumnNames()).frame.inputFiles()
        paths = {re.sub(r"(/[^/=]+=[^/]*)*/[^/]*$", "", unquote(file)) for file in files}
    else:
        paths = {str(value) for name, value in options.options.items() if name.lower() in ("path", "basepath")}
        paths |= set() if options.format == "jdbc" else {source}
    places = []
    for path in sorted(paths):
        with suppress(InputError):  # another data source's address, or a fault that reading the table reports
            places.append(Location(spark, path))
    return places


def _open(
    spark: SparkSession, source: str, role: str, options: TableOptions, names: ColumnNames
) -> tuple[DataFrame, str]:
    reader = spark.read.options(**options.options)
    if source.startswith(CATALOG_PREFIX):
        return reader.table(source.removeprefix(CATALOG_PREFIX)), "a catalog table"
    if options.format:
        return reader.format(options.format).load(None if options.format == "jdbc" else source), options.format
    location = Location(spark, source)
    heads = ((file, head) for file in location.data_files() if (head := file.head(text.HEAD_BYTES)))
    first = next(heads, None)
    if first is None and not location.exists():
        raise InputError(f"{source} (--{role.replace('_', '-')}) does not exist. Check the path.")
    start = first[1].lstrip(b"\xef\xbb\xbf \t\r\n") if first else b""
    if start.startswith(b"PAR1") or location.is_folder():
        refuse_table_format(location, first[0] if first else None, role)
    if start.startswith(b"PAR1"):
        return _load(reader.format("parquet"), location), "parquet"
    if start.startswith(b"PK\x03\x04"):
        raise InputError(f"{source} is a workbook or a zip archive. Save it as CSV or parquet.")
    if start.startswith((b"{", b"[")):
        return _read_json(location, role, options), "JSON Lines"

    meanings = () if role.endswith("kernel") else _KEYED_BY.get(role, ("user", "item"))
    id_names = [name for meaning in meanings for name in names.candidates(meaning, role, options.id)]
    # Each file has its own header, and files of one folder may order their columns differently.
    by_layout = defaultdict(list)
    for file, head in chain([first] if first else [], heads):
        name = source if file.uri == location.uri else str(file)
        if layout := text.find_layout(head, name, role, options, id_names):
            by_layout[layout].append(file.uri)
    if not by_layout:
        if role == "deny":
            return spark.createDataFrame([], "item string"), "empty"
        raise InputError(f"{source} is empty. Check the job that writes it.")
    if location.is_folder():
        options = TableOptions(encoding=options.encoding, options={"basePath": location.uri, **options.options})
    frames = [text.read_text(spark, paths, layout, source, role, options) for layout, paths in by_layout.items()]
    separators = " and ".join(sorted({repr(layout.separator) for layout in by_layout}))
    return reduce(lambda left, right: left.unionByName(right), frames), f"text separated by {separators}"


def _load(reader: DataFrameReader, location: Location) -> DataFrame:
    """Partitions keep their text: Spark would read the folder `user=007` as the number 7."""

    def load() -> DataFrame:
        return reader.load(str(location)) if location.is_pattern() else load_literally(reader, [str(location)])

    frame = load()
    if not any("=" in name for name in location.names()):
        return frame
    pairs = {pair for file in frame.inputFiles() for pair in re.findall(r"/([^/=]+)=([^/]*)(?=/)", unquote(file))}
    texts = {name for name, value in pairs if not re.fullmatch(r"0|-?[1-9]\d{0,18}|__HIVE_DEFAULT_PARTITION__", value)}
    fields = [T.StructField(each.name, T.StringType()) if each.name in texts else each for each in frame.schema]
    if not texts:
        return frame
    reader.schema(T.StructType(fields))
    return load()


def _read_json(location: Location, role: str, options: TableOptions) -> DataFrame:
    source = str(location)
    encoding = {} if options.encoding == TableOptions.encoding else {"encoding": options.encoding, "lineSep": "\n"}
    reader = location.spark.read.options(**{"mode": "FAILFAST", **encoding, **options.options})
    try:
        frame = _load(reader.format("json"), location)
    except JAVA_ERRORS as error:
        raise explained(
            error,
            f"{source} is not JSON Lines in {options.encoding}, one whole object per line",
            f" For one JSON array use --set {role}.options.multiLine=true; for another encoding, {role}.encoding.",
        ) from None
    line = F.concat_ws(" ", F.lit(""), *(column(name) for name, kind in frame.dtypes if kind == "string"))
    message = f'{source} is not valid {options.encoding}: see "{{}}". {text.encoding_remedy(role)}'
    return frame.where(F.when(line.contains("\ufffd"), refuse(message, line)).otherwise(True))
