"""A folder that the driver and the executors share, for what must outlive an executor."""

import atexit
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from sparkcf.backends.files import Location
from sparkcf.errors import InputError

SCRATCH_VARIABLE = "SPARKCF_SCRATCH"
_RUN = re.compile(r"\d{8}T\d{6}-[0-9a-f]{8}$")
_ABANDONED_AFTER = timedelta(days=7)


class Scratch:
    """Nothing is written until a place is asked for. Each run has its own subfolder."""

    def __init__(self, locate: Callable[[str], Location], usual_root: Callable[[], str]) -> None:
        self._locate = locate
        self._usual_root = usual_root
        self._run: Location | None = None

    def new_place(self) -> Location:
        if self._run is None:
            root = self._locate(os.environ.get(SCRATCH_VARIABLE) or self._usual_root())
            root.require_writable(SCRATCH_VARIABLE)
            self._run = root / f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
            atexit.register(self.close)
        return self._run / uuid.uuid4().hex[:12]

    def close(self) -> None:
        """Deletes this run's files, and those that killed runs left long ago."""
        run = self._run
        if run is None:
            return
        self._run = None
        root = run.parent
        old = f"{datetime.now(timezone.utc) - _ABANDONED_AFTER:%Y%m%dT%H%M%S}"
        with suppress(Exception):  # Spark may have gone first
            for name in root.names():
                if name == run.name or (_RUN.match(name) and name < old):
                    (root / name).delete()
            if not root.names() and not os.environ.get(SCRATCH_VARIABLE):
                root.delete()


def require_all_parts(found: int, written: int, place: Location) -> None:
    if found < written:
        raise InputError(
            f"what the executors wrote did not all arrive in {place.parent.parent}. Set {SCRATCH_VARIABLE} to a folder "
            "that the driver and every executor share."
        )
