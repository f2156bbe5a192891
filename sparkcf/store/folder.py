"""A model folder: versions that are never rewritten, and small records that say which one is served."""

import json
import re
import uuid
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta, timezone
from typing import cast

from pyspark.sql import SparkSession

from sparkcf.backends.files import Location
from sparkcf.backends.session import location
from sparkcf.errors import InputError
from sparkcf.store.formats import format_1, format_2
from sparkcf.store.manifest import Manifest

MANIFEST, PARAMETERS, WARM, ITEMS, USERS = "manifest.json", "parameters.npz", "warm.npz", "items.parquet", "users"
DAYS = "days.npz"
SCRATCH, RESUME = "_scratch", "_resume"  # only while a training runs, or after one was killed
_VERSIONS, _SERVING = "versions", "serving"
# A version with no manifest may be another run's, still being written.
_ABANDONED_AFTER = timedelta(days=1)
_RECORD = re.compile(r"\d{10}-\w+\.json$")
_VERSION = re.compile(r"\d{8}T\d{9}-[0-9a-f]{6}$")
_IN_A_VERSION = re.compile(
    rf"\.?({MANIFEST}|{PARAMETERS}|{WARM}|{ITEMS}|{DAYS})(\.crc)?"
    rf"|{USERS}/(|\.?part-.*|\.?_SUCCESS.*|_(temporary/|started_|committed_).*)"
)


