"""Undoing a swap of folders that was cut short. Where a rename is a copy, a folder may hold only some of its files."""

import logging

from sparkcf.backends.files import Location
from sparkcf.errors import InputError
from sparkcf.io.outputs import ownership

log = logging.getLogger(__name__)


def recover(target: Location, previous: Location, staged: list[Location]) -> None:
    """Leaves the target whole or absent. `previous` is where a swap moves it, and `staged` are runs' new contents."""
    if previous.exists():
        if ownership.is_whole(target):
            previous.delete()
        else:
            _require_torn_copy(target, previous, staged)
            _put_back(target, previous)
            log.warning(f"an earlier run stopped while replacing {target}; its old contents are back in place.")
    if not ownership.is_whole(target):
        _drop_torn_first_output(target, staged)
    ownership.flag_if_whole(target)


def _put_back(target: Location, previous: Location) -> None:
    if not target.names() or ownership.is_whole(previous):
        target.delete()
        previous.rename(target)
        return
    # The first rename had moved only some of the files.
    for name, _ in list(previous.contents()):
        if not (target / name).exists():
            (previous / name).rename(target / name)
    previous.delete()


def _drop_torn_first_output(target: Location, staged: list[Location]) -> None:
    """Deletes a half-copied first output, which would pass for someone else's if it lacks its marker."""
    for folder in (target, *staged):
        listed = ownership.marked_files(folder)
        if not listed:
            continue
        here = {name for name, _ in target.contents() if not name.endswith(".crc")}
        is_in_transit = any(new.names() for new in staged) and here - {ownership.MARKER} < set(listed)
        looks_like_ours = ownership.MARKER in here or any(name.startswith("part-") for name in here)
        if is_in_transit and looks_like_ours:
            target.delete()


def _require_torn_copy(target: Location, previous: Location, staged: list[Location]) -> None:
    """Refuses a file unless a marker or another copy lists it, or it is a part with another copy's columns."""
    if not ownership.foreign_file(target):
        return
    copies = [previous, *staged]
    known = {ownership.MARKER, ownership.SUMMARY, ownership.SUCCESS}
    known.update(ownership.marked_files(target) or ())
    for copy in copies:
        known.update(ownership.marked_files(copy) or ())
        known.update(name for name, _ in copy.contents())
    columns = _first_columns(copies)
    for name, size in target.contents():
        if name in known or ownership.is_litter(name, size, known):
            continue
        if columns and name.startswith("part-") and ownership.parquet_columns(target / name) == columns:
            continue
        raise InputError(
            f"an earlier run stopped while replacing {target}, and {target} now holds files that sparkcf "
            f"did not write, such as {name}. Move them away, or choose another --output."
        )


def _first_columns(folders: list[Location]) -> set[str] | None:
    """Returns the columns of the first parquet file in the folders, if they hold any."""
    for folder in folders:
        for part in folder.data_files():
            if columns := ownership.parquet_columns(part):
                return columns
    return None
