"""Which items meet a condition in Spark SQL, for `--where` and `--reserve`."""

import re

import numpy as np
import pandas as pd
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkcf.backends.failures import is_outage, root_cause, without_query_traces
from sparkcf.backends.frames import collect
from sparkcf.core.arrays import Bools
from sparkcf.errors import InputError
from sparkcf.io.conditions import ISO_DATE, QUOTED
from sparkcf.io.expressions import column, quoted_name
from sparkcf.io.names import squeeze
from sparkcf.io.reader import TableReader
from sparkcf.scoring.job import Job
from sparkcf.scoring.rules.item_values import ItemValues
from sparkcf.scoring.rules.sql_columns import SqlColumn, id_column, item_column

_NUMBER = "_number"
_OPERATOR = r"[<>=!]+|(?:not\s+)?(?:in|between|[ir]?like|regexp)\b"
# A quoted value, in which no name counts; or a name, with any quoted value that it is compared with.
_NAME = re.compile(
    rf"{QUOTED}|(?P<name>(?:`[^`]+`|\w+)(?:\.(?:`[^`]+`|\w+))*)"
    rf"(?=\s*(?P<operator>{_OPERATOR})[\s(]*(?:date\s*)?(?P<value>{QUOTED})(?:\s*and\s*(?:date\s*)?(?P<end>{QUOTED}))?)?",
    re.IGNORECASE,
)
_DAY = r".\d{4}-\d\d?-\d\d?."


def items_meeting(job: Job, conditions: list[str], flag: str) -> dict[str, Bools]:
    """Returns, for each of the flag's conditions, whether it is true of each item of the catalogue."""
    items = ItemValues(job)
    ids = pd.Series(job.scorer.item_ids, dtype=object)
    columns = _named_columns(job, items, ids, " ".join(conditions))
    frame = _item_table(job, columns, ids)
    is_met = {condition: np.zeros(len(ids), bool) for condition in conditions}
    for condition in conditions:
        try:
            with without_query_traces():
                meant = _NAME.sub(lambda found: _meant(found, columns, flag), condition)
                found = collect(frame.where(F.expr(meant)).select(_NUMBER))
        except PySparkException as error:
            if is_outage(error):
                raise
            raise _refusal(flag, condition, error, items, columns) from None
        if found:
            is_met[condition][found[_NUMBER].to_numpy()] = True
    return is_met


def _named_columns(job: Job, items: ItemValues, ids: pd.Series, sql: str) -> dict[str, SqlColumn]:
    """Returns, by squeezed name, the id's column and those that the SQL may name."""
    key = job.manifest["columns"]["item"]
    columns = {squeeze(key["name"]): id_column(key["name"], ids, key["type"])}
    words = {squeeze(word) for word in re.findall(r"`[^`]+`|\w+", sql)}
    mentioned = [name for name in items.names if name in squeeze(sql)]
    for name, text in items.columns(mentioned).items():
        if name in words or "." in items.names[name]:
            columns[name] = item_column(items, name, text, ids, sql)
    return columns


def _item_table(job: Job, columns: dict[str, SqlColumn], ids: pd.Series) -> DataFrame:
    """Returns a row for each item, with these columns and its number in the catalogue."""
    cells = {each.name: each.values for each in columns.values()}
    cells |= {_as_written(each): each.text for each in columns.values() if each.text is not None}
    frame = TableReader(job.reader.spark).read(pd.DataFrame({**cells, _NUMBER: ids.index}), "items").frame
    for each in columns.values():
        if each.cast:
            frame = frame.withColumn(each.name, column(each.name).cast(each.cast))
    return frame


def _as_written(of: SqlColumn) -> str:
    return f"{of.name} as written"


def _meant(found: re.Match[str], columns: dict[str, SqlColumn], flag: str) -> str:
    """Returns the SQL for a name. A time beside a quoted day is its day, and a number beside quoted text is text."""
    named = columns.get(squeeze(found["name"] or ""))
    if not named:
        return found[0]
    # A name that is spelt as the column's stays as it is, since it may also be a keyword, as date is.
    is_spelt_alike = re.fullmatch(r"\w+", found[0]) and found[0].lower() == named.name.lower()
    sql = found[0] if is_spelt_alike else quoted_name(named.name)
    if not found["value"]:
        return sql
    if re.fullmatch(_DAY, found["value"]) and pd.api.types.is_numeric_dtype(named.values):
        raise InputError(
            f'{flag} compares "{named.name}" with the date {found["value"]}, but that column holds numbers. '
            "Export it as dates, or compare it with a number."
        )
    if named.cast and re.fullmatch(_DAY, found["end"] or found["value"]):
        return f"cast({sql} as date)"
    is_ordering = re.fullmatch(r"[<>]=?|.*between", found["operator"].lower(), re.DOTALL)
    is_text = named.values.dtype == "string" and not named.cast
    if is_ordering and is_text and re.match(ISO_DATE, found["value"][1:]):
        cells = named.values.dropna()
        others = cells[~cells.str.match(ISO_DATE)]
        if len(others):
            raise InputError(
                f'{flag} compares "{named.name}" with the date {found["value"]}, but that column is text: it holds '
                f'"{others.iloc[0][:40]}". Export dates as 2024-01-31. To take all that is no date for a blank: '
                f"--set items.attributes.{squeeze(named.name)}=date"
            )
    is_iso_date = named.cast and re.match(r".\d{4}[-%]", found["value"])
    return sql if named.text is None or is_ordering or is_iso_date else quoted_name(_as_written(named))


def _refusal(
    flag: str, condition: str, error: PySparkException, items: ItemValues, columns: dict[str, SqlColumn]
) -> InputError:
    """Returns the error to show for a condition that Spark refused."""
    unknown = re.search("`(.+?)`", str(error))
    if "UNRESOLVED_COLUMN" in str(error) and unknown:
        return items.lacking(flag, unknown[1])
    value = re.search("The value '(.*?)' of the type", str(error))
    if "CAST_INVALID_INPUT" in str(error) and value:
        for name, each in columns.items():
            if each.values.dtype == "string" and not each.cast and (each.values == value[1]).any():
                return InputError(
                    f'{flag} "{condition}" needs numbers or dates in column "{each.name}", which is text: it holds '
                    f'"{value[1]}". Export plain numbers, in one currency. To take all that is no number for a blank: '
                    f"--set items.attributes.{name}=number (or date)."
                )
    reason = re.sub(r"^\[[\w.]+\] ", "", root_cause(error))
    return InputError(
        f'Spark cannot apply {flag} "{condition}": {reason}. '
        "Write a condition as in SQL, such as price < 20 AND brand = 'acme' AND released < '2024-01-31'."
    )
