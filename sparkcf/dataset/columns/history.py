"""Attribute tables that keep an id's old rows beside its current one, as a warehouse's snapshots do."""

import re

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from sparkcf.io.values import FLAGS, MISSING

# Of squeezed names, such as those of dbt_valid_to, __END_AT and _fivetran_active.
_ENDS = re.compile(
    r"(valid(ity)?|effective|eff|row|record|scd|fivetran)(to|until|till|thru|through|end)|_end(at|date)$"
)
_IS_CURRENT = re.compile(r"_(is)?(current|latest)(flag|ind|indicator|row|record|version)?$|iscurrent$|fivetranactive$")
_BEGINS = re.compile(r"(valid(ity)?|effective|eff|row|record|scd|fivetran)(from|since|start)|_start(at|date)$")
_NO_DATE = r"\b(9999|000[01]|1753|1899|1900)\b|^1970-01-01"  # what databases write for an open end
_LOCAL_DATE = "^([0-9]{1,2})[/.-]([0-9]{1,2})[/.-]([0-9]{4})"


def current_rows(rows: DataFrame) -> DataFrame:
    """Returns each id's rows that still hold, or its last ones if none does. Every column is text."""
    order = [_is_true(name) for name in rows.columns if _IS_CURRENT.search(name)]
    order += [_end(name) for name in rows.columns if _ENDS.search(name)]
    if not order:
        return rows
    order = [*(_has_begun(name) for name in rows.columns if _BEGINS.search(name)), *order]
    latest_first = Window.partitionBy("id").orderBy(*(each.desc_nulls_last() for each in order))
    return rows.withColumn("rank", F.rank().over(latest_first)).where("rank = 1").drop("rank")


def _tidied(name: str) -> Column:
    return F.lower(F.trim(F.coalesce(F.col(name), F.lit(""))))


def _is_true(name: str) -> Column:
    return _tidied(name).isin([spelt for spelt, value in FLAGS.items() if value])


def _has_begun(name: str) -> Column:
    return F.coalesce(F.least(*_readings(name)) <= F.current_timestamp(), F.lit(True))


def _end(name: str) -> Column:
    """Returns when each row ended. Rows that have not ended all get the same time, so that none is preferred."""
    end = F.greatest(*_readings(name))
    is_open = _tidied(name).isin(*MISSING, "infinity") | _tidied(name).rlike(_NO_DATE) | (end > F.current_timestamp())
    return F.when(is_open, F.current_timestamp()).otherwise(end)


def _readings(name: str) -> list[Column]:
    """Returns the times that a cell may be, with the day or the month first."""
    text = f"trim(`{name}`)"
    spellings = [f"regexp_replace({text}, '{_LOCAL_DATE}', '{order}')" for order in ("$3-$2-$1", "$3-$1-$2")]
    return [F.expr(f"try_cast({each} as timestamp)") for each in spellings]
