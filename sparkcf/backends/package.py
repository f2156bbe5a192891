"""This package, in the forms that executors import it from."""

import atexit
import os
import shutil
import tempfile
import uuid
import zipfile
from importlib import resources
from pathlib import Path
from typing import Any


def importable() -> Path:
    """Returns a folder or zip with this package alone. From its own files, Python and numba keep what they compile."""
    package = Path(__file__).resolve().parents[1]
    if not package.is_dir() or os.name == "nt":
        return archive()
    folder = _temporary_folder()
    (folder / package.name).symlink_to(package)
    return folder


def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="sparkcf-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def archive() -> Path:
    file = _temporary_folder() / f"sparkcf-{uuid.uuid4().hex[:8]}.zip"
    with zipfile.ZipFile(file, "w") as zipped:
        _add_sources(zipped, resources.files("sparkcf"), "sparkcf")
    return file


def _add_sources(zipped: zipfile.ZipFile, folder: Any, name: str) -> None:
    # Through importlib.resources, because in cluster deploy mode the package is itself inside a zip.
    for entry in folder.iterdir():
        if entry.is_dir():
            _add_sources(zipped, entry, f"{name}/{entry.name}")
        elif entry.name.endswith(".py"):
            zipped.writestr(f"{name}/{entry.name}", entry.read_bytes())
