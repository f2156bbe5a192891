"""Erasing users from a model folder."""

import tempfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkcf.api.training import reader_for
from sparkcf.backends.failures import step
from sparkcf.backends.files import Location
from sparkcf.backends.session import location
from sparkcf.dataset.columns.ids import id_values
from sparkcf.errors import InputError
from sparkcf.io.column_names import ColumnNames
from sparkcf.io.decimal_ids import plain_decimal
from sparkcf.io.decimal_text import plain_decimal_ids
from sparkcf.io.reader import TableLike, TableReader
from sparkcf.io.table import Table
from sparkcf.live.bundle import CONTENTS, USERS, Bundle, BundledUsers
from sparkcf.scoring.job import column_names
from sparkcf.scoring.respellings import respellings
from sparkcf.store import forgetting
from sparkcf.store.folder import ITEMS, MANIFEST, PARAMETERS, RESUME, WARM, ModelFolder
from sparkcf.store.user_search import UserSearch
from sparkcf.store.version import ModelVersion, read_version


def forget(
    model: str,
    users: TableLike,
    *,
    user_col: str | None = None,
    tables: Mapping[str, Mapping[str, Any]] | None = None,
) -> dict[str, int]:
    """Removes these users' rows from every version in the model folder. Returns how many each version had."""
    return forget_users(reader_for({"users": users}, ColumnNames(user_col), tables), str(model), users)


def forget_users(reader: TableReader, model: str, users: TableLike) -> dict[str, int]:
    """Judges every id against every version, removes the users, and then searches the whole folder for them."""
    folder = ModelFolder(location(reader.spark, model))
    if not folder.is_ours() and not (folder.root / RESUME).exists():  # a killed first training leaves only that
        folder.require_served()
    with step(reader.spark, "forget users"):
        forgetting.finish_killed_run(folder)
        versions, faults = _readable_versions(folder)
        served = versions.get(folder.served() or "") or next(iter(versions.values()), None)
        table, ids = _read_ids(reader, users, served)
        stored = {name: _stored_spellings(table, ids, version) for name, version in versions.items()}
        given = {row["id"] for row in ids.collect()}
        _require_certain(table, ids, given, versions, stored)

        folder.record_erasure()
        forgetting.drop_unfinished_trainings(folder)
        removed = {}
        for name, spellings in stored.items():
            try:
                removed[forgetting.remove_users(folder, name, versions[name], spellings)] = len(spellings)
            except InputError as error:
                faults.append(f"version {name} still holds these users, because {error}")
        folder.record_erasure()  # for a training that began meanwhile
        if faults:
            raise InputError(faults[0])

        _require_gone(
            folder, _all_spellings(table, given.union(*stored.values())), list(versions.values()), reader.names
        )
    return removed


def _readable_versions(folder: ModelFolder) -> tuple[dict[str, ModelVersion], list[str]]:
    """Returns them by name, and a message for each version that is damaged."""
    versions = {}
    faults = []
    logged = {record.version for record in folder.log.records()}
    for name in folder.version_names():
        if name in logged or folder.was_finished(name):
            try:
                versions[name] = read_version(folder, name)
            except InputError as error:
                remedy = f"If it is not needed, delete {folder.versions / name}. Then run forget again."
                faults.append(f"version {name} may still hold these users, because {error} {remedy}")
    return versions, faults


def _read_ids(reader: TableReader, users: TableLike, version: ModelVersion | None) -> tuple[Table, DataFrame]:
    """Returns the table, and its distinct ids as text in the column `id`."""
    names = column_names(version.manifest, reader.names) if version else reader.names
    table = replace(reader, names=names).read(users, "users")
    # A model may hold any id, even one such as NA that usually stands for none.
    table = replace(table, options=replace(table.options, missing_ids=[]))
    ids = table.frame.select(id_values(table, names, "user").cast("string").alias("id"))
    return table, ids.dropna().distinct()


def _stored_spellings(table: Table, ids: DataFrame, version: ModelVersion) -> list[str]:
    """Returns these users' ids as the version has them."""
    known = version.users.select(F.col("user").alias("id"))
    return [row["id"] for row in known.join(ids, _is_same(table, known["id"], ids["id"]), "left_semi").collect()]


def _is_same(table: Table, one: Column, other: Column) -> Column:
    return one == other if _is_exact(table) else plain_decimal(one) == plain_decimal(other)


def _require_certain(
    table: Table, ids: DataFrame, given: set[str], versions: dict[str, ModelVersion], stored: dict[str, list[str]]
) -> None:
    """Refuses an id that a version lacks, if a user who would stay in that version may be the same one."""
    found = {name: _all_spellings(table, spellings) for name, spellings in stored.items()}
    if table.options.exact_ids or all(given <= each for each in found.values()):
        return
    each_version = (version.users.select("user", F.lit(name).alias("version")) for name, version in versions.items())
    users = reduce(lambda left, right: left.union(right), each_version).withColumnRenamed("user", "known_id")
    known = users.select(F.col("known_id").alias("id")).distinct()
    pairs = respellings(ids, known, any_prefix=True).join(users, "known_id")
    for named, own, name in sorted(pairs.select("id", "known_id", "version").collect()):
        if named not in found[name] and own not in found[name]:
            raise InputError(
                f'{table.name} has the user "{named}" where version {name} has "{own}", so no one was erased. '
                f'If they are one user in two id formats, add "{own}" to the table. '
                "If they are two: --set users.exact_ids=true."
            )


def _is_exact(table: Table) -> bool:
    return bool(table.options.exact_ids) or table.options.whole_ids is False


def _all_spellings(table: Table, ids: Collection[str]) -> set[str]:
    """Returns the ids in each spelling. 17 and 17.0 are one id, unless the table says that they are two."""
    if _is_exact(table):
        return set(ids)
    plain = plain_decimal_ids(np.array(list(ids), object))
    return {*ids, *plain, *(f"{each}.0" for each in plain if each.isdigit())}


def _require_gone(folder: ModelFolder, ids: set[str], versions: list[ModelVersion], names: ColumnNames) -> None:
    columns = [version.manifest["columns"]["user"]["name"] for version in versions]
    items = {item for version in versions for item in ids.intersection(version.scorer.item_ids)}
    search = UserSearch(ids, filter(None, [*columns, names.user]), items, {USERS: partial(_may_be_in_bundle, ids)})
    files = search.files_in(folder.root)
    if not files:
        return
    first = folder.root / files[0]
    others = f" and {len(files) - 1:,} more files" if files[1:] else ""
    remedy = "Make any scores or bundle there again. Delete other files, or move them out of the model folder."
    if first.parent.parent.uri == folder.versions.uri and first.name in (MANIFEST, PARAMETERS, WARM, ITEMS):
        remedy = f"If a table had the id as an attribute, train without it. Delete the folder {first.parent}."
    raise InputError(
        f"the users' own rows are gone, but one of their ids may still be in {first}{others}. {remedy} "
        "Then run forget again."
    )


def _may_be_in_bundle(ids: set[str], users_file: Location) -> bool:
    """Returns whether the bundle that this file belongs to has a row of one of the users, or cannot be opened."""
    contents_file = users_file.parent / CONTENTS
    with tempfile.TemporaryDirectory(prefix="sparkcf-") as scratch:
        local = Path(scratch)
        users_file.download(local / USERS)
        if contents_file.exists():
            contents_file.download(local / CONTENTS)
        try:
            users = BundledUsers(local, Bundle.read(local), own_copy=False)
            return any(map(users.rows_of, ids))
        except InputError:
            return True
