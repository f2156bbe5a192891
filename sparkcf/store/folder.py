"""A model folder: versions that are never rewritten, and small records that say which one is served."""

import json
import re
import uuid
from collections.abc import Collection
from datetime import datetime, timedelta, timezone

from sparkcf.backends.files import Location
from sparkcf.errors import InputError
from sparkcf.store.formats import format_1, format_2
from sparkcf.store.manifest import Manifest
from sparkcf.store.nights import NightLog
from sparkcf.store.serving_log import RECORD_NAME, ServingLog

# The files of a version.
MANIFEST = "manifest.json"
PARAMETERS = "parameters.npz"
WARM = "warm.npz"
ITEMS = "items.parquet"
DAYS = "days.npz"
USERS = "users"

# The folders of a model folder.
SCRATCH = "_scratch"  # only while a training runs, or after one was killed
RESUME = "_resume"  # likewise
_VERSIONS = "versions"
_SERVING = "serving"
_NIGHTS = "_nights"
_ERASURES = "_erasures"  # an empty file, named for the time when `forget` last ran
# A version with no manifest may be another run's, still being written.
_ABANDONED_AFTER = timedelta(days=1)
_STAMP = re.compile(r"\d{8}T\d{9}$")
_VERSION = re.compile(r"\d{8}T\d{9}-[0-9a-f]{6}$")
_IN_A_VERSION = re.compile(
    rf"\.?({MANIFEST}|{PARAMETERS}|{WARM}|{ITEMS}|{DAYS})(\.crc)?"
    rf"|{USERS}/(|\.?part-.*|\.?_SUCCESS.*|_(temporary/|started_|committed_).*)"
)


