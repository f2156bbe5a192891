"""Ids in a decimal column, as Oracle has them: 7.0000000000 is the id 7."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkcf.io.decimal_text import TRAILING_ZEROS


def plain_decimal(ids: Column) -> Column:
    return F.regexp_replace(ids.cast("string"), TRAILING_ZEROS, "")
