"""Files that this process reaches itself, through pyarrow: without Spark, for Spark Connect, and for volumes."""

import fnmatch
import hashlib
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from sparkcf.backends.files import Location, copy_permissions, is_hidden
from sparkcf.errors import InputError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_URI = re.compile(r"([a-z][a-z0-9+.-]*):(?://([^/]*))?(/.*|$)", re.DOTALL)
_REFUSED = re.compile(r"ACCESS_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS_KEY|SIGNATURE_DOES|Permission")
_ARROW_SCHEMES = {"s3a": "s3", "s3n": "s3"}


def is_volume(path: str) -> bool:
    """Returns whether the path is in a Unity Catalog volume, which Hadoop cannot reach but every machine mounts."""
    return "DATABRICKS_RUNTIME_VERSION" in os.environ and str(path).removeprefix("dbfs:").startswith("/Volumes/")


class ArrowLocation(Location):
    """A path must mean the same here and on the cluster."""

    def __init__(self, spark: "SparkSession | None", path: str) -> None:
        """No method here needs `spark`. It is for those who hand this path to Spark."""
        self._session = spark
        self._text = str(path)
        match = _URI.fullmatch(self._text)
        scheme, bucket, inside = match.groups("") if match else ("file", "", os.path.abspath(self._text))
        self._inside = "/" + posixpath.normpath(inside or "/").lstrip("/")
        if is_volume(self._text) or scheme == "file":
            self._root = "dbfs:" if is_volume(self._text) else "file:"
            self._system = _LOCAL
            self._path = self._inside
            return
        self._root = f"{scheme}://{bucket}"
        with self._explaining():
            self._system, base = _file_system(scheme, bucket)
        self._path = f"{base}{self._inside}".rstrip("/")

    @cached_property
    def spark(self) -> "SparkSession":  # type: ignore[override]
        assert self._session is not None, f"{self} was opened without Spark"
        return self._session

    def beside(self, path: str) -> "ArrowLocation":
        return ArrowLocation(self._session, path)

    @property
    def uri(self) -> str:
        return self._root + self._inside

    @property
    def parent(self) -> "ArrowLocation":
        return self if self._inside == "/" else self.beside(self._root + posixpath.dirname(self._inside))

    @property
    def local_path(self) -> str | None:
        return self._inside if self._system is _LOCAL else None

    def resolved(self) -> Location:
        return self.beside(self._root + os.path.realpath(self._inside) if self.local_path else self.uri)

    def exists(self) -> bool:
        return self._kind() != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self._kind() == fs.FileType.Directory

    def names(self) -> list[str]:
        return sorted(each.base_name for each in self._listed(recursive=False))

    def contents(self) -> Iterator[tuple[str, int]]:
        entries = {each.path.removeprefix(self._path).lstrip("/"): each for each in self._listed(recursive=True)}
        parents = set(map(posixpath.dirname, entries))
        for name, entry in sorted(entries.items()):
            if entry.is_file:
                yield name, entry.size
            elif name not in parents and not self.is_object_store:
                yield f"{name}/", 0

    def stamp(self) -> tuple[int, int]:
        with self._explaining():
            info = self._system.get_file_info(self._path)
        return info.size, info.mtime_ns

    def matches(self) -> list["ArrowLocation"]:
        if self.exists():
            return [self]
        if not self.is_pattern():
            return []
        folders = self.parent.matches()
        return [
            each.beside(f"{each.uri.rstrip('/')}/{name}")
            for each in folders
            for name in each.names()
            if _fits(name, self.name)
        ]

    def would_match(self, other: Location) -> bool:
        names, patterns = other.uri.split("/"), self.uri.split("/")
        return len(names) >= len(patterns) and all(map(_fits, names, patterns))

    def data_files(self) -> Iterator[Location]:
        for match in self.matches():
            if not match.is_folder():
                yield match
            for name, _ in match.contents():
                if not name.endswith("/") and not any(map(is_hidden, name.split("/"))):
                    yield self.beside(f"{match.uri}/{name}")

    def head(self, size: int) -> bytes:
        with self._explaining(), self._system.open_input_stream(self._path) as stream:
            return stream.read(size)

    def parquet_rows(self) -> int:
        return sum(cast(ArrowLocation, file)._footer().num_rows for file in self.data_files())

    def parquet_schema(self) -> pq.ParquetSchema:
        return self._footer().schema

    def read(self) -> bytes:
        with self._opened() as stream:
            return stream.read()

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self._opened() as stream:
            for block in iter(partial(stream.read, 1 << 22), b""):
                digest.update(block)
        return digest.hexdigest()

    def download(self, local: Path) -> None:
        local.parent.mkdir(parents=True, exist_ok=True)
        with self._opened() as stream, local.open("wb") as target:
            shutil.copyfileobj(stream, target)

    def upload(self, local: Path, replace: bool = False) -> None:
        if not replace and self.exists():
            raise FileExistsError(f"{self} already exists")
        self.parent.make_folder()
        with (
            self._explaining(),
            self._system.open_output_stream(self._path, None) as stream,
            local.open("rb") as source,
        ):
            shutil.copyfileobj(source, stream)

    def take_permissions(self, other: Location) -> None:
        if self._root == "file:" and other.local_path and other.is_folder():
            copy_permissions(other.local_path, self._inside)

    def make_folder(self) -> None:
        if self.local_path or not self.is_object_store:
            with self._explaining():
                self._system.create_dir(self._path)

    def delete(self) -> None:
        kind = self._kind()
        with self._explaining(), suppress(FileNotFoundError):
            if kind == fs.FileType.Directory and not os.path.islink(self.local_path or ""):
                self._system.delete_dir(self._path)
            elif kind != fs.FileType.NotFound:
                self._system.delete_file(self._path)

    def rename(self, target: Any) -> None:
        if target.exists():
            raise OSError(f"could not rename {self} to {target}")
        target.parent.make_folder()
        if self.local_path or not (self.is_object_store and self.is_folder()):
            with self._explaining():
                self._system.move(self._path, target._path)
            return
        for name in (name for name, _ in list(self.contents()) if not name.endswith("/")):
            (self / name).rename(target / name)
        self.delete()

    def _kind(self) -> fs.FileType:
        with self._explaining():
            return self._system.get_file_info(self._path).type

    def _listed(self, recursive: bool) -> list[fs.FileInfo]:
        if not self.is_folder():
            return []
        with self._explaining():
            return self._system.get_file_info(fs.FileSelector(self._path, allow_not_found=True, recursive=recursive))

    @contextmanager
    def _opened(self) -> Iterator[pa.NativeFile]:
        try:
            with self._system.open_input_stream(self._path, None) as stream:
                yield stream
        except OSError as error:
            raise type(error)(f"cannot read {self}: {error}") from None

    def _footer(self) -> pq.FileMetaData:
        with self._explaining():
            return pq.read_metadata(self._path, filesystem=self._system)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except (OSError, pa.ArrowException) as error:
            message = f"cannot use {self}: {error}."
            if _REFUSED.search(str(error)):
                raise PermissionError(message) from None
            is_outage = isinstance(error, OSError) and not self.local_path
            if is_outage:
                raise OSError(message) from None
            raise InputError(message) from None


_LOCAL = fs.LocalFileSystem()


@cache
def _file_system(scheme: str, bucket: str) -> tuple[fs.FileSystem, str]:
    """Returns the bucket's file system and its path there. Keys and endpoint come from this process's environment."""
    scheme = _ARROW_SCHEMES.get(scheme, scheme)
    region = os.environ.get("AWS_REGION")
    query = f"?region={region}" if scheme == "s3" and region else ""
    system, base = fs.FileSystem.from_uri(f"{scheme}://{bucket}/{query}")
    return system, base.rstrip("/")


def _fits(name: str, pattern: str) -> bool:
    """Returns whether the name matches the pattern. As in Hadoop, {a,b} is either."""
    if choice := re.search(r"\{([^{}]*)\}", pattern):
        return any(_fits(name, pattern.replace(choice[0], each, 1)) for each in choice[1].split(","))
    return fnmatch.fnmatchcase(name, pattern.replace("[^", "[!"))
