"""Sending values to the executors of a Spark Connect server, which has no broadcast.

A value goes in the plan while there is room, and otherwise in a file of the scratch folder. An artifact is the last
resort, because the server keeps each one until the session ends.
"""

import logging
import pickle
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary, WeakSet

from pyspark.sql import SparkSession

from sparkcf.backends.arrow_files import ArrowLocation
from sparkcf.backends.backend import MOST_ASKED_WORKERS, Backend, Shared, T
from sparkcf.backends.failures import root_cause
from sparkcf.backends.files import Location
from sparkcf.backends.row_blocks import pickled
from sparkcf.backends.scratch import SCRATCH_VARIABLE, Scratch
from sparkcf.errors import InputError

log = logging.getLogger(__name__)

# A request may hold 128 MB. A plan holds the values of every step that led to it, and some of them twice.
_ROOM_IN_PLANS = 32 << 20
_NEGLIGIBLE_SIZE = 1 << 20


class Sharing:
    """Chooses the way for each value of one session."""

    def __init__(self, spark: SparkSession, backend: Backend[Any]) -> None:
        self._spark = spark
        self._backend = backend
        self._in_plans: WeakSet[_Pickled[Any]] = WeakSet()
        self._is_readable: WeakKeyDictionary[Scratch, bool] = WeakKeyDictionary()

    def share(self, value: T) -> Shared[T]:
        content = pickled(value)
        room = _ROOM_IN_PLANS - sum(each.size_in_plans for each in self._in_plans)
        if len(content) <= max(room, _NEGLIGIBLE_SIZE):
            return self._in_plan(content)
        if self._executors_read_scratch():
            return self._in_scratch(content)
        try:
            return self._in_artifact(content)
        except Exception as error:
            log.debug(f"The server took no file, so {len(content):,} bytes go in the plan: {root_cause(error)}")
            return self._in_plan(content)

    def _in_plan(self, content: bytes) -> Shared[Any]:
        shared: _Pickled[Any] = _Pickled(partial(bytes, content), size_in_plans=len(content))
        self._in_plans.add(shared)
        return shared

    def _in_scratch(self, content: bytes) -> Shared[Any]:
        file = self._backend.scratch.new_place()
        file.write(content)
        return _Pickled(_reader_of(file, len(content)), file)

    def _in_artifact(self, content: bytes) -> Shared[Any]:
        with tempfile.TemporaryDirectory(prefix="sparkcf-") as folder:
            file = Path(folder, f"sparkcf-{uuid.uuid4().hex}")
            file.write_bytes(content)
            self._spark.addArtifacts(str(file), file=True)
        return _Pickled(partial(_read_artifact, file.name))

    def _executors_read_scratch(self) -> bool:
        """Tries each scratch folder once. The executors' Python may lack the mount, or the keys that their JVM has."""
        scratch = self._backend.scratch
        if scratch not in self._is_readable:
            fault = self._fault_of(scratch)
            self._is_readable[scratch] = not fault
            if fault:
                log.warning(
                    f"the executors cannot read a scratch folder ({fault}), so large tables stay on the server until "
                    f"the session ends. Set {SCRATCH_VARIABLE} to a folder that Python can open here and on them."
                )
        return self._is_readable[scratch]

    def _fault_of(self, scratch: Scratch) -> str | None:
        """Returns why a file that is written there does not reach the executors, or None if it does."""
        try:
            probe = scratch.new_place()
            probe.write(b"1")
        except (InputError, OSError) as error:
            return root_cause(error)
        workers = min(self._backend.parallelism, MOST_ASKED_WORKERS)
        faults = self._backend.run_tasks(_fault_in_reading, [_reader_of(probe, 1)] * workers)
        probe.delete()
        return next(filter(None, faults), None)


class _Pickled(Shared[T]):
    """A value whose bytes an executor gets by calling `read`. Only the driver's copy knows the file to delete."""

    def __init__(self, read: Callable[[], bytes], file: Location | None = None, size_in_plans: int = 0) -> None:
        self.size_in_plans = size_in_plans
        self._read = read
        self._file = file

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pickled, (self._read,)

    @cached_property
    def value(self) -> T:  # type: ignore[override]
        return pickle.loads(self._read())

    def destroy(self) -> None:
        self.size_in_plans = 0
        if self._file:
            with suppress(InputError, OSError):  # it then goes with the scratch folder
                self._file.delete()


def _reader_of(file: Location, size: int) -> Callable[[], bytes]:
    return partial(_read_file, file.local_path or file.uri, size)


def _read_file(path: str, size: int) -> bytes:
    no_session = cast(SparkSession, None)  # an executor has none, and pyarrow needs none
    return ArrowLocation(no_session, path).head(size)


def _read_artifact(name: str) -> bytes:
    from pyspark import SparkFiles  # only executors have it

    return Path(SparkFiles.get(name)).read_bytes()


def _fault_in_reading(read: Callable[[], bytes]) -> str | None:
    try:
        read()
    except (InputError, OSError) as error:
        return root_cause(error)
    return None
