"""Erasing users from a model folder."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sparkcf.api.training import reader_for
from sparkcf.backends.failures import step
from sparkcf.dataset.columns.ids import id_values
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.scoring.id_formats import require_like_user_format
from sparkcf.scoring.job import Job, column_names
from sparkcf.store import forgetting
from sparkcf.store.folder import ModelFolder
from sparkcf.store.version import read_version


def forget(
    model: str,
    users: TableLike,
    *,
    user_col: str | None = None,
    tables: Mapping[str, Mapping[str, Any]] | None = None,
) -> dict[str, int]:
    """Remove these users' rows from every version in the model folder. Returns how many each version had."""
    return forget_users(reader_for({"users": users}, ColumnNames(user_col), tables), str(model), users)


def forget_users(reader: TableReader, model: str, users: TableLike) -> dict[str, int]:
    folder = ModelFolder(reader.spark, model)
    if not folder.is_ours():
        folder.require_served()
    with step(reader.spark, "forget users"):
        whole = [name for name in folder.version_names() if folder.was_finished(name)]
        newest = whole and read_version(folder, folder.served() or whole[-1])
        names = column_names(newest.manifest, reader.names) if newest else reader.names
        table = replace(reader, names=names).read(users, "users")
        ids = table.frame.select(id_values(table, names, "user").cast("string").alias("user")).dropna().distinct()
        if newest:
            Job(newest, reader).require_like_ids(table)
        removed = forgetting.forget(folder, ids)
        if newest and not any(removed.values()) and not ids.isEmpty():
            require_like_user_format(
                table.name, ids.toDF("id"), read_version(folder, list(removed)[-1]).users.select("user").toDF("id")
            )
    return removed