class ModelFolder:
    def __init__(self, spark: SparkSession, path: str) -> None:
        self.root = location(spark, path)
        self.versions, self.serving = self.root / _VERSIONS, self.root / _SERVING

    def require_trainable(self, expected: Collection[str] = ()) -> None:
        """Found out before training, not after it. `expected` are names that this run itself puts in the folder."""
        require_outside_versions("--output", self.root)
        strangers = [
            *(name for name in self.root.names() if name not in (_VERSIONS, _SERVING, *expected)),
            *(name for name in self.versions.names() if not _VERSION.match(name)),
            *(name for name in self.serving.names() if not _RECORD.match(name)),
        ]
        in_use = any(name[0] not in "._" for name in strangers) and not self.served()
        if in_use or any(each.exists() and not each.is_folder() for each in (self.root, self.versions, self.serving)):
            raise InputError(f"{self.root} already exists and is not a model folder. Choose a new or empty --output.")
        self.versions.require_writable()
        self.serving.require_writable()

    def is_ours(self) -> bool:
        return any(map(_VERSION.match, self.versions.names())) or any(map(_RECORD.match, self.serving.names()))

    def new_version(self) -> str:
        return f"{_stamp(datetime.now(timezone.utc))}-{uuid.uuid4().hex[:6]}"

    def successor_of(self, version: str) -> str:
        """It keeps the time, and so the place among the versions."""
        return f"{_time_of(version)}-{uuid.uuid4().hex[:6]}"

    def version_names(self) -> list[str]:
        return [name for name in self.versions.names() if _VERSION.match(name) and (self.versions / name).is_folder()]

    def served(self) -> str | None:
        return next((version for _, version in self._records()), None)

    def require_served(self) -> str:
        if version := self.served():
            return version
        state = "holds no served model" if self.root.exists() else "does not exist"
        raise InputError(f"{self.root} {state}. Give --model the folder that `sparkcf train` wrote.")

    def require_version(self, version: str) -> str:
        """Or the copy that `forget` made of it."""
        if version in self.versions.names() and self.was_finished(version):
            return version
        copies = [
            name for name in self.version_names() if _VERSION.match(version) and _time_of(name) == _time_of(version)
        ]
        if not copies:
            raise InputError(f'{self.root} has no version "{version}". See `sparkcf inspect --model {self.root}`.')
        return max(copies, key=self.was_finished)

    def manifest(self, version: str) -> Manifest:
        file = self.versions / version / MANIFEST
        try:
            manifest = json.loads(file.read())
            int(manifest["format_version"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise damaged(file, "is missing or is not a whole manifest") from None
        manifest = format_1.upgraded_manifest(manifest) if manifest["format_version"] == 1 else manifest
        return cast(Manifest, format_2.upgraded_manifest(manifest) if manifest["format_version"] <= 2 else manifest)

    def serve(self, version: str) -> None:
        """The one write that changes what readers see. A torn record does not parse, and is passed over."""
        taken = [int(name[:10]) for name in self.serving.names() if _RECORD.match(name)]
        self._record(max(taken, default=0) + 1, version)

    def hand_over(self, version: str, successor: str) -> None:
        """Each record gets a twin with the same number before it goes, so the order of serving stays."""
        for name, _ in [record for record in self._records() if record[1] == version]:
            self._record(int(name[:10]), successor)
            (self.serving / name).delete()
        if not self._delete(version):
            raise InputError(
                f"{self.versions / version} holds files that sparkcf did not write. Move them, and run again."
            )

    def drop_unfinished(self) -> None:
        """What killed runs left. A version that was once served is damaged instead, and stays."""
        for name in set(self.version_names()) - {version for _, version in self._records()}:
            if not self.was_finished(name):
                self._delete(name)

    def previous(self) -> str:
        """The newest version before the served one that was itself once served."""
        served = self.require_served()
        earlier = sorted({version for _, version in self._records() if version < served}, reverse=True)
        if version := next(filter(self.was_finished, earlier), None):
            return version
        raise InputError(f"{self.root} has no earlier served version to go back to. Name one with --version.")

    def prune(self, keep: int, in_use: str | None = None) -> None:
        """Keep the newest versions, and the last two that were served: a scoring job may still be reading one."""
        ours, records = list(filter(_VERSION.match, self.versions.names())), list(self._records())
        whole = list(filter(self.was_finished, ours))
        lately_served = list(dict.fromkeys(version for _, version in records))[:2]
        others = [name for name in reversed(whole) if name not in lately_served]
        kept = {*lately_served, *others[: keep - len(lately_served)], *whole[-1:], *filter(None, [in_use])}
        # By its name, because an object store gives a folder no true time.
        abandoned_before = _stamp(datetime.now(timezone.utc) - _ABANDONED_AFTER)
        for name in set(ours) - kept:
            if (name in whole or name < abandoned_before) and (self.versions / name).is_folder():
                self._delete(name)
        left = {*kept, *self.versions.names()}
        for record, version_name in records:
            if version_name not in left:
                (self.serving / record).delete()

    def was_finished(self, version: str) -> bool:
        try:
            self.manifest(version)
        except InputError:
            return False
        return True

    def _delete(self, name: str) -> bool:
        """Unless it holds someone else's file."""
        version = self.versions / name
        if is_ours := all(_IN_A_VERSION.fullmatch(file) for file, _ in version.contents()):
            (version / MANIFEST).delete()
            version.delete()
        return is_ours

    def _record(self, number: int, version: str) -> None:
        record = {"version": version, "written": datetime.now(timezone.utc).isoformat(timespec="seconds")}
        (self.serving / f"{number:010d}-{uuid.uuid4().hex[:8]}.json").write(json.dumps(record).encode())

    def _records(self) -> Iterator[tuple[str, str]]:
        """(file name, version) of each whole record, newest first. One that cannot be read just now raises."""
        for name in filter(_RECORD.match, reversed(self.serving.names())):
            try:
                version = json.loads((self.serving / name).read())["version"]
            except (FileNotFoundError, ValueError, KeyError, TypeError):
                continue
            yield name, version


def require_outside_versions(flag: str, target: Location) -> None:
    """A model folder may hold scores beside its versions and its records, but not among them."""
    parts = target.resolved().uri.split("/")
    for depth, name in enumerate(parts):
        if name in (_VERSIONS, _SERVING) and ModelFolder(target.spark, "/".join(parts[:depth]) + "/").is_ours():
            raise InputError(f"{flag} {target} lies inside a model's {name} folder. Choose another {flag}.")


def damaged(file: Location, how: str) -> InputError:
    return InputError(f"the model is damaged: {file} {how}. Restore it, run `sparkcf rollback`, or train again.")


def _time_of(version: str) -> str:
    return version.partition("-")[0]


def _stamp(time: datetime) -> str:
    return f"{time:%Y%m%dT%H%M%S%f}"[:-3]
