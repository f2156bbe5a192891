"""Ids leave in the names and types that they came in."""

import logging
import re
from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkcf.core.arrays import Strings
from sparkcf.core.vocabulary import narrowest_type, widest_type
from sparkcf.io.decimal_text import fitting_ids, is_decimal
from sparkcf.scoring.job import Job
from sparkcf.store.manifest import ColumnType, Manifest

log = logging.getLogger(__name__)

INTEGER_TYPES = ("tinyint", "smallint", "int", "bigint")
_OUTPUT_COLUMNS = ("rank", "score", "prediction", "basis", "because", "similar_item", "vector")


def user_column(job: Job, for_users: DataFrame | None = None) -> Column:
    """Returns the text column `user`, in the name and the type that it had in training."""
    newcomers = list(job.late.values())
    if for_users is not None:
        newcomers.append(for_users)
    return restored("user", job.manifest["columns"]["user"], _user_type(job.manifest, job.stored, newcomers))


def item_column(job: Job) -> Column:
    return restored("item", job.manifest["columns"]["item"], item_type(job.manifest, job.scorer.item_ids))


def _user_type(manifest: Manifest, stored: DataFrame, newcomers: Iterable[DataFrame]) -> str:
    """Returns training's type, or a wider one if some id would not survive it. Ids are each frame's first column."""
    kind = manifest["columns"]["user"]["type"]
    if is_decimal(kind):
        strays = (_text(frame).where(~F.col("id").rlike(fitting_ids(kind))) for frame in (stored, *newcomers))
        return kind if all(frame.isEmpty() for frame in strays) else "string"
    needed = [_needed_type(frame) for frame in newcomers if kind not in ("string", frame.dtypes[0][1])]
    return _widened(kind, widest_type(manifest["data"]["narrowest_user_type"], *needed))


def item_type(manifest: Manifest, ids: Strings) -> str:
    kind = manifest["columns"]["item"]["type"]
    if is_decimal(kind):
        return kind if all(map(re.compile(fitting_ids(kind)).match, ids)) else "string"
    return _widened(kind, narrowest_type(ids))


def restored(name: str, column: ColumnType, kind: str) -> Column:
    """Returns the text column `name`, under the name that it had in training, unless the output needs that."""
    if kind != column["type"]:
        log.warning(f'some ids do not fit "{column["name"]}" as {column["type"]}, so it is written as {kind}.')
    is_taken = name != "similar" and column["name"].lower() in _OUTPUT_COLUMNS
    return F.col(name).cast(kind).alias(f"{name}_id" if is_taken else column["name"])


def as_given(name: str, field: T.StructField) -> Column:
    """Returns the text column `name`, under the name and in the type of a column that the user gave."""
    is_plain = isinstance(field.dataType, T.NumericType | T.BooleanType | T.DateType)
    return (F.col(name).cast(field.dataType) if is_plain else F.col(name)).alias(field.name)


def _widened(kind: str, needed: str) -> str:
    if kind in INTEGER_TYPES:
        return widest_type(kind, needed)
    return "string" if needed == "string" else kind


def _needed_type(frame: DataFrame) -> str:
    fits = [F.min(F.expr(f"try_cast(id as {kind})").cast("string").eqNullSafe(F.col("id"))) for kind in INTEGER_TYPES]
    row = _text(frame).agg(*fits).collect()[0]
    return next((kind for kind, fit in zip(INTEGER_TYPES, row) if fit is not False), "string")


def _text(frame: DataFrame) -> DataFrame:
    return frame.select(F.col(frame.columns[0]).cast("string").alias("id"))
