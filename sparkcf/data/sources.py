"""Opening a TABLE: parquet, delimited text, JSON Lines, a catalog table, or any source that Spark has."""

from collections import defaultdict
from functools import reduce
from itertools import chain

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkcf.data import text
from sparkcf.data.columns import ColumnNames, column, refuse
from sparkcf.data.options import Table, TableOptions
from sparkcf.engine.files import JAVA_ERRORS, Location
from sparkcf.engine.session import root_cause
from sparkcf.errors import InputError

CATALOG_PREFIX = "table:"
_KEYED_BY = {"items": ("item",), "allow": ("item",), "deny": ("item",), "users": ("user",), "for_users": ("user",)}


def read_table(spark: SparkSession, source: str, role: str, options: TableOptions, names: ColumnNames) -> Table:
    try:
        frame, how = _open(spark, source, role, options, names)
    except JAVA_ERRORS as error:
        raise InputError(f"cannot read {source} (--{role.replace('_', '-')}): {root_cause(error)}.") from None
    return Table(frame, role, source, options, how)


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
    if start.startswith(b"PAR1"):
        return reader.parquet(source), "parquet"
    if start.startswith(b"PK\x03\x04"):
        raise InputError(f"{source} is a workbook or a zip archive. Save it as CSV or parquet.")
    if start.startswith((b"{", b"[")):
        return _read_json(spark, source, role, options), "JSON Lines"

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


def _read_json(spark: SparkSession, source: str, role: str, options: TableOptions) -> DataFrame:
    encoding = {} if options.encoding == TableOptions.encoding else {"encoding": options.encoding, "lineSep": "\n"}
    try:
        frame = spark.read.options(**{"mode": "FAILFAST", **encoding, **options.options}).json(source)
    except JAVA_ERRORS as error:
        raise InputError(
            f"{source} is not JSON Lines in {options.encoding}, one whole object per line: {root_cause(error)}. "
            f"For one JSON array use --set {role}.options.multiLine=true; for another encoding, {role}.encoding."
        ) from None
    line = F.concat_ws(" ", F.lit(""), *(column(name) for name, kind in frame.dtypes if kind == "string"))
    message = f'{source} is not valid {options.encoding}: see "{{}}". {text.encoding_remedy(role)}'
    return frame.where(F.when(line.contains("\ufffd"), refuse(message, line)).otherwise(True))
