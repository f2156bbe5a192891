"""Folders whose log, not their list of files, says which rows they hold."""

from collections.abc import Iterator

from sparkcf.backends.files import Location
from sparkcf.errors import InputError


def refuse_table_format(source: Location, first_file: Location | None, role: str) -> None:
    """Refuses a Delta, Hudi or Iceberg table. Read as plain parquet, it would bring removed rows back."""
    for folder in _possible_roots(source, first_file):
        if name := _format_of(folder):
            part_of = "" if folder.uri == source.uri else f"part of {folder}, which is "
            raise InputError(
                f"{source} is {part_of}a table in "
                f"{name.title()} format, whose files also hold removed rows. Read the whole table with "
                f"--set {role}.format={name}, which needs that format's Spark package, or as table:DB.NAME."
            )


def _format_of(folder: Location) -> str | None:
    if (folder / "_delta_log").exists():
        return "delta"
    if (folder / ".hoodie").exists() or (folder / ".hoodie_partition_metadata").exists():
        return "hudi"
    return "iceberg" if any(".metadata.json" in name for name in (folder / "metadata").names()) else None


def _possible_roots(source: Location, first_file: Location | None) -> Iterator[Location]:
    """Yields the folders from the first file up to the source, and on while each is a part of a table."""
    folder = first_file.parent if first_file else source
    while True:
        yield folder
        is_part = "=" in folder.name or folder.name == "data" or folder.uri.count("/") > source.uri.count("/")
        if not is_part or folder.parent is folder:
            return
        folder = folder.parent
