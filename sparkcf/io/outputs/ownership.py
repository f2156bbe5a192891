"""Proof that an output folder is ours, and that it is whole."""

import json
import re
from typing import Any

from sparkcf import __version__
from sparkcf.backends.failures import JAVA_ERRORS, is_outage
from sparkcf.backends.files import Location
from sparkcf.errors import InputError

# Parquet readers pass over names that start with an underscore.
MARKER = "_sparkcf.json"
SUMMARY = "_summary.json"
SUCCESS = "_SUCCESS"


def mark(folder: Location) -> None:
    """Lists what is there, so that a file that is added later, or lost, shows."""
    files = {name: size for name, size in folder.contents() if not name.endswith(".crc")}
    (folder / MARKER).write(json.dumps({"sparkcf_version": __version__, "files": files}, indent=1).encode())


def marked_files(folder: Location) -> dict[str, int] | None:
    """Returns the size of each file that the folder's marker lists, or None if it has no marker of ours."""
    marker = read_json(folder / MARKER)
    return marker.get("files") if isinstance(marker, dict) and "sparkcf_version" in marker else None


def foreign_file(folder: Location) -> str | None:
    """Returns the name of something in the folder that we did not write, if there is any."""
    listed = marked_files(folder)
    ours = set() if listed is None else {MARKER, *listed}
    for name, size in folder.contents():
        if name not in ours and not is_litter(name, size, ours):
            return name
    return None


def is_whole(folder: Location) -> bool:
    """Returns whether every file that the marker lists is there with its size. Only _SUCCESS may be missing."""
    listed = marked_files(folder)
    if listed is None:
        return False
    sizes = dict(folder.contents())
    return all(sizes.get(name) == size for name, size in listed.items() if name != SUCCESS)


def flag_if_whole(folder: Location) -> None:
    """Writes the _SUCCESS that a swap held back, once all the other files are there."""
    flag = folder / SUCCESS
    is_wanted = folder.is_object_store or SUCCESS in (marked_files(folder) or ())
    if is_wanted and not flag.exists() and is_whole(folder):
        flag.write(b"")


def is_litter(name: str, size: int, ours: set[str]) -> bool:
    """Returns whether it is a checksum or an empty flag, such as _DONE. A lone _SUCCESS is someone's empty table."""
    base = name.rpartition("/")[2]
    if base == ".DS_Store" or re.fullmatch(r"\..+\.crc", base):
        return True
    return not size and base.startswith((".", "_")) and (bool(ours) or base != SUCCESS)


def read_json(file: Location) -> Any:
    """Returns the parsed file, or None if it is missing or is not JSON. An outage raises."""
    try:
        return json.loads(file.read()) if file.exists() and not file.is_folder() else None
    except (FileNotFoundError, ValueError):
        return None


def parquet_columns(file: Location) -> set[str] | None:
    try:
        return set(file.parquet_schema().to_arrow_schema().names)
    except (InputError, *JAVA_ERRORS) as error:
        if is_outage(error):
            raise
        return None
