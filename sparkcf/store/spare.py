"""A loaded version's files, kept on the driver's disk.

To overwrite a pipeline, Spark ML deletes its folder before any stage is asked to save itself.
"""

import tempfile
from pathlib import Path

from sparkcf.store.folder import MANIFEST, ModelFolder, stamp_now
from sparkcf.store.manifest import Manifest
from sparkcf.store.stored_version import verified_manifest


class SpareCopy:
    """The copy is deleted with this object."""

    def __init__(self, folder: ModelFolder, manifest: Manifest) -> None:
        self._version = manifest["version"]
        self._names = [*manifest["checksums"], MANIFEST]
        self._loaded = stamp_now()
        self._source = folder.versions / self._version
        self._scratch = tempfile.TemporaryDirectory(prefix="sparkcf-")
        for name in self._names:
            (self._source / name).download(Path(self._scratch.name, name))

    def restore_if_deleted(self, folder: ModelFolder) -> bool:
        """Serves the copy from `folder` if the version has gone from its own, and returns whether it did."""
        if (self._source / MANIFEST).exists():
            return False
        folder.require_trainable()
        folder.require_no_erasure_since(self._loaded)
        self._source = folder.versions / self._version
        for name in self._names:
            (self._source / name).upload(Path(self._scratch.name, name), replace=True)
        verified_manifest(folder, self._version)
        folder.log.append(self._version)
        return True
