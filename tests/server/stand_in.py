"""The real command, with no pyspark, and with a recommender that echoes its keywords and fails on request."""

import os
import signal
import sys
import time
from pathlib import Path

from sparkcf.cli import main
from sparkcf.errors import InputError


class Echo:
    """Its bundle is a folder whose one file holds the version."""

    bundled = "2026-01-01T00:00:00+00:00"

    def __init__(self, folder, own_copy):
        self.folder = Path(folder)
        self.version = (self.folder / "version").read_text()
        self.unknown_items = 0
        if self.version == "damaged":
            raise InputError("the bundle is damaged.")

    def recommend(self, user=None, events=(), top_k=10):
        if user == "kills every worker" or (user == "kills one worker" and self._is_first("killed")):
            os.kill(os.getpid(), signal.SIGKILL)
        if user == "slow" and self._is_first("begun"):
            time.sleep(1)
        if user == "secret-user":
            raise KeyError(user)
        if top_k != 10:
            raise InputError(f"top_k is {top_k}, which is wrong.")
        self.unknown_items += len(events)
        return [{"item": each} for each in (user, *events)]

    def similar(self, item):
        return [{"item": item}]

    def _is_first(self, name):
        mark = self.folder.parent / name
        is_first = not mark.exists()
        mark.touch()
        return is_first


if __name__ == "__main__":
    sys.modules["pyspark"] = None
    from sparkcf.server import supervisor

    supervisor.Recommender = Echo
    supervisor.stamp = lambda folder: (folder / "version").read_text()
    main()
