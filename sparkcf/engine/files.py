"""Files on any file system that Spark is configured for, through its Hadoop configuration."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkcf.engine.failures import root_cause
from sparkcf.errors import InputError

JAVA_ERRORS = (Py4JJavaError, PySparkException)


class Location:
    """A file or folder. Prints as the user wrote it."""

    def __init__(self, spark: SparkSession, path: str, _beside: "Location | None" = None) -> None:
        self.spark, self._text = spark, str(path)
        self._java = cast(Any, spark.sparkContext._jvm)
        self._conf: Any = _beside._conf if _beside else spark._jsparkSession.sessionState().newHadoopConf()
        try:
            self._path = self._java.org.apache.hadoop.fs.Path(self._text)
            self._system: Any = _beside._system if _beside else self._file_system()
        except JAVA_ERRORS as error:
            raise InputError(f'cannot use the path "{path}": {root_cause(error)}.') from None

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

    @property
    def uri(self) -> str:
        return self._system.makeQualified(self._path).toString()

    @property
    def name(self) -> str:
        return self.uri.rstrip("/").rsplit("/", 1)[-1]

    @property
    def parent(self) -> "Location":
        above = self._system.makeQualified(self._path).getParent()
        return Location(self.spark, above.toString(), self) if above else self

    def exists(self) -> bool:
        return self._system.exists(self._path)

    def is_folder(self) -> bool:
        return self._system.isDirectory(self._path)

    def modified(self) -> float:
        return self._system.getFileStatus(self._path).getModificationTime() / 1000

    def names(self) -> list[str]:
        if not self.is_folder():
            return []
        return sorted(status.getPath().getName() for status in self._system.listStatus(self._path))

    def data_files(self) -> Iterator["Location"]:
        """The files that Spark would read here, patterns and subfolders included."""
        for status in self._system.globStatus(self._path) or []:
            yield from self._files_under(status)

    def _files_under(self, status: Any) -> Iterator["Location"]:
        if not status.isDirectory():
            yield Location(self.spark, status.getPath().toString(), self)
            return
        for child in self._system.listStatus(status.getPath()):
            if not child.getPath().getName().startswith(("_", ".")):
                yield from self._files_under(child)

    def head(self, size: int) -> bytes:
        """The first bytes, decompressed as Spark would."""
        codec = self._java.org.apache.hadoop.io.compress.CompressionCodecFactory(self._conf).getCodec(self._path)
        with closing(self._system.open(self._path)) as stream:
            source = codec.createInputStream(stream) if codec else stream
            tools = self._java.org.apache.commons.io
            return bytes(tools.IOUtils.toByteArray(tools.input.BoundedInputStream(source, size)))

    def sha256(self) -> str:
        with closing(self._system.open(self._path)) as stream:
            return self._java.org.apache.commons.codec.digest.DigestUtils.sha256Hex(stream)

    def read(self) -> bytes:
        with self._local_copy() as (local, java_path):
            self._system.copyToLocalFile(False, self._path, java_path, True)
            return local.read_bytes()

    def write(self, content: bytes) -> None:
        with self._local_copy() as (local, java_path):
            local.write_bytes(content)
            self._system.copyFromLocalFile(False, False, java_path, self._path)

    @contextmanager
    def _local_copy(self) -> Iterator[tuple[Path, Any]]:
        # Large byte strings cross from Python to Java far faster through a file than through Py4J.
        with tempfile.TemporaryDirectory(prefix="sparkcf-") as folder:
            local = Path(folder, "content")
            yield local, self._java.org.apache.hadoop.fs.Path(f"file:{local}")

    def delete(self) -> None:
        self._system.delete(self._path, True)

    def rename(self, target: "Location") -> None:
        # Hadoop would move the source into an existing folder.
        if target.exists() or not self._system.rename(self._path, target._path):
            raise OSError(f"could not rename {self} to {target}")

    def require_writable(self) -> None:
        """Prove that files can be made here, and leave none behind."""
        folder = self
        try:
            while not folder.exists() and folder.parent is not folder:
                folder = folder.parent
            probe = folder / f".sparkcf-probe-{uuid.uuid4().hex}"
            probe.write(b"")
            probe.delete()
        except JAVA_ERRORS as error:
            raise InputError(f"cannot write to {self}: {root_cause(error)}. Choose another --output.") from None
