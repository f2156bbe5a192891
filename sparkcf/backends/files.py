"""All that the rest of the package may ask of a file system."""

import errno
import os
import shutil
import stat
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from sparkcf.errors import InputError

if TYPE_CHECKING:  # a model folder can be read where there is no Spark
    from pyspark.sql import DataFrame, DataFrameReader, SparkSession

_OBJECT_STORES = ("s3:", "s3a:", "s3n:", "gs:", "wasb:", "wasbs:", "oss:", "cos:", "obs:", "dbfs:")
_PATTERN_SIGNS = frozenset("*?[]{}\\")


class Location(ABC):
    """A file or folder, which a backend makes. It prints as the user wrote it."""

    spark: "SparkSession"
    _text: str

    @abstractmethod
    def beside(self, path: str) -> "Location":
        """Returns another path on the same file system."""

    @property
    @abstractmethod
    def uri(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> "Location":
        """Returns the folder that holds this. The root is its own parent."""

    @property
    @abstractmethod
    def local_path(self) -> str | None: ...

    @abstractmethod
    def resolved(self) -> "Location":
        """Returns the path with links and mounts followed, so that two names of one place are equal.

        It need not exist.
        """

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def contents(self) -> Iterator[tuple[str, int]]:
        """Yields the relative name and size of every file beneath, hidden ones too.

        An empty folder's name ends in a slash. An object store's are left out, since they may outlive their deletion.
        """

    @abstractmethod
    def stamp(self) -> tuple[int, int]:
        """Returns a file's size and the time of its last change."""

    @abstractmethod
    def matches(self) -> Sequence["Location"]:
        """Returns itself if it exists, and otherwise what it matches as a pattern."""

    @abstractmethod
    def would_match(self, other: "Location") -> bool:
        """Returns whether this pattern matches `other`, or a folder above it."""

    @abstractmethod
    def data_files(self) -> Iterator["Location"]:
        """Yields the files here that are not hidden, patterns and subfolders included."""

    @abstractmethod
    def head(self, size: int) -> bytes:
        """Returns the first bytes, decompressed as Spark would."""

    @abstractmethod
    def parquet_rows(self) -> int:
        """Returns the number of rows in all the files here, by their footers."""

    @abstractmethod
    def parquet_schema(self) -> pq.ParquetSchema:
        """Returns the schema in the file's footer. Raises InputError if it is not parquet."""

    @abstractmethod
    def sha256(self) -> str: ...

    @abstractmethod
    def download(self, local: Path) -> None:
        """Copies the file to this machine. FileNotFoundError says that it is not there, and no other OSError does."""

    @abstractmethod
    def upload(self, local: Path, replace: bool = False) -> None: ...

    @abstractmethod
    def take_permissions(self, other: "Location") -> None:
        """Copies the mode and access lists of another folder, if it exists; and its group and owner, where we may."""

    @abstractmethod
    def make_folder(self) -> None: ...

    @abstractmethod
    def delete(self) -> None: ...

    @abstractmethod
    def rename(self, target: "Location") -> None: ...

    def __str__(self) -> str:
        return self._text

    def __truediv__(self, name: str) -> "Location":
        return self.beside(f"{self._text.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.uri.rstrip("/").rsplit("/", 1)[-1]

    @property
    def is_object_store(self) -> bool:
        """Says whether a folder is only a prefix here, so that renaming it copies its files one by one."""
        return self.uri.startswith(_OBJECT_STORES)

    def writer_without_spark(self) -> Callable[[bytes], None]:
        """Returns a way to replace this file that still works once the JVM has died."""
        return partial(self.write, replace=True)

    def is_pattern(self) -> bool:
        return not _PATTERN_SIGNS.isdisjoint(self._text) and not self.exists()

    def read(self) -> bytes:
        with _scratch_file() as local:
            self.download(local)
            return local.read_bytes()

    def write(self, content: bytes, replace: bool = False) -> None:
        with _scratch_file() as local:
            local.write_bytes(content)
            self.upload(local, replace)

    def require_writable(self, flag: str = "--output") -> None:
        """Proves that files can be made here, and leaves none behind."""
        folder = self
        try:
            # A role may be limited to a prefix, above which it cannot even look.
            while not self.is_object_store and not folder.exists() and folder.parent is not folder:
                folder = folder.parent
            probe = folder / f".sparkcf-probe-{uuid.uuid4().hex}"
            probe.write(b"")
            probe.delete()
        except (InputError, PermissionError) as error:
            raise InputError(
                f"cannot write to {self}: {str(error).partition(': ')[2].rstrip('.')}. Choose another {flag}."
            ) from None

    def is_mount_point(self) -> bool:
        """Returns whether this folder is a mount point, which cannot be renamed."""
        local = self.local_path
        if not local or os.path.islink(local):
            return self.parent is self
        try:  # a bind mount has its parent's device, and shows only in how a rename fails
            os.rename(f"{local}/{uuid.uuid4().hex}", f"{local}.{uuid.uuid4().hex}")
        except OSError as error:
            if error.errno == errno.EXDEV:
                return True
        return os.path.ismount(local)


def is_hidden(name: str) -> bool:
    """Returns whether Spark passes over this name. A partition's name may start with an underscore."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("._COPYING_")


def copy_permissions(source: str, target: str) -> None:
    theirs = os.stat(source)
    if hasattr(os, "chown"):
        for owner in (-1, theirs.st_uid):  # first the group alone, which takes fewer rights
            with suppress(PermissionError):
                os.chown(target, owner, theirs.st_gid)
    shutil.copystat(source, target)
    os.chmod(target, stat.S_IMODE(theirs.st_mode) | stat.S_IRWXU)  # we have yet to write there
    os.utime(target)


def load_literally(reader: "DataFrameReader", paths: Sequence[str]) -> "DataFrame":
    """Loads these very paths. Spark would take the brackets and braces in a real folder's name for a pattern."""
    if all(map(_PATTERN_SIGNS.isdisjoint, paths)):
        return reader.load(list(paths))
    # One at a time: with patterns turned off, Spark reads every path once for each that looks like one.
    frames = map(reader.option("__globPaths__", False).load, paths)
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)


@contextmanager
def _scratch_file() -> Iterator[Path]:
    # Large byte strings cross from Python to Java far faster through a file than through Py4J.
    with tempfile.TemporaryDirectory(prefix="sparkcf-") as folder:
        yield Path(folder, "content")
