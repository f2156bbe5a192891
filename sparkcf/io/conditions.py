"""The option `where` of a table: conditions in Spark SQL on its own columns."""

import re

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.backends.failures import is_outage, root_cause, without_query_traces
from sparkcf.errors import InputError
from sparkcf.io.cell_readings import FLAGS, NUMBERS, Profile, Reading, number, profiles, reading
from sparkcf.io.expressions import column
from sparkcf.io.product_names import names_a_product
from sparkcf.io.table import Table

HOLDS = "_holds"
ISO_DATE = r"\d{4}-\d\d"
QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_NAMES = re.compile(rf"{QUOTED}|`((?:``|[^`])+)`|(\w+)")
_CONDITIONS = re.compile(rf"(?:{QUOTED}|`[^`]*`|[^;])+")


def condition_of(table: Table, siblings: list[Table]) -> str | None:
    """Returns the condition on one of a rule's tables. They share the option, in which `;` parts conditions.

    Each is for the tables that have its columns. One that fits no table is given to all, to be refused there.
    """
    own = []
    for condition in filter(str.strip, _CONDITIONS.findall(table.options.where or "")):
        counts = [len(named_columns(each, condition)) for each in siblings]
        if len(named_columns(table, condition)) == max(counts):
            own.append(condition.strip())
    if len(own) > 1:
        return " AND ".join(f"({condition})" for condition in own)
    return own[0] if own else None


def named_columns(table: Table, condition: str) -> list[str]:
    words = {(quoted.replace("``", "`") or bare).lower() for quoted, bare in _NAMES.findall(condition)}
    return [name for name in table.frame.columns if name.lower() in words]


def with_condition(table: Table, condition: str, named: list[str]) -> DataFrame:
    """Returns the table's rows, with the column `HOLDS`. In the condition, these columns of text have types."""
    frame = table.frame
    texts = [name for name in named if isinstance(frame.schema[name].dataType, T.StringType)]
    for name in texts:
        _require_iso_dates(table, condition, name)
    for name in named:
        _require_value_on_each_variant(table, condition, name)
    typed = {each.name: _typed(each) for each in profiles(frame, texts)}
    copies = {f"_column_{place}": name for place, name in enumerate(frame.columns)}
    beside = frame.select(
        *(column(name).alias(copy) for copy, name in copies.items()),
        *(typed.get(name, column(name)).alias(name) for name in frame.columns),
    )
    try:
        with without_query_traces():
            # A value that cannot be cast fails only when its row is read, so all are read here.
            beside.where(F.expr(condition)).count()
    except PySparkException as error:
        if is_outage(error):
            raise
        reason = re.sub(r"^\[[\w.]+\] | Did you mean.*", "", root_cause(error)).rstrip(".")
        raise InputError(
            f'Spark cannot apply {table.role}.where "{condition}" to {table.name}: {reason}. Write a condition as in '
            f"SQL, such as quantity > 0. The table's columns are: {', '.join(frame.columns)}."
        ) from None
    holds = F.coalesce(F.expr(condition), F.lit(False))
    return beside.select(*(F.col(copy).alias(name) for copy, name in copies.items()), holds.alias(HOLDS))


def chosen_rows(table: Table) -> DataFrame:
    """Returns the rows that the table's option `where` is true of, or all if it has none."""
    condition = condition_of(table, [table])
    if not condition:
        return table.frame
    return with_condition(table, condition, named_columns(table, condition)).where(HOLDS).drop(HOLDS)


def _is_filled(table: Table, name: str) -> Column:
    return reading(table.frame.schema[name]) != Reading.BLANK.value


def _require_iso_dates(table: Table, condition: str, name: str) -> None:
    """Refuses to compare a date with one of any other spelling, which would be ordered as text."""
    if not re.search(rf"""{re.escape(name)}`?\s*([<>]=?|between)\s*['"]{ISO_DATE}""", condition, re.IGNORECASE):
        return
    if other := table.frame.where(_is_filled(table, name) & ~column(name).rlike(f"^{ISO_DATE}")).head():
        raise InputError(
            f'{table.role}.where compares "{name}" of {table.name} with a date, but it holds the text "{other[name]}". '
            f"Export dates as 2024-01-31, or say how they are spelt, as in to_date({name}, 'dd/MM/yyyy')."
        )


def _require_value_on_each_variant(table: Table, condition: str, name: str) -> None:
    """Refuses a column that only some of a product's rows fill, since a condition sees one row at a time."""
    parent = next(filter(names_a_product, table.frame.columns), None)
    if not parent or re.search(r"null|coalesce|is\s+(not\s+)?true", condition, re.IGNORECASE):
        return
    rows = table.frame.where(_is_filled(table, parent)).withColumn(HOLDS, _is_filled(table, name))
    has_value = F.max(HOLDS).over(Window.partitionBy(column(parent)))
    if not rows.select((has_value & ~F.col(HOLDS)).alias("lacks")).where("lacks").isEmpty():
        raise InputError(
            f'{table.role}.where reads "{name}" of {table.name}, which is blank on some rows of a "{parent}" and '
            "filled on others. Fill it on each variant's row, or say what a blank means with IS NULL or coalesce."
        )


def _typed(profile: Profile) -> Column:
    """Returns a column of text as numbers or as flags, if all its cells are. A blank is null."""
    text = column(profile.name)
    if profile.has_only(NUMBERS | {Reading.BLANK}):
        return number(text)
    filled = reading(profile.field) != Reading.BLANK.value
    if profile.has_only(FLAGS | {Reading.BLANK}):
        return F.when(filled, reading(profile.field) == Reading.YES.value)
    return F.when(filled, text)
