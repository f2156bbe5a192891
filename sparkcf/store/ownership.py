"""Proof that an output folder is ours, and that it is whole."""

import json
import re
from typing import Any

from sparkcf import __version__
from sparkcf.engine.failures import JAVA_ERRORS, is_outage
from sparkcf.engine.files import Location

# Parquet readers pass over names that start with an underscore.
MARKER, SUMMARY = "_sparkcf.json", "_summary.json"

# What version 0.1.0 wrote, which had no marker.
_PART = re.compile(r"part-\d+-([0-9a-f-]{36})[-.].*parquet")
_COMMIT_FILE = re.compile(r"_SUCCESS|_(started|committed)_\w+")
_COUNTS = {"rows", "users_scored", "users_with_nothing_eligible", "basis", "catalogue_coverage"}
_METRICS = {"rmse", "mae", "coverage", "popularity_bias", "by_basis", "by_history", "calibration", "version"}
_EXPERIMENTS = {"table-100k", "table-1m", "simulation", "grid", "drugs"}
_MOVIELENS = {
    r"(ratings|folds/u[1-5]/(train|test))/part-0\.parquet": {"user_id", "item_id", "rating", "timestamp"},
    r"items/part-0\.parquet": {"item_id", "title", "year", "genres"},
    r"users/part-0\.parquet": {"user_id", "age", "gender", "occupation", "zip"},
}


def mark(folder: Location) -> None:
    """List what is there, so that a file that is added later, or lost, shows."""
    files = {name: size for name, size in folder.contents() if not name.endswith(".crc")}
    (folder / MARKER).write(json.dumps({"sparkcf_version": __version__, "files": files}, indent=1).encode())


def marked_files(folder: Location) -> dict[str, int] | None:
    marker = read_json(folder / MARKER)
    return marker.get("files") if isinstance(marker, dict) and "sparkcf_version" in marker else None


def stranger(folder: Location) -> str | None:
    """The name of something in the folder that we did not write, if there is any."""
    ours = _our_files(folder)
    return next(
        (name for name, size in folder.contents() if name not in ours and not is_litter(name, size, ours)), None
    )


def is_whole(folder: Location) -> bool:
    if (listed := marked_files(folder)) is not None:
        return listed.items() <= dict(folder.contents()).items()
    if not (ours := _our_files(folder)):
        return False
    if SUMMARY not in ours:
        return True
    try:
        return any(map(_PART.fullmatch, ours)) and folder.parquet_rows() >= read_json(folder / SUMMARY).get("rows", 0)
    except JAVA_ERRORS as error:
        if is_outage(error):
            raise
        return False


def is_litter(name: str, size: int, ours: set[str]) -> bool:
    """Checksums, and empty flags such as a scheduler's _DONE. A lone _SUCCESS is someone's empty table."""
    base = name.rpartition("/")[2]
    if base == ".DS_Store" or re.fullmatch(r"\..+\.crc", base):
        return True
    return not size and base.startswith((".", "_")) and (bool(ours) or base != "_SUCCESS")


def read_json(file: Location) -> Any:
    """None if the file is missing or is not JSON. An outage raises."""
    try:
        return json.loads(file.read()) if file.exists() and not file.is_folder() else None
    except (FileNotFoundError, ValueError):
        return None


def parquet_columns(file: Location) -> set[str] | None:
    try:
        return set(file.parquet_fields())
    except JAVA_ERRORS as error:
        if is_outage(error):
            raise
        return None


def _our_files(folder: Location) -> set[str]:
    if (listed := marked_files(folder)) is not None:
        return {MARKER, *listed}
    return _unmarked_scores(folder) or _unmarked_results(folder) or _unmarked_movielens(folder)


def _unmarked_scores(folder: Location) -> set[str]:
    keys = _keys(read_json(folder / SUMMARY))
    if keys != {"model", "version"} and not keys >= {"model", "version", *_COUNTS}:
        return set()
    names = folder.names()
    parts = [match for name in names if (match := _PART.fullmatch(name))]
    if len({part[1] for part in parts}) > 1:  # another job has appended its own
        return set()
    return {SUMMARY, *(part[0] for part in parts), *filter(_COMMIT_FILE.fullmatch, names)}


def _unmarked_results(folder: Location) -> set[str]:
    if _keys(read_json(folder / "metrics.json")) >= _METRICS:
        return {"metrics.json"}
    results, report = read_json(folder / "results.json"), {"results.json", "report.html"}
    if _keys(results) == {"best", "trials"}:
        return {*report, "best.toml"}
    compared = isinstance(results, list) and all(
        _keys(each) == {"model", "failed"} or _keys(each) >= {"model", "against", "rmse_difference"} for each in results
    )
    return report if results and (compared or set() < _keys(results) <= _EXPERIMENTS) else set()


def _unmarked_movielens(folder: Location) -> set[str]:
    if not {"ratings", "items"} <= set(folder.names()):
        return set()
    ours = set()
    for name, size in folder.contents():
        columns = next((columns for pattern, columns in _MOVIELENS.items() if re.fullmatch(pattern, name)), None)
        if columns and parquet_columns(folder / name) == columns:
            ours.add(name)
        elif not is_litter(name, size, ours):
            return set()
    return ours


def _keys(value: Any) -> set[str]:
    return set(value) if isinstance(value, dict) else set()
