"""Proof that an output folder is ours, and that it is whole."""

import json
import re
from typing import Any

from sparkcf import __version__
from sparkcf.backends.failures import JAVA_ERRORS, is_outage
from sparkcf.backends.files import Location
from sparkcf.errors import InputError

# Parquet readers pass over names that start with an underscore.
MARKER, SUMMARY, SUCCESS = "_sparkcf.json", "_summary.json", "_SUCCESS"
# What a catalog's or a database's table keeps of a summary, for the next scores to be compared with.
COMPARED = ("command", "rows", "users_scored", "lists_asked", "basis")


def gave_way(target: object) -> InputError:
    """The error of a run whose staged rows a later run has cleared away."""
    return InputError(f"another run began writing {target} meanwhile, so this one gives way.")


def mark(folder: Location) -> None:
    """List what is there, so that a file that is added later, or lost, shows."""
    files = {name: size for name, size in folder.contents() if not name.endswith(".crc")}
    (folder / MARKER).write(json.dumps({"sparkcf_version": __version__, "files": files}, indent=1).encode())


def marked_files(folder: Location) -> dict[str, int] | None:
    marker = read_json(folder / MARKER)
    return marker.get("files") if isinstance(marker, dict) and "sparkcf_version" in marker else None


def stranger(folder: Location) -> str | None:
    """The name of something in the folder that we did not write, if there is any."""
    listed = marked_files(folder)
    ours = set() if listed is None else {MARKER, *listed}
    return next(
        (name for name, size in folder.contents() if name not in ours and not is_litter(name, size, ours)), None
    )


def is_whole(folder: Location) -> bool:
    listed = marked_files(folder)
    return listed is not None and listed.items() <= (dict(folder.contents()) | {SUCCESS: listed.get(SUCCESS)}).items()


def is_litter(name: str, size: int, ours: set[str]) -> bool:
    """Checksums, and empty flags such as a scheduler's _DONE. A lone _SUCCESS is someone's empty table."""
    base = name.rpartition("/")[2]
    if base == ".DS_Store" or re.fullmatch(r"\..+\.crc", base):
        return True
    return not size and base.startswith((".", "_")) and (bool(ours) or base != SUCCESS)


def read_json(file: Location) -> Any:
    """None if the file is missing or is not JSON. An outage raises."""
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
