"""Writing and reading one version of a model."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
from pyspark.sql import DataFrame

from sparkcf import __version__
from sparkcf.backends.backend import Shared
from sparkcf.backends.files import Location, load_literally
from sparkcf.backends.heap import Load, require_room
from sparkcf.backends.session import backend_of
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.users import Users
from sparkcf.dataset.days import DayProfile, profile_days
from sparkcf.errors import InputError
from sparkcf.io.decimal_ids import is_decimal, plain_decimal
from sparkcf.io.outputs.replacement import require_arrived
from sparkcf.models.lineage import WarmStart
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.store.folder import DAYS, ITEMS, MANIFEST, PARAMETERS, USERS, WARM, ModelFolder, damaged, stamp_now
from sparkcf.store.formats import codec, format_1, format_2, format_3, user_rows
from sparkcf.store.formats.archive import read_archive
from sparkcf.store.manifest import Manifest

FORMAT_VERSION = 3


@dataclass(frozen=True)
class ModelVersion:
    manifest: Manifest
    pipeline: Pipeline
    users: DataFrame
    days: Callable[[], DayProfile]  # which only the gate reads
    warm: WarmStart | None = None
    item_rows: Callable[[], pd.DataFrame | None] = field(default=lambda: None)  # the items table, which only caps read
    began: str = field(default_factory=stamp_now)  # when its training began, or else when it was loaded

    @property
    def scorer(self) -> Scorer:
        return self.pipeline.scorer

    @cached_property
    def shared(self) -> Shared[Pipeline]:
        """One copy on each executor serves every scoring call."""
        backend = backend_of(self.users.sparkSession)
        require_room("scoring with this model", Load(codec.array_bytes(self.pipeline)), backend.capacity())
        return backend.share(self.pipeline)


def write_files(place: Location, model: ModelVersion) -> ModelVersion:
    """Everything but the manifest. Returns the version as its files give it back."""
    model.users.write.option("parquet.enable.dictionary", "false").parquet((place / USERS).uri)
    require_arrived((place / USERS).parquet_rows(), model.manifest["data"]["users"], place.parent.parent)
    (place / PARAMETERS).write(codec.dumps(model.pipeline))
    (place / WARM).write(codec.dumps(model.warm))
    (place / DAYS).write(codec.dumps(model.days()))
    names = [PARAMETERS, WARM, DAYS, *(f"{USERS}/{file.name}" for file in (place / USERS).data_files())]
    if (item_rows := model.item_rows()) is not None:
        (place / ITEMS).write(item_rows.rename_axis("_id").to_parquet(compression="zstd"))
        names.append(ITEMS)
    manifest: Manifest = {
        **model.manifest,
        "format_version": FORMAT_VERSION,
        "sparkcf_version": __version__,
        "version": place.name,
        "checksums": {name: (place / name).sha256() for name in names},
    }
    return _read(place, manifest)


def write_manifest(place: Location, manifest: Manifest) -> None:
    """It goes last, so a version that has one is whole."""
    (place / MANIFEST).write(json.dumps(manifest, indent=1).encode())


def verified_manifest(folder: ModelFolder, version: str) -> Manifest:
    manifest, place = folder.manifest(version), folder.versions / version
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{place} is in format {manifest['format_version']}, which is newer than this sparkcf reads "
            f"(format {FORMAT_VERSION}). Upgrade sparkcf."
        )
    if not {"checksums", "model", "settings", "data", "columns"} <= manifest.keys():
        raise damaged(place / MANIFEST, "lacks some of its entries")
    for name, checksum in manifest["checksums"].items():
        if not (file := place / name).exists():
            raise damaged(file, "is missing")
        if file.sha256() != checksum:
            raise damaged(file, "does not match its checksum")
    return manifest


def read_version(folder: ModelFolder, version: str) -> ModelVersion:
    return _read(folder.versions / version, verified_manifest(folder, version))


def read_warm_start(folder: ModelFolder, version: str) -> tuple[Manifest, WarmStart | None]:
    manifest = verified_manifest(folder, version)
    return manifest, stored_warm_start(manifest, (folder.versions / version / WARM).read())


def stored_pipeline(manifest: Manifest, content: bytes) -> Pipeline:
    tree = read_archive(content)
    if manifest["format_version"] == 1:
        tree = format_1.upgraded_parameters(tree, _is_decimal(manifest, "item"))
    if manifest["format_version"] <= 2:
        tree = format_2.upgraded_parameters(tree)
    pipeline = codec.from_records(tree)
    return pipeline if "searched_items" in tree.values else format_3.with_searched_items(pipeline)


def stored_warm_start(manifest: Manifest, content: bytes) -> WarmStart | None:
    tree = read_archive(content)
    if manifest["format_version"] == 1:
        tree = format_1.upgraded_warm_start(tree, _is_decimal(manifest, "user") or _is_decimal(manifest, "item"))
    return codec.from_records(tree)


def _read(place: Location, manifest: Manifest) -> ModelVersion:
    files = [(place / name).uri for name in manifest["checksums"] if name.startswith(f"{USERS}/")]
    if not files:
        raise damaged(place / USERS, "holds no users")
    users = load_literally(place.spark.read.format("parquet").schema(user_rows.SCHEMA), files)
    if manifest["format_version"] == 1 and _is_decimal(manifest, "user"):  # stored with their trailing zeros
        users = users.withColumn("user", plain_decimal(users["user"]))

    def item_rows() -> pd.DataFrame | None:
        return pd.read_parquet(io.BytesIO((place / ITEMS).read())) if ITEMS in manifest["checksums"] else None

    pipeline = stored_pipeline(manifest, (place / PARAMETERS).read())

    def days() -> DayProfile:
        if DAYS in manifest["checksums"]:
            return codec.loads((place / DAYS).read())
        return _days_of_histories(users, pipeline.scorer, manifest["data"]["shards"])

    return ModelVersion(manifest, pipeline, users, days, None, item_rows)


def _days_of_histories(users: DataFrame, scorer: Scorer, count: int) -> DayProfile:
    """Formats 1 and 2 stored no profile, but their users' rows hold what it is made from."""
    tables = backend_of(users.sparkSession).shard({"stored": users}, count)
    with tables.map(_stored_users, scorer).cached() as shards:
        return profile_days(shards, scorer.catalogue.hashes, scorer.goal.kinds, scorer.clock, {})


def _stored_users(shard: ShardTables, scorer: Scorer) -> Users:
    return user_rows.from_rows(shard.tables.get("stored"), scorer)


def _is_decimal(manifest: Manifest, side: str) -> bool:
    return is_decimal(manifest["columns"][side]["type"])
