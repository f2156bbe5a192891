"""Sending a value to every task."""

import mmap
import os
import pickle
import tempfile
from typing import Any

from pyspark import SparkContext, SparkFiles, cloudpickle

from sparkcf.backends.backend import Shared, T
from sparkcf.backends.classic.cluster import is_local
from sparkcf.backends.row_blocks import SMALLEST_TABLE_BYTES, Parcel


class Broadcast(Shared[T]):
    """Spark's own plain pickle could not carry a class from the user's script or notebook, so the value is wrapped."""

    def __init__(self, context: SparkContext, value: T) -> None:
        may_use_files = is_local(context.master) and not context._encryption_enabled
        mapped = _MappedArrays(value) if may_use_files else None
        self._broadcast: Any = context.broadcast(mapped or Parcel(value))
        self._file = mapped.path if mapped else None

    @property
    def value(self) -> T:
        return self._broadcast.value

    def destroy(self) -> None:
        self._broadcast.destroy()
        if self._file:
            os.unlink(self._file)


class _MappedArrays:
    """A value whose large arrays go in a file, which the workers of this machine map and the JVM never holds."""

    def __init__(self, value: object) -> None:
        self.path: str | None = None
        self._spans: list[slice] = []
        self._rest = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL, self._keeps_in_pickle)

    def _keeps_in_pickle(self, buffer: pickle.PickleBuffer) -> bool:
        content = buffer.raw()
        if len(content) < SMALLEST_TABLE_BYTES:
            return True
        if not self.path:  # Spark deletes its folder when it stops
            descriptor, self.path = tempfile.mkstemp(dir=SparkFiles.getRootDirectory())
            os.close(descriptor)
        with open(self.path, "ab") as file:
            file.write(bytes(-file.tell() % mmap.PAGESIZE))
            self._spans.append(slice(file.tell(), file.tell() + len(content)))
            file.write(content)
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_mapped_arrays, (self._rest, self.path, self._spans)


def _with_mapped_arrays(rest: bytes, path: str | None, spans: list[slice]) -> Any:
    if not path:
        return pickle.loads(rest)
    with open(path, "rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(rest, buffers=[content[span] for span in spans])
