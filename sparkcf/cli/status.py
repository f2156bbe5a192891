"""`--status-file`: how a run ended, for schedulers that never see the driver's exit status."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from sparkcf.backends.files import Location
from sparkcf.backends.jvm_loss import is_alive
from sparkcf.backends.session import location
from sparkcf.cli.call import Call
from sparkcf.errors import InputError
from sparkcf.io.outputs.overlap import Source, is_within, require_not_inside
from sparkcf.store.folder import require_outside_versions

GATE_STATUS = 3
_FLAG = "--status-file"
_LONGEST = 1 << 20  # bytes


class Failure(Exception):
    """An ending with an exit status of its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _OtherFile(InputError):
    """The path holds something that we did not write."""


class StatusFile:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._path = call.get("status_file")
        self._write_without_spark: Callable[[bytes], None] | None = None

    def begin(self) -> None:
        """Writes "running", so that a run which is killed does not leave an earlier run's success standing."""
        if not self._path:
            return
        file = location(self._call.spark, self._path)
        sources = self._call.sources
        try:
            self._require_free(file, sources)
        except InputError:
            self._path = None
            raise
        file.write(self._content(None, "running"), replace=True)
        self._write_without_spark = file.writer_without_spark()

    def _require_free(self, file: Location, sources: list[Source]) -> None:
        _require_ours(file)
        require_outside_versions(_FLAG, file)
        for source in sources:
            require_not_inside(_FLAG, file, source)
        output = None if self._call.command == "train" else self._call.output_folder
        if output and is_within(file.resolved(), location(file.spark, output).resolved()):
            raise InputError(f"{_FLAG} {file} lies inside --output, which is replaced. Choose another {_FLAG}.")
        file.parent.require_writable(_FLAG)

    def end(self, status: int, message: str) -> None:
        if not self._path:
            return
        content = self._content(status, message)
        if not self._write_without_spark:
            self._write(content)
            return
        try:
            if is_alive():
                self._write(content)
                return
        except _OtherFile:
            raise
        except Exception:  # a JVM that is ending may still answer, and then die with the file cut short
            pass
        self._write_without_spark(content)

    def _write(self, content: bytes) -> None:
        try:
            file = location(self._call.spark, self._path)
        except Exception:
            # The failure to report may be that Spark would not start.
            local = Path(self._path.removeprefix("file:"))
            if "://" in self._path.removeprefix("file:") or (local.exists() and not _is_status(local.read_bytes())):
                raise
            local.write_bytes(content)
        else:
            _require_ours(file)
            file.write(content, replace=True)

    def _content(self, status: int | None, message: str) -> bytes:
        return json.dumps({"status": status, "message": message, "version": self._call.version}, indent=1).encode()


def unparsed_call(argv: list[str]) -> Call:
    """Returns a call with all that reporting needs, of a command line that may not parse."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in (_FLAG, "--remote"):
        parser.add_argument(flag, nargs="?")
    return Call("status", vars(parser.parse_known_args(argv)[0]), {}, {}, {}, {})


def _require_ours(file: Location) -> None:
    if file.exists() and (file.is_folder() or not _is_status(file.head(_LONGEST))):
        raise _OtherFile(f"{file} already exists and is not a status file. Choose another {_FLAG}.")


def _is_status(content: bytes) -> bool:
    try:
        return not content or json.loads(content).keys() >= {"status", "message", "version"}
    except (ValueError, AttributeError):
        return False