class ModelFolder:
    def __init__(self, root: Location) -> None:
        self.root = root
        self.versions = root / _VERSIONS
        self.serving = root / _SERVING
        self.log = ServingLog(self.serving)
        self.nights = NightLog(root / _NIGHTS)

    def require_trainable(self, expected: Collection[str] = ()) -> None:
        """Refuses a folder that could not take a version. `expected` are names that this run itself puts in it."""
        require_outside_versions("--output", self.root)
        strangers = [
            *(name for name in self.root.names() if name not in (_VERSIONS, _SERVING, *expected)),
            *(name for name in self.versions.names() if not _VERSION.match(name)),
            *(name for name in self.serving.names() if not RECORD_NAME.match(name)),
        ]
        in_use = any(name[0] not in "._" for name in strangers) and not self.served()
        if in_use or any(each.exists() and not each.is_folder() for each in (self.root, self.versions, self.serving)):
            raise InputError(f"{self.root} already exists and is not a model folder. Choose a new or empty --output.")
        self.versions.require_writable()
        self.serving.require_writable()

    def is_ours(self) -> bool:
        return any(map(_VERSION.match, self.versions.names())) or any(map(RECORD_NAME.match, self.serving.names()))

    def new_version(self) -> str:
        return f"{stamp_now()}-{uuid.uuid4().hex[:6]}"

    def successor_of(self, version: str) -> str:
        """Returns a name for a copy of the version. It keeps the time, and so the place among the versions."""
        return f"{time_of(version)}-{uuid.uuid4().hex[:6]}"

    def version_names(self) -> list[str]:
        """Returns the names of all the versions' folders, with those that users chose."""
        return [name for name in self.versions.names() if (self.versions / name).is_folder()]

    def served(self) -> str | None:
        return self.log.served()

    def require_served(self) -> str:
        version = self.served()
        if version:
            return version
        state = "holds no served model" if self.root.exists() else "does not exist"
        raise InputError(f"{self.root} {state}. Give --model the folder that `sparkcf train` wrote.")

    def require_version(self, version: str) -> str:
        """Returns the name of that version, or of the copy that `forget` made of it."""
        if version in self.versions.names() and self.was_finished(version):
            return version
        ours = filter(_VERSION.match, self.version_names())
        copies = [name for name in ours if _VERSION.match(version) and time_of(name) == time_of(version)]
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
        if manifest["format_version"] == 1:
            manifest = format_1.upgraded_manifest(manifest)
        if manifest["format_version"] <= 2:
            manifest = format_2.upgraded_manifest(manifest)
        return manifest

    def previous(self) -> str:
        """Returns the version that the served one replaced, or if that has gone, the one before it."""
        self.require_served()
        if version := self._previous():
            return version
        raise InputError(f"{self.root} has no earlier served version to go back to. Name one with --version.")

    def prune(self, keep: int, in_use: Collection[str] = ()) -> None:
        """Keeps `keep` versions beside the served one: those that may be needed, and then the newest."""
        ours = list(filter(_VERSION.match, self.version_names()))
        whole = list(filter(self.was_finished, ours))
        logged = list(dict.fromkeys(record.version for record in self.log.records()))
        # A scoring job may still be reading the version that was served last.
        kept = {*logged[:2], self._previous(), *whole[-1:], *in_use}
        others = [name for name in whole if name not in logged[:1]]
        for name in reversed(others):
            if len(kept.intersection(others)) < keep:
                kept.add(name)
        # By its name, because an object store gives a folder no true time.
        abandoned_before = _stamp(datetime.now(timezone.utc) - _ABANDONED_AFTER)
        for name in set(ours) - kept:
            if (name in whole or name < abandoned_before) and not self.is_kept(name):
                self.delete(name)
        self.log.drop(set(logged) - kept - set(self.versions.names()))

    def is_kept(self, version: str) -> bool:
        """Returns whether a user has renamed it or added a file to it, so that it is never pruned."""
        return not _VERSION.match(version) or bool(self.added_files(version))

    def added_files(self, version: str) -> list[str]:
        return [file for file, _ in (self.versions / version).contents() if not _IN_A_VERSION.fullmatch(file)]

    def delete(self, version: str) -> None:
        """Deletes the version, but for files that someone added to it."""
        place = self.versions / version
        (place / MANIFEST).delete()
        added = self.added_files(version)
        if not added:
            place.delete()
            return
        for file, _ in list(place.contents()):
            if file not in added:
                (place / file).delete()
        if not any(file.startswith(f"{USERS}/") for file in added):
            (place / USERS).delete()

    def record_erasure(self) -> None:
        """Records when `forget` ran. It holds no id, and only tells a training that its tables may be from before."""
        earlier = self._erasures()
        now = stamp_now()
        (self.root / _ERASURES / now).write(b"", replace=True)
        for stamp in earlier:
            if stamp < now:
                (self.root / _ERASURES / stamp).delete()

    def has_erased_since(self, stamp: str) -> bool:
        return any(each > stamp for each in self._erasures())

    def require_no_erasure_since(self, stamp: str) -> None:
        if self.has_erased_since(stamp):
            raise InputError(
                f"`forget` erased users from {self.root} after this model's data was read, so saving it could bring "
                "them back. Train it again on tables without them, or load it again."
            )

    def unfinished(self) -> list[str]:
        """Returns the versions that killed runs left, or running ones are writing. A served one is never among them."""
        logged = {record.version for record in self.log.records()}
        ours = filter(_VERSION.match, self.version_names())
        return [name for name in ours if name not in logged and not self.was_finished(name)]

    def was_finished(self, version: str) -> bool:
        try:
            self.manifest(version)
        except InputError:
            return False
        return True

    def _previous(self) -> str | None:
        return next(filter(self.was_finished, self.log.undo_stack()[1:]), None)

    def _erasures(self) -> list[str]:
        return list(filter(_STAMP.match, (self.root / _ERASURES).names()))


def require_outside_versions(flag: str, target: Location) -> None:
    """Refuses a path among a model folder's versions or records. Scores may lie beside them."""
    resolved = target.resolved()
    parts = resolved.uri.split("/")
    for depth, name in enumerate(parts):
        if name in (_VERSIONS, _SERVING) and ModelFolder(resolved.beside("/".join(parts[:depth]) + "/")).is_ours():
            raise InputError(f"{flag} {target} lies inside a model's {name} folder. Choose another {flag}.")


def damaged(file: Location, how: str) -> InputError:
    return InputError(f"the model is damaged: {file} {how}. Restore it, run `sparkcf rollback`, or train again.")


def stamp_now() -> str:
    """Returns the time as a version's name has it, which sorts as text."""
    return _stamp(datetime.now(timezone.utc))


def time_of(version: str) -> str:
    return version.partition("-")[0]


def _stamp(time: datetime) -> str:
    return f"{time:%Y%m%dT%H%M%S%f}"[:-3]
