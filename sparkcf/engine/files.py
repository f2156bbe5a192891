"""Files on any file system that Spark is configured for, through its Hadoop configuration."""

import errno
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, cast

from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from sparkcf.engine.failures import JAVA_ERRORS, explained, root_cause

_PATTERN_SIGNS = frozenset("*?[]{}\\")


class Location:
    """A file or folder. Prints as the user wrote it."""

    def __init__(self, spark: SparkSession, path: str, _beside: "Location | None" = None) -> None:
        self.spark, self._text = spark, str(path)
        self._java = cast(Any, spark.sparkContext._jvm)
        self._conf: Any = _beside._conf if _beside else spark._jsparkSession.sessionState().newHadoopConf()
        self._new_path: Any = _beside._new_path if _beside else self._class("hadoop.fs.Path")
        try:
            self._path = self._new_path(self._text)
            self._system: Any = _beside._system if _beside else self._file_system()
        except JAVA_ERRORS as error:
            remedy = " Start a relative path that holds a colon with ./." if "URISyntax" in str(error) else ""
            raise explained(error, f'cannot use the path "{path}"', remedy) from None

    def _class(self, name: str) -> Any:
        """In one call to the JVM, where each dot would be another."""
        return getattr(self._java, f"org.apache.{name}")

    def _file_system(self) -> Any:
        system = self._path.getFileSystem(self._conf)
        # Hadoop's local .crc files would only hide our own checksums' clearer messages.
        return (
            system.getRawFileSystem()
            if system.getClass().getSimpleName().endswith("LocalFileSystem") and system.getScheme() == "file"
            else system
        )

    def __str__(self) -> str:
        return self._text

    def __truediv__(self, name: str) -> "Location":
        return Location(self.spark, f"{self._text.rstrip('/')}/{name}", self)

    def beside(self, path: str) -> "Location":
        """Another path on the same file system, which is quicker to make."""
        return Location(self.spark, path, self)

    @cached_property
    def uri(self) -> str:
        return self._system.makeQualified(self._path).toString()

    @property
    def name(self) -> str:
        return self.uri.rstrip("/").rsplit("/", 1)[-1]

    @cached_property
    def parent(self) -> "Location":
        above = self._system.makeQualified(self._path).getParent()
        return Location(self.spark, above.toString(), self) if above else self

    @cached_property
    def local_path(self) -> str | None:
        uri = self._system.makeQualified(self._path).toUri()
        return uri.getPath() if uri.getScheme() == "file" else None

    def resolved(self) -> "Location":
        """With links and viewfs mounts followed, so that two names of one place are equal. It need not exist."""
        if local := self.local_path:
            return Location(self.spark, f"file:{os.path.realpath(local)}", self)
        if not self.exists():
            return self if (parent := self.parent) is self else parent.resolved() / self.name
        real = Location(self.spark, self._system.resolvePath(self._path).toString())
        return real.resolved() if real.local_path else real

    def exists(self) -> bool:
        return self._system.exists(self._path)

    def is_folder(self) -> bool:
        return self._system.isDirectory(self._path)

    def is_mount_point(self) -> bool:
        """Such a folder cannot be renamed."""
        local = self.local_path
        if not local or os.path.islink(local):
            return self.parent is self
        try:  # a bind mount has its parent's device, and shows only in how a rename fails
            os.rename(f"{local}/{uuid.uuid4().hex}", f"{local}.{uuid.uuid4().hex}")
        except OSError as error:
            if error.errno == errno.EXDEV:
                return True
        return os.path.ismount(local)

    def names(self) -> list[str]:
        if not self.is_folder():
            return []
        return sorted(status.getPath().getName() for status in self._system.listStatus(self._path))

    def contents(self) -> Iterator[tuple[str, int]]:
        """The relative name and size of every file beneath, hidden ones too. An empty folder's name ends in a slash."""
        for status in self._system.listStatus(self._path) if self.is_folder() else []:
            name = status.getPath().getName()
            if not status.isDirectory():
                yield name, status.getLen()
                continue
            inner = (self / name).contents()
            first, size = next(inner, ("", 0))
            yield f"{name}/{first}", size
            yield from ((f"{name}/{other}", size) for other, size in inner)

    def matches(self) -> list["Location"]:
        """Itself if it exists, and otherwise what it matches as a pattern."""
        if self.exists():
            return [self]
        statuses = self._system.globStatus(self._path) if self.is_pattern() else None
        return [Location(self.spark, status.getPath().toString(), self) for status in statuses or []]

    def is_pattern(self) -> bool:
        return not _PATTERN_SIGNS.isdisjoint(self._text) and not self.exists()

    def would_match(self, other: "Location") -> bool:
        """Whether this pattern matches `other`, or a folder above it."""
        above = "/".join(other.uri.split("/")[: self.uri.count("/") + 1])
        return self._class("hadoop.fs.GlobPattern")(self.uri).matches(above)

    def data_files(self) -> Iterator["Location"]:
        """The files here that are not hidden, patterns and subfolders included."""
        for match in self.matches():
            yield from self._files_under(self._system.getFileStatus(match._path))

    def _files_under(self, status: Any) -> Iterator["Location"]:
        if not status.isDirectory():
            yield Location(self.spark, status.getPath().toString(), self)
            return
        for child in self._system.listStatus(status.getPath()):
            if not is_hidden(child.getPath().getName()):
                yield from self._files_under(child)

    def head(self, size: int) -> bytes:
        """The first bytes, decompressed as Spark would."""
        codec = self._class("hadoop.io.compress.CompressionCodecFactory")(self._conf).getCodec(self._path)
        with closing(self._system.open(self._path)) as stream:
            source = codec.createInputStream(stream) if codec else stream
            bounded = self._class("commons.io.input.BoundedInputStream")(source, size)
            return bytes(self._class("commons.io.IOUtils").toByteArray(bounded))

    def parquet_rows(self) -> int:
        """In all the files here, by their footers."""
        rows = 0
        for file in self.data_files():
            with file._parquet_reader() as reader:
                rows += reader.getRecordCount()
        return rows

    def parquet_fields(self) -> dict[str, str]:
        """Each column's name, and its type as parquet spells it."""
        with self._parquet_reader() as reader:
            return {field.getName(): field.toString() for field in reader.getFileMetaData().getSchema().getFields()}

    def _parquet_reader(self) -> Any:
        file = self._class("parquet.hadoop.util.HadoopInputFile").fromPath(self._path, self._conf)
        # With no options, the reader would parse Hadoop's configuration files afresh.
        options = self._class("parquet.HadoopReadOptions").builder(self._conf).build()
        return closing(self._class("parquet.hadoop.ParquetFileReader").open(file, options))

    def sha256(self) -> str:
        with self._reading(), closing(self._system.open(self._path)) as stream:
            return self._class("commons.codec.digest.DigestUtils").sha256Hex(stream)

    def read(self) -> bytes:
        with _scratch_file() as local, self._reading():
            self.download(local)
            return local.read_bytes()

    def write(self, content: bytes, replace: bool = False) -> None:
        with _scratch_file() as local:
            local.write_bytes(content)
            self.upload(local, replace)

    def download(self, local: Path) -> None:
        self._system.copyToLocalFile(False, self._path, self._new_path(f"file:{local}"), True)

    def upload(self, local: Path, replace: bool = False) -> None:
        self._system.copyFromLocalFile(False, replace, self._new_path(f"file:{local}"), self._path)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """FileNotFoundError only if the file is not there. Any other OSError says nothing about the file itself."""
        try:
            yield
        except (*JAVA_ERRORS, OSError) as error:
            if "FileNotFoundException" in str(error) and self.name not in self.parent.names():
                raise FileNotFoundError(f"{self} is missing") from None
            raise OSError(f"cannot read {self}: {root_cause(error)}") from None

    def take_permissions(self, other: "Location") -> None:
        """The mode and access lists of another folder, if it exists; and its group and owner, where we may."""
        if not other.is_folder():
            return
        if self.local_path and other.local_path:
            theirs = os.stat(other.local_path)
            for owner in (-1, theirs.st_uid) if hasattr(os, "chown") else ():
                with suppress(PermissionError):
                    os.chown(self.local_path, owner, theirs.st_gid)
            shutil.copystat(other.local_path, self.local_path)
            os.chmod(self.local_path, stat.S_IMODE(theirs.st_mode) | stat.S_IRWXU)  # we have yet to write there
            os.utime(self.local_path)
            return
        status = self._system.getFileStatus(other._path)
        with suppress(*JAVA_ERRORS):
            self._system.setOwner(self._path, None, status.getGroup())
        self._system.setPermission(self._path, status.getPermission())
        if status.hasAcl():
            self._system.modifyAclEntries(self._path, self._system.getAclStatus(other._path).getEntries())

    def make_folder(self) -> None:
        self._system.mkdirs(self._path)

    def delete(self) -> None:
        self._system.delete(self._path, True)

    def rename(self, target: "Location") -> None:
        # Hadoop would move the source into an existing folder.
        self._system.mkdirs(target.parent._path)
        if target.exists() or not self._system.rename(self._path, target._path):
            raise OSError(f"could not rename {self} to {target}")

    def require_writable(self, flag: str = "--output") -> None:
        """Prove that files can be made here, and leave none behind."""
        folder = self
        try:
            while not folder.exists() and folder.parent is not folder:
                folder = folder.parent
            probe = folder / f".sparkcf-probe-{uuid.uuid4().hex}"
            probe.write(b"")
            probe.delete()
        except JAVA_ERRORS as error:
            raise explained(error, f"cannot write to {self}", f" Choose another {flag}.") from None


def is_hidden(name: str) -> bool:
    """To Spark. A partition's name may start with an underscore."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("._COPYING_")


def load_literally(reader: DataFrameReader, paths: Sequence[str]) -> DataFrame:
    """Spark would take the brackets and braces in a real folder's name for a pattern."""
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
