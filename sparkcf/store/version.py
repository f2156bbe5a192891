"""A version whose users are a Spark table, and how it is written to a model folder and read from one."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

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
from sparkcf.dataset.shop_features.snapshot import FeatureShards
from sparkcf.io.decimal_ids import plain_decimal
from sparkcf.io.outputs.replacement import require_arrived
from sparkcf.models.lineage import WarmStart
from sparkcf.models.scorer import Scorer
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.store.folder import DAYS, ITEMS, MANIFEST, PARAMETERS, USERS, WARM, ModelFolder, stamp_now
from sparkcf.store.formats import codec, user_rows
from sparkcf.store.manifest import Manifest
from sparkcf.store.stored_version import FORMAT_VERSION, StoredVersion, read_stored_version

# For parquet files of packed bytes. Each task that reads or writes one holds a whole row group on the heap.
BLOB_OPTIONS = {"parquet.enable.dictionary": "false", "parquet.block.size": str(16 << 20)}


@dataclass(frozen=True)
class ModelVersion:
    manifest: Manifest
    pipeline: Pipeline
    users: DataFrame
    days: Callable[[], DayProfile]  # which only the gate reads
    warm: WarmStart | None = None
    read_item_rows: Callable[[], pd.DataFrame] | None = None  # None if it was trained without an items table
    began: str = field(default_factory=stamp_now)  # when its training began, or else when it was loaded
    features: FeatureShards | None = None  # the tables that its training read, for the morning report

    @property
    def scorer(self) -> Scorer:
        return self.pipeline.scorer

    def item_rows(self) -> pd.DataFrame | None:
        """Returns the items' table as training had it, by id."""
        return self.read_item_rows() if self.read_item_rows else None

    @cached_property
    def shared(self) -> Shared[Pipeline]:
        """Returns the pipeline as sent to the executors, where one copy serves every scoring call."""
        backend = backend_of(self.users.sparkSession)
        require_room("scoring with this model", Load(codec.array_bytes(self.pipeline)), backend.capacity())
        return backend.share(self.pipeline)


def write_files(place: Location, model: ModelVersion) -> ModelVersion:
    """Writes everything but the manifest, and returns the version as its files give it back."""
    model.users.write.options(**BLOB_OPTIONS).parquet((place / USERS).uri)
    require_arrived((place / USERS).parquet_rows(), model.manifest["data"]["users"], place.parent.parent)
    (place / PARAMETERS).write(codec.dumps(model.pipeline))
    (place / WARM).write(codec.dumps(model.warm))
    (place / DAYS).write(codec.dumps(model.days()))
    names = [PARAMETERS, WARM, DAYS, *(f"{USERS}/{file.name}" for file in (place / USERS).data_files())]
    item_rows = model.item_rows()
    if item_rows is not None:
        (place / ITEMS).write(item_rows.rename_axis("_id").to_parquet(compression="zstd"))
        names.append(ITEMS)
    manifest: Manifest = {
        **model.manifest,
        "format_version": FORMAT_VERSION,
        "sparkcf_version": __version__,
        "version": place.name,
        "checksums": {name: (place / name).sha256() for name in names},
    }
    return on_spark(StoredVersion.read(place, manifest))


def write_manifest(place: Location, manifest: Manifest) -> None:
    """Writes the manifest. It goes last, so a version that has one is whole."""
    (place / MANIFEST).write(json.dumps(manifest, indent=1).encode())


def read_version(folder: ModelFolder, version: str) -> ModelVersion:
    return on_spark(read_stored_version(folder, version))


def on_spark(stored: StoredVersion) -> ModelVersion:
    """Returns the stored version with its users' files as a Spark table."""
    reader = stored.place.spark.read.format("parquet").schema(user_rows.SCHEMA)
    users = load_literally(reader, [file.uri for file in stored.user_files])
    if stored.has_zeros_in_user_ids:
        users = users.withColumn("user", plain_decimal(users["user"]))
    days_of_histories = partial(_days_of_histories, users, stored.pipeline.scorer, stored.manifest["data"]["shards"])
    return ModelVersion(
        manifest=stored.manifest,
        pipeline=stored.pipeline,
        users=users,
        days=stored.days if stored.has_file(DAYS) else days_of_histories,
        read_item_rows=stored.item_rows if stored.has_file(ITEMS) else None,
    )


def _days_of_histories(users: DataFrame, scorer: Scorer, count: int) -> DayProfile:
    """Returns the profile that formats 1 and 2 did not store, from their users' rows."""
    tables = backend_of(users.sparkSession).shard({"stored": users}, count)
    with tables.map(_stored_users, scorer).cached() as shards:
        return profile_days(shards, scorer.catalogue.hashes, scorer.goal.kinds, scorer.clock, {})


def _stored_users(shard: ShardTables, scorer: Scorer) -> Users:
    return user_rows.from_rows(shard.tables.get("stored"), scorer)
