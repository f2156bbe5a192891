"""Ids leave in the names and types that they came in."""

import logging
from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.data.dataset import widest_type

log = logging.getLogger(__name__)

INTEGER_TYPES = ("tinyint", "smallint", "int", "bigint")


def needed_type(frames: Iterable[DataFrame]) -> str:
    """The narrowest type that holds the ids in the frames' first columns."""
    kinds = ["tinyint"]
    for frame in frames:
        text = F.col(frame.columns[0]).cast("string")
        fits = [
            F.min(F.expr(f"try_cast(id as {kind})").cast("string").eqNullSafe(F.col("id"))) for kind in INTEGER_TYPES
        ]
        row = frame.select(text.alias("id")).agg(*fits).collect()[0]
        kinds.append(next((kind for kind, fit in zip(INTEGER_TYPES, row) if fit is not False), "string"))
    return widest_type(*kinds)


def restored(name: str, column: dict[str, str], needed: str) -> Column:
    """The text column `name` as the training ratings had it, in a wider type only if some id would not survive."""
    kind = column["type"]
    if kind in INTEGER_TYPES:
        kind = widest_type(kind, needed)
    elif needed == "string" and not kind.startswith("decimal"):
        kind = "string"
    if kind != column["type"]:
        log.warning(f'some ids do not fit "{column["name"]}" as {column["type"]}, so it is written as {kind}.')
    if kind.startswith("decimal") and needed == "string":
        return F.expr(f"try_cast({name} as {kind})").alias(column["name"])
    return F.col(name).cast(kind).alias(column["name"])
