"""Writing and reading one version of a model."""

import json
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame

from sparkcf import __version__
from sparkcf.errors import InputError
from sparkcf.models.scorer import Scorer
from sparkcf.store import codec, user_rows
from sparkcf.store.folder import MANIFEST, ModelFolder, damaged

FORMAT_VERSION = 1
_PARAMETERS, _WARM, _USERS = "parameters.npz", "warm.npz", "users"


@dataclass(frozen=True)
class Contents:
    manifest: dict[str, Any]
    scorer: Scorer
    users: DataFrame
    warm: dict[str, Any] = field(default_factory=dict)


def write_version(folder: ModelFolder, contents: Contents) -> str:
    """The manifest goes last, so a version that has one is whole."""
    version = folder.new_version()
    place = folder.versions / version
    contents.users.write.option("parquet.enable.dictionary", "false").parquet((place / _USERS).uri)
    (place / _PARAMETERS).write(codec.dumps(contents.scorer))
    (place / _WARM).write(codec.dumps(contents.warm))
    names = [_PARAMETERS, _WARM, *(f"{_USERS}/{file.name}" for file in (place / _USERS).data_files())]
    manifest = {
        **contents.manifest,
        "format_version": FORMAT_VERSION,
        "sparkcf_version": __version__,
        "version": version,
        "checksums": {name: (place / name).sha256() for name in names},
    }
    (place / MANIFEST).write(json.dumps(manifest, indent=1).encode())
    return version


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
    manifest, place = verified_manifest(folder, version), folder.versions / version
    files = [(place / name).uri for name in manifest["checksums"] if name.startswith(f"{_USERS}/")]
    users = place.spark.read.schema(user_rows.SCHEMA).parquet(*files)
    return Contents(manifest, codec.loads((place / _PARAMETERS).read()), users)


def read_warm_start(folder: ModelFolder, version: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The manifest, and the weights to start from."""
    return verified_manifest(folder, version), codec.loads((folder.versions / version / _WARM).read())
