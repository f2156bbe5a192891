"""Reading a version's files, in any format that was ever released. It needs no Spark."""

import io
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sparkcf.backends.files import Location
from sparkcf.dataset.days import DayProfile
from sparkcf.errors import InputError
from sparkcf.io.decimal_text import is_decimal, plain_decimal_ids
from sparkcf.models.lineage import WarmStart
from sparkcf.ranking.pipeline import Pipeline
from sparkcf.store.folder import DAYS, ITEMS, MANIFEST, PARAMETERS, USERS, WARM, ModelFolder, damaged
from sparkcf.store.formats import codec, format_1, format_2, format_3
from sparkcf.store.formats.archive import read_archive
from sparkcf.store.manifest import Manifest

FORMAT_VERSION = 3


@dataclass(frozen=True)
class StoredVersion:
    """A version whose parameters are in memory. Its other files are read when they are asked for."""

    place: Location
    manifest: Manifest
    pipeline: Pipeline
    user_files: list[Location]

    @classmethod
    def read(cls, place: Location, manifest: Manifest) -> "StoredVersion":
        """Returns the version in that place, whose checksums the caller has verified or has just made."""
        user_files = [place / name for name in manifest["checksums"] if name.startswith(f"{USERS}/")]
        if not user_files:
            raise damaged(place / USERS, "holds no users")
        pipeline = stored_pipeline(manifest, (place / PARAMETERS).read())
        return cls(place, manifest, pipeline, user_files)

    @property
    def has_zeros_in_user_ids(self) -> bool:
        """Says whether the users' files spell 7 as 7.000, as format 1 did for a decimal column."""
        return self.manifest["format_version"] == 1 and _is_decimal(self.manifest, "user")

    def has_file(self, name: str) -> bool:
        return name in self.manifest["checksums"]

    def user_rows(self) -> pa.Table:
        """Returns every user's stored row, in this process's memory."""
        rows = pa.concat_tables(pq.read_table(pa.BufferReader(file.read())) for file in self.user_files)
        if not self.has_zeros_in_user_ids:
            return rows
        ids = pa.array(plain_decimal_ids(rows["user"].to_numpy()), pa.string())
        return rows.set_column(rows.column_names.index("user"), "user", ids)

    def item_rows(self) -> pd.DataFrame:
        """Returns the items' table as training had it, by id. Not every version has that file."""
        return pd.read_parquet(io.BytesIO((self.place / ITEMS).read()))

    def days(self) -> DayProfile:
        """Returns the profile of the training log's days. Formats 1 and 2 lack that file."""
        return codec.loads((self.place / DAYS).read())


def open_stored_version(folder: ModelFolder, version: str | None = None) -> StoredVersion:
    """Returns the named version, or else the served one, once every file has matched its checksum."""
    name = folder.require_version(version) if version else folder.require_served()
    return read_stored_version(folder, name)


def read_stored_version(folder: ModelFolder, name: str) -> StoredVersion:
    return StoredVersion.read(folder.versions / name, verified_manifest(folder, name))


def verified_manifest(folder: ModelFolder, version: str) -> Manifest:
    """Returns the version's manifest, once every file that it lists has matched its checksum."""
    manifest = folder.manifest(version)
    place = folder.versions / version
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{place} is in format {manifest['format_version']}, which is newer than this sparkcf reads "
            f"(format {FORMAT_VERSION}). Upgrade sparkcf."
        )
    if not {"checksums", "model", "settings", "data", "columns"} <= manifest.keys():
        raise damaged(place / MANIFEST, "lacks some of its entries")
    for name, checksum in manifest["checksums"].items():
        file = place / name
        if not file.exists():
            raise damaged(file, "is missing")
        if file.sha256() != checksum:
            raise damaged(file, "does not match its checksum")
    return manifest


def read_warm_start(folder: ModelFolder, version: str) -> tuple[Manifest, WarmStart | None]:
    manifest = verified_manifest(folder, version)
    return manifest, stored_warm_start(manifest, (folder.versions / version / WARM).read())


def stored_pipeline(manifest: Manifest, content: bytes) -> Pipeline:
    """Returns the pipeline in the bytes of a parameters file, upgraded from format to format."""
    tree = read_archive(content)
    if manifest["format_version"] == 1:
        tree = format_1.upgraded_parameters(tree, _is_decimal(manifest, "item"))
    if manifest["format_version"] <= 2:
        tree = format_2.upgraded_parameters(tree)
    pipeline = codec.from_records(tree)
    return pipeline if "searched_items" in tree.values else format_3.with_searched_items(pipeline)


def stored_warm_start(manifest: Manifest, content: bytes) -> WarmStart | None:
    """Returns what the bytes of a warm start's file hold, which is None if the model cannot be continued."""
    tree = read_archive(content)
    if manifest["format_version"] == 1:
        tree = format_1.upgraded_warm_start(tree, _is_decimal(manifest, "user") or _is_decimal(manifest, "item"))
    return codec.from_records(tree)


def _is_decimal(manifest: Manifest, side: str) -> bool:
    return is_decimal(manifest["columns"][side]["type"])
