"""Files on any file system that Spark is configured for, through its Hadoop configuration."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import urlparse

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from sparkcf.backends.arrow_files import ArrowLocation
from sparkcf.backends.failures import JAVA_ERRORS, explained
from sparkcf.backends.files import Location, copy_permissions, is_hidden
from sparkcf.errors import InputError

Method = TypeVar("Method", bound=Callable[..., Any])


def _explaining(method: Method) -> Method:
    """Returns the method with errors that name the path, and that tell a refusal from an outage."""

    @wraps(method)
    def explaining(self: "HadoopLocation", *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except JAVA_ERRORS as error:
            raise explained(error, f"cannot use {self}") from None

    return cast(Method, explaining)


class HadoopLocation(Location):
    def __init__(self, spark: SparkSession, path: str, _beside: "HadoopLocation | None" = None) -> None:
        self.spark = spark
        self._text = str(path)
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
        """Returns a Java class in one call to the JVM, where each dot would otherwise be another."""
        return getattr(self._java, f"org.apache.{name}")

    def _file_system(self) -> Any:
        system = self._path.getFileSystem(self._conf)
        # Hadoop's local .crc files would only hide our own checksums' clearer messages.
        if system.getClass().getSimpleName().endswith("LocalFileSystem") and system.getScheme() == "file":
            return system.getRawFileSystem()
        return system

    def beside(self, path: str) -> "HadoopLocation":
        return HadoopLocation(self.spark, path, self)

    @cached_property
    def uri(self) -> str:
        return self._system.makeQualified(self._path).toString()

    @cached_property
    def parent(self) -> "HadoopLocation":
        above = self._system.makeQualified(self._path).getParent()
        return HadoopLocation(self.spark, above.toString(), self) if above else self

    @cached_property
    def local_path(self) -> str | None:
        uri = self._system.makeQualified(self._path).toUri()
        return uri.getPath() if uri.getScheme() == "file" else None

    def resolved(self) -> Location:
        if self.local_path:
            return HadoopLocation(self.spark, f"file:{os.path.realpath(self.local_path)}", self)
        if self.is_object_store:
            return self.beside(self.uri)
        if not self.exists():
            return self if self.parent is self else self.parent.resolved() / self.name
        real = HadoopLocation(self.spark, self._system.resolvePath(self._path).toString())
        return real.resolved() if real.local_path else real

    @_explaining
    def exists(self) -> bool:
        return self._system.exists(self._path)

    @_explaining
    def is_folder(self) -> bool:
        return self._system.isDirectory(self._path)

    @_explaining
    def names(self) -> list[str]:
        if not self.is_folder():
            return []
        return sorted(status.getPath().getName() for status in self._system.listStatus(self._path))

    def contents(self) -> Iterator[tuple[str, int]]:
        if not self.is_folder():
            return
        for status in self._system.listStatus(self._path):
            name = status.getPath().getName()
            if not status.isDirectory():
                yield name, status.getLen()
                continue
            inner = (self / name).contents()
            first, size = next(inner, ("", 0))
            if first or not self.is_object_store:
                yield f"{name}/{first}", size
            yield from ((f"{name}/{other}", size) for other, size in inner)

    @_explaining
    def stamp(self) -> tuple[int, int]:
        status = self._system.getFileStatus(self._path)
        return status.getLen(), status.getModificationTime()

    @_explaining
    def matches(self) -> list["HadoopLocation"]:
        if self.exists():
            return [self]
        statuses = self._system.globStatus(self._path) if self.is_pattern() else None
        return [HadoopLocation(self.spark, status.getPath().toString(), self) for status in statuses or []]

    def would_match(self, other: Any) -> bool:
        above = "/".join(other.uri.split("/")[: self.uri.count("/") + 1])
        return self._class("hadoop.fs.GlobPattern")(self.uri).matches(above)

    def data_files(self) -> Iterator["HadoopLocation"]:
        for match in self.matches():
            yield from self._files_under(self._system.getFileStatus(match._path))

    def _files_under(self, status: Any) -> Iterator["HadoopLocation"]:
        if not status.isDirectory():
            yield HadoopLocation(self.spark, status.getPath().toString(), self)
            return
        for child in self._system.listStatus(status.getPath()):
            if not is_hidden(child.getPath().getName()):
                yield from self._files_under(child)

    @_explaining
    def head(self, size: int) -> bytes:
        codec = self._class("hadoop.io.compress.CompressionCodecFactory")(self._conf).getCodec(self._path)
        with closing(self._system.open(self._path)) as stream:
            source = codec.createInputStream(stream) if codec else stream
            bounded = self._class("commons.io.input.BoundedInputStream")(source, size)
            return bytes(self._class("commons.io.IOUtils").toByteArray(bounded))

    def parquet_rows(self) -> int:
        rows = 0
        for file in self.data_files():
            with file._parquet_reader() as reader:
                rows += reader.getRecordCount()
        return rows

    @_explaining
    def parquet_schema(self) -> pq.ParquetSchema:
        # A file ends with its footer, four bytes for the footer's length, and PAR1.
        end = self._tail(8)
        if end.endswith(b"PAR1"):
            end = self._tail(int.from_bytes(end[:4], "little") + 8)
        try:
            return pq.read_metadata(pa.BufferReader(b"PAR1" + end)).schema
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"cannot use {self}: {str(error).strip().rstrip('.')}.") from None

    def _tail(self, size: int) -> bytes:
        with closing(self._system.open(self._path)) as stream:
            stream.seek(max(0, self.stamp()[0] - size))
            return bytes(self._class("commons.io.IOUtils").toByteArray(stream))

    def _parquet_reader(self) -> Any:
        file = self._class("parquet.hadoop.util.HadoopInputFile").fromPath(self._path, self._conf)
        # With no options, the reader would parse Hadoop's configuration files afresh.
        options = self._class("parquet.HadoopReadOptions").builder(self._conf).build()
        return closing(self._class("parquet.hadoop.ParquetFileReader").open(file, options))

    @cached_property
    def _without_jvm(self) -> ArrowLocation | None:
        """Returns a local file as Python reads it, which spares a large model several copies."""
        return ArrowLocation(self.spark, self.local_path) if self.local_path else None

    def read(self) -> bytes:
        return self._without_jvm.read() if self._without_jvm else super().read()

    def sha256(self) -> str:
        if self._without_jvm:
            return self._without_jvm.sha256()
        with self._reading(), closing(self._system.open(self._path)) as stream:
            return self._class("commons.codec.digest.DigestUtils").sha256Hex(stream)

    def download(self, local: Path) -> None:
        with self._reading():
            self._system.copyToLocalFile(False, self._path, self._new_path(f"file:{local}"), True)

    @_explaining
    def upload(self, local: Path, replace: bool = False) -> None:
        self._system.copyFromLocalFile(False, replace, self._new_path(f"file:{local}"), self._path)

    def writer_without_spark(self) -> Callable[[bytes], None]:
        """Returns a writer that uses Hadoop's shell in a new JVM, with this one's class path and settings."""
        if self.local_path:
            return partial(_write_locally, self.local_path)
        system = self._java.System
        conf = self.spark.sparkContext.getConf()
        jars = [jar for name in ("spark.jars", "spark.repl.local.jars") for jar in conf.get(name, "").split(",")]
        added = [urlparse(jar).path for jar in jars if jar.startswith(("file:", "local:", "/"))]
        class_path = os.pathsep.join([system.getProperty("java.class.path"), *added])
        text = self._java.java.io.StringWriter()
        self._conf.writeXml(text)
        java = os.path.join(system.getProperty("java.home"), "bin", "java")
        return partial(_write_by_shell, [java, "-cp", class_path], text.toString(), self.uri)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (*JAVA_ERRORS, OSError) as error:
            if "FileNotFoundException" in str(error) and self.name not in self.parent.names():
                raise FileNotFoundError(f"{self} is missing") from None
            failure = explained(error, f"cannot read {self}")
            raise failure if isinstance(failure, OSError) else OSError(str(failure)) from None

    def take_permissions(self, other: Any) -> None:
        if self.is_object_store or not other.is_folder():
            return
        if self.local_path and other.local_path:
            copy_permissions(other.local_path, self.local_path)
            return
        status = self._system.getFileStatus(other._path)
        with suppress(*JAVA_ERRORS):
            self._system.setOwner(self._path, None, status.getGroup())
        self._system.setPermission(self._path, status.getPermission())
        if status.hasAcl():
            self._system.modifyAclEntries(self._path, self._system.getAclStatus(other._path).getEntries())

    @_explaining
    def make_folder(self) -> None:
        self._system.mkdirs(self._path)

    @_explaining
    def delete(self) -> None:
        self._system.delete(self._path, True)

    def rename(self, target: Any) -> None:
        # Hadoop would move the source into an existing folder.
        if not self.is_object_store:
            self._system.mkdirs(target.parent._path)
        if target.exists() or not self._system.rename(self._path, target._path):
            raise OSError(f"could not rename {self} to {target}")


def _write_locally(path: str, content: bytes) -> None:
    Path(path).write_bytes(content)


def _write_by_shell(java: list[str], settings: str, uri: str, content: bytes) -> None:
    # The settings may hold keys, so they go in a folder that only this user can read, and not on the command line.
    with tempfile.TemporaryDirectory(prefix="sparkcf-") as folder:
        file = Path(folder, "site.xml")
        file.write_text(settings)
        command = [*java, "org.apache.hadoop.fs.FsShell", "-conf", str(file), "-put", "-f", "-", uri]
        if subprocess.run(command, input=content, capture_output=True).returncode:
            raise OSError(f"could not write {uri} once Spark had ended")
