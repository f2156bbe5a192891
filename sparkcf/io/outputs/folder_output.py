"""A folder as a destination. It is staged in a hidden folder beside it, and swapped in by two renames."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from pyspark.sql import DataFrame

from sparkcf.backends.files import Location
from sparkcf.errors import InputError
from sparkcf.io.outputs import ownership
from sparkcf.io.outputs.delivery import write_rows
from sparkcf.io.outputs.folder_recovery import recover
from sparkcf.io.outputs.replacement import Destination, OutputSummary, replacing, require_arrived

# A staging folder holds an empty file that says that its run still has the output, and the new contents.
_CLAIM = "_claim"
_NEW = "new"


class FolderOutput(Destination):
    target: Location

    def __init__(self, target: Location, overwrite: bool, file_format: str = "parquet") -> None:
        self.target = target
        self.overwrite = overwrite
        self._file_format = file_format
        prefix = f".{target.name}.sparkcf-"  # with a dot, so that a reader of the parent folder passes over them
        self._staging_prefix = f"{prefix}staging-"
        self._staging = target.parent / f"{self._staging_prefix}{uuid.uuid4().hex[:8]}"
        self._new = self._staging / _NEW
        self._previous = target.parent / f"{prefix}previous"
        self._is_half_swapped = False
        if target.is_mount_point():
            raise InputError(
                f"--output {target} is a mount point, which cannot be replaced in one step. "
                f"Choose a folder inside it, such as {target / 'scores'}."
            )
        self._recover()
        self.require_replaceable()
        target.parent.require_writable()

    @contextmanager
    def staged(self) -> Iterator[Location]:
        """Yields a place for files that are not scores. It becomes the output if the block ends well."""
        with replacing(self):
            yield self._new
            self._mark_files()

    def exists(self) -> bool:
        return bool(self.target.names())

    def summary(self) -> OutputSummary:
        summary = ownership.read_json(self.target / ownership.SUMMARY)
        return cast(OutputSummary, summary) if isinstance(summary, dict) else {}

    def require_ours(self) -> None:
        is_file = self.target.exists() and not self.target.is_folder()
        foreign = self.target.name if is_file else ownership.foreign_file(self.target)
        if foreign:
            raise InputError(
                f"{self.target} already exists and holds files that sparkcf did not write, such as {foreign}. "
                "Choose another --output."
            )

    def claim(self) -> None:
        for earlier in self._staging_folders():
            (earlier / _CLAIM).delete()  # first, so that a run which misses its files can tell why
            with suppress(OSError):  # a run that is still writing there clears it as it gives way
                earlier.delete()
        (self._staging / _CLAIM).write(b"")
        self._staging.take_permissions(self.target)  # before it holds a row, and so that its files inherit as before

    def is_superseded(self) -> bool:
        return not (self._staging / _CLAIM).exists()

    def stage(self, subfolder: str, rows: DataFrame, members: str | None) -> int:
        return write_rows(rows, self._new / subfolder, self._file_format, members)

    def require_arrived(self, arrived: int, written: int) -> None:
        require_arrived(arrived, written, self.target)

    def mark(self, summary: OutputSummary) -> None:
        (self._new / ownership.SUMMARY).write(json.dumps(summary, indent=1).encode())
        self._mark_files()

    def swap(self) -> None:
        self._is_half_swapped = True
        try:
            if self.target.is_object_store:  # files arrive one by one there, so this flag goes first and comes last
                for folder in (self._new, self.target):
                    (folder / ownership.SUCCESS).delete()
            if self.target.exists():
                self.target.rename(self._previous)
            self._new.rename(self.target)
        except BaseException:
            self._recover()
            raise
        ownership.flag_if_whole(self.target)
        self._previous.delete()
        self._is_half_swapped = False

    def discard(self) -> None:
        if not self._is_half_swapped:  # or else the next run needs the staged files, to tell ours from the user's
            self._staging.delete()

    def _mark_files(self) -> None:
        ownership.mark(self._new)
        self._new.take_permissions(self.target)

    def _recover(self) -> None:
        recover(self.target, self._previous, [folder / _NEW for folder in self._staging_folders()])

    def _staging_folders(self) -> list[Location]:
        """Returns the staging folders of all runs with this output."""
        parent = self.target.parent
        folders = [parent / name for name in parent.names() if name.startswith(self._staging_prefix)]
        ours = {_CLAIM, f".{_CLAIM}.crc", _NEW}
        return [folder for folder in folders if folder.is_folder() and set(folder.names()) <= ours]
