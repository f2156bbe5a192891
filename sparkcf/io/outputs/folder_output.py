"""An output folder that is replaced only if it is ours, and only once its successor is complete."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sparkcf.backends.files import Location
from sparkcf.errors import InputError
from sparkcf.io.outputs import ownership

log = logging.getLogger(__name__)

_CLAIM, _NEW = "_claim", "new"


class Output:
    """Checks the path at once, so that a bad one is found before any work."""

    def __init__(self, target: Location, overwrite: bool) -> None:
        self.target, self._overwrite = target, overwrite
        # With a dot, so that a reader of the parent folder passes over them.
        self._prefix = f".{target.name}.sparkcf-"
        self._previous = target.parent / f"{self._prefix}previous"
        if target.is_mount_point():
            raise InputError(
                f"--output {target} is a mount point, which cannot be replaced in one step. "
                f"Choose a folder inside it, such as {target / 'scores'}."
            )
        self._recover()
        self._require_replaceable()
        target.parent.require_writable()

    def summary(self) -> dict[str, Any]:
        """Of the scores that it holds now."""
        summary = ownership.read_json(self.target / ownership.SUMMARY)
        return summary if isinstance(summary, dict) else {}

    @contextmanager
    def staged(self) -> Iterator[Location]:
        """A place to write, which becomes the output if the block ends well."""
        for earlier in self._staging_folders():
            (earlier / _CLAIM).delete()  # first, so that a run which misses its files can tell why
            with suppress(OSError):  # a run that is still writing there clears it as it gives way
                earlier.delete()
        staging = self.target.parent / f"{self._prefix}staging-{uuid.uuid4().hex[:8]}"
        (staging / _CLAIM).write(b"")
        try:
            staging.take_permissions(self.target)  # before it holds a row, and so that its files inherit as before
            yield staging / _NEW
            if not (staging / _CLAIM).exists():
                raise ownership.gave_way(self.target)
            ownership.mark(staging / _NEW)
            self._require_replaceable()
            (staging / _NEW).take_permissions(self.target)
        except BaseException as error:
            is_superseded = False
            with suppress(OSError):  # the first failure is the one to report, and the next run clears what is left
                is_superseded = isinstance(error, Exception) and not (staging / _CLAIM).exists()
                staging.delete()
            if is_superseded:
                raise ownership.gave_way(self.target) from None
            raise
        self._swap_in(staging / _NEW)
        staging.delete()

    def _swap_in(self, new: Location) -> None:
        previous = self._previous
        try:
            if self.target.is_object_store:  # files arrive one by one there, so this flag goes first and comes last
                for folder in (new, self.target):
                    (folder / ownership.SUCCESS).delete()
            if self.target.exists():
                self.target.rename(previous)
            new.rename(self.target)
        except BaseException:
            self._recover()
            raise
        self._flag_if_whole()
        previous.delete()

    def _flag_if_whole(self) -> None:
        flag = self.target / ownership.SUCCESS
        is_wanted = self.target.is_object_store or ownership.SUCCESS in (ownership.marked_files(self.target) or ())
        if is_wanted and not flag.exists() and ownership.is_whole(self.target):
            flag.write(b"")

    def _require_replaceable(self) -> None:
        target = self.target
        if name := target.name if target.exists() and not target.is_folder() else ownership.stranger(target):
            raise InputError(
                f"{target} already exists and holds files that sparkcf did not write, such as {name}. "
                "Choose another --output."
            )
        if target.names() and not self._overwrite:
            raise InputError(f"{target} already exists. Add --overwrite to replace it, or choose another --output.")

    def _staging_folders(self) -> list[Location]:
        parent = self.target.parent
        folders = (parent / name for name in parent.names() if name.startswith(f"{self._prefix}staging-"))
        return [each for each in folders if each.is_folder() and {*each.names()} <= {_CLAIM, f".{_CLAIM}.crc", _NEW}]

    def _recover(self) -> None:
        """Undo a swap that was cut short. Where a rename is a copy, either folder may hold only some of its files."""
        target, previous, staged = self.target, self._previous, [folder / _NEW for folder in self._staging_folders()]
        if previous.exists() and ownership.is_whole(target):
            previous.delete()
        elif previous.exists():
            self._require_torn_copy(target, previous, staged)
            if not target.names() or ownership.is_whole(previous):
                target.delete()
                previous.rename(target)
            else:  # the first rename had moved some of the files
                for name, _ in list(previous.contents()):
                    if not (target / name).exists():
                        (previous / name).rename(target / name)
                previous.delete()
            log.warning(f"an earlier run stopped while replacing {target}; its old contents are back in place.")
        if not ownership.is_whole(target):
            self._drop_torn_first_output(staged)
        self._flag_if_whole()

    def _drop_torn_first_output(self, staged: list[Location]) -> None:
        """With no earlier output to go back to, a copy that lacks its marker would pass for someone else's."""
        for listed in filter(None, map(ownership.marked_files, (self.target, *staged))):
            here = {name for name, _ in self.target.contents() if not name.endswith(".crc")}
            in_transit = any(new.names() for new in staged) and here - {ownership.MARKER} < set(listed)
            if in_transit and (ownership.MARKER in here or any(name.startswith("part-") for name in here)):
                self.target.delete()

    def _require_torn_copy(self, torn: Location, other: Location, staged: list[Location]) -> None:
        """Each file must be one that a marker or another copy lists, or a part with another copy's columns."""
        if not ownership.stranger(torn):
            return
        known = {ownership.MARKER, ownership.SUMMARY, ownership.SUCCESS}
        for folder in (torn, other, *staged):
            known |= set(ownership.marked_files(folder) or ())
            known |= set() if folder is torn else {name for name, _ in folder.contents()}
        parts = (part for folder in (other, *staged) for part in folder.data_files())
        columns = next(filter(None, map(ownership.parquet_columns, parts)), None)
        for name, size in torn.contents():
            if name in known or ownership.is_litter(name, size, known):
                continue
            if not (columns and name.startswith("part-") and ownership.parquet_columns(torn / name) == columns):
                raise InputError(
                    f"an earlier run stopped while replacing {self.target}, and {torn} now holds files that sparkcf "
                    f"did not write, such as {name}. Move them away, or choose another --output."
                )
