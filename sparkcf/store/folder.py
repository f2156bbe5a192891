"""A model folder: versions that are never rewritten, and small records that say which one is served."""

import json
import re
import time
import uuid
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from pyspark.sql import SparkSession

from sparkcf.engine.files import JAVA_ERRORS, Location
from sparkcf.errors import InputError

MANIFEST = "manifest.json"
# A version with no manifest may be another run's, still being written.
_ABANDONED_AFTER_SECONDS = 24 * 3600
_RECORD = re.compile(r"\d{10}-\w+\.json$")


class ModelFolder:
    def __init__(self, spark: SparkSession, path: str) -> None:
        self.root = Location(spark, path)
        self.versions, self._serving = self.root / "versions", self.root / "serving"

    def require_trainable(self) -> None:
        """Found out before training, not after it."""
        strangers = [name for name in self.root.names() if name not in ("versions", "serving") and name[0] not in "._"]
        if (strangers and not self._records()) or (self.root.exists() and not self.root.is_folder()):
            raise InputError(f"{self.root} already exists and is not a model folder. Choose a new or empty --output.")
        self.versions.require_writable()
        self._serving.require_writable()

    def new_version(self) -> str:
        return f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S%f}"[:-3] + f"-{uuid.uuid4().hex[:6]}"

    def version_names(self) -> list[str]:
        """Of the versions that were written to the end, oldest first."""
        return [name for name in self.versions.names() if self._was_finished(name)]

    def served(self) -> str | None:
        return next((version for _, version in reversed(self._records())), None)

    def require_served(self) -> str:
        if version := self.served():
            return version
        state = "holds no served model" if self.root.exists() else "does not exist"
        raise InputError(f"{self.root} {state}. Give --model the folder that `sparkcf train` wrote.")

    def require_version(self, version: str) -> str:
        if version not in self.versions.names():
            raise InputError(f'{self.root} has no version "{version}". See `sparkcf inspect --model {self.root}`.')
        return version

    def manifest(self, version: str) -> dict[str, Any]:
        file = self.versions / version / MANIFEST
        try:
            manifest = json.loads(file.read())
            int(manifest["format_version"])
        except (*JAVA_ERRORS, ValueError, KeyError, TypeError):
            raise damaged(file, "is missing or is not a whole manifest") from None
        return manifest

    def serve(self, version: str) -> None:
        """The one write that changes what readers see. A torn record does not parse, and is passed over."""
        taken = [int(name[:10]) for name in self._serving.names() if _RECORD.match(name)]
        record = {"version": version, "written": datetime.now(timezone.utc).isoformat(timespec="seconds")}
        (self._serving / f"{max(taken, default=0) + 1:010d}-{uuid.uuid4().hex[:8]}.json").write(
            json.dumps(record).encode()
        )

    def previous(self) -> str:
        """The newest version before the served one that was itself once served."""
        served, whole = self.require_served(), self.version_names()
        earlier = [version for _, version in self._records() if version < served and version in whole]
        if not earlier:
            raise InputError(f"{self.root} has no earlier served version to go back to. Name one with --version.")
        return max(earlier)

    def prune(self, keep: int) -> None:
        """Keep the newest versions, and the last two that were served: a scoring job may still be reading one."""
        records, whole = self._records(), self.version_names()
        lately_served = list(dict.fromkeys(version for _, version in reversed(records)))[:2]
        kept = {
            *lately_served,
            *[name for name in reversed(whole) if name not in lately_served][: keep - len(lately_served)],
        }
        kept.update(whole[-1:])
        for name in set(self.versions.names()) - kept:
            version = self.versions / name
            with suppress(*JAVA_ERRORS):  # another run may be pruning too
                if name in whole or time.time() - version.modified() > _ABANDONED_AFTER_SECONDS:
                    (version / MANIFEST).delete()
                    version.delete()
        for record, version_name in records:
            if version_name not in kept:
                (self._serving / record).delete()

    def _was_finished(self, version: str) -> bool:
        try:
            self.manifest(version)
        except InputError:
            return False
        return True

    def _records(self) -> list[tuple[str, str]]:
        """(file name, version) of each whole record, oldest first."""
        records = []
        for name in filter(_RECORD.match, self._serving.names()):
            with suppress(*JAVA_ERRORS, ValueError, KeyError, TypeError):
                records.append((name, json.loads((self._serving / name).read())["version"]))
        return records


def damaged(file: Location, how: str) -> InputError:
    return InputError(f"the model is damaged: {file} {how}. Restore it, run `sparkcf rollback`, or train again.")
