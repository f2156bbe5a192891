"""An output folder that is replaced only once its successor is complete."""

import logging
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from sparkcf.engine.files import Location
from sparkcf.errors import InputError

log = logging.getLogger(__name__)

_OURS = re.compile(
    r"[._].*|part-.*\.parquet|metrics\.json|results\.json|report\.html|best\.toml|ratings|users|items|folds"
)


class Output:
    """Checks the path at once, so that a bad one is found before any work."""

    def __init__(self, spark: SparkSession, path: str, overwrite: bool, inputs: Iterable[str] = ()) -> None:
        self.target = target = Location(spark, path)
        self._previous = target.parent / f"{target.name}.sparkcf-previous"
        self._staging_prefix = f"{target.name}.sparkcf-staging-"
        if self._previous.exists() and not target.exists():
            log.warning(f"an earlier run stopped while replacing {target}; its old contents are back in place.")
            self._previous.rename(target)
        for source in inputs:
            if (Location(spark, source).uri + "/").startswith(target.uri.rstrip("/") + "/"):
                raise InputError(f"--output {target} would replace the input {source}. Choose another --output.")
        names = target.names()
        if (target.exists() and not target.is_folder()) or not all(map(_OURS.fullmatch, names)):
            raise InputError(
                f"{target} already exists and holds files that sparkcf did not write. Choose another --output."
            )
        if names and not overwrite:
            raise InputError(f"{target} already exists. Add --overwrite to replace it, or choose another --output.")
        target.parent.require_writable()

    @contextmanager
    def staged(self) -> Iterator[Location]:
        """A place to write, which becomes the output if the block ends well."""
        parent = self.target.parent
        for name in parent.names():
            if name.startswith(self._staging_prefix):
                (parent / name).delete()
        staging = parent / f"{self._staging_prefix}{uuid.uuid4().hex[:8]}"
        (claim := staging / "_claim").write(b"")
        try:
            yield staging / "new"
            if not claim.exists():
                raise InputError(f"another run began writing {self.target} meanwhile, so this one gives way.")
            self._previous.delete()
            if self.target.exists():
                self.target.rename(self._previous)
            (staging / "new").rename(self.target)
            self._previous.delete()
        finally:
            staging.delete()
