"""Writing and reading one version of a model."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from sparkcf import __version__
from sparkcf.data import decimals
from sparkcf.engine.files import Location, load_literally
from sparkcf.engine.sharing import Shared
from sparkcf.errors import InputError
from sparkcf.models.scorer import Scorer
from sparkcf.store import codec, user_rows
from sparkcf.store.folder import MANIFEST, PARAMETERS, USERS, WARM, ModelFolder, damaged

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Contents:
    manifest: dict[str, Any]
    scorer: Scorer
    users: DataFrame
    warm: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def shared_scorer(self) -> Shared[Scorer]:
        """One broadcast serves every scoring call."""
        return Shared(self.users.sparkSession, self.scorer)


def write_files(place: Location, contents: Contents) -> Contents:
    """Everything but the manifest. Returns the version as its files give it back."""
    contents.users.write.option("parquet.enable.dictionary", "false").parquet((place / USERS).uri)
    require_arrived(place / USERS, contents.manifest["data"]["users"], place.parent.parent)
    (place / PARAMETERS).write(codec.dumps(contents.scorer))
    (place / WARM).write(codec.dumps(contents.warm))
    names = [PARAMETERS, WARM, *(f"{USERS}/{file.name}" for file in (place / USERS).data_files())]
    manifest = {
        **contents.manifest,
        "format_version": FORMAT_VERSION,
        "sparkcf_version": __version__,
        "version": place.name,
        "checksums": {name: (place / name).sha256() for name in names},
    }
    return _contents(place, manifest)


def write_manifest(place: Location, manifest: dict[str, Any]) -> None:
    """It goes last, so a version that has one is whole."""
    (place / MANIFEST).write(json.dumps(manifest, indent=1).encode())


def require_arrived(parts: Location, rows: int, output: Location) -> None:
    """Spark reports success even when each executor wrote to a disk of its own."""
    if (found := parts.parquet_rows()) < rows:
        raise InputError(
            f"only {found:,} of the {rows:,} rows that the executors wrote arrived in {output}, so nothing was "
            "replaced. Use a path that the driver and every executor share, such as hdfs://, s3a:// or a network mount."
        )


def verified_manifest(folder: ModelFolder, version: str) -> dict[str, Any]:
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


def read_version(folder: ModelFolder, version: str) -> Contents:
    return _contents(folder.versions / version, verified_manifest(folder, version))


def read_warm_start(folder: ModelFolder, version: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The manifest, and the weights to start from."""
    return verified_manifest(folder, version), codec.loads((folder.versions / version / WARM).read())


def _contents(place: Location, manifest: dict[str, Any]) -> Contents:
    files = [(place / name).uri for name in manifest["checksums"] if name.startswith(f"{USERS}/")]
    if not files:
        raise damaged(place / USERS, "holds no users")
    users = load_literally(place.spark.read.format("parquet").schema(user_rows.SCHEMA), files)
    scorer = codec.loads((place / PARAMETERS).read())
    # Version 0.1.0 stored a decimal id with its trailing zeros.
    if decimals.is_decimal(manifest["columns"]["user"]["type"]):
        users = users.withColumn("user", decimals.plain(users["user"]))
    if decimals.is_decimal(manifest["columns"]["item"]["type"]):
        scorer = replace(scorer, item_ids=decimals.plain_ids(scorer.item_ids))
    return Contents(manifest, scorer, users)
