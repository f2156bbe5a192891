"""The serving log: a small numbered record for each time that a version was served."""

import json
import re
import uuid
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime, timezone
from typing import NamedTuple

from sparkcf.backends.files import Location

RECORD_NAME = re.compile(r"\d{10}-\w+\.json$")


class Record(NamedTuple):
    name: str
    version: str


class ServingLog:
    def __init__(self, place: Location) -> None:
        self.place = place

    def records(self) -> Iterator[Record]:
        """Yields the records, newest first. A torn one is passed over, and one that cannot be read just now raises."""
        for name in reversed(self._names()):
            try:
                version = json.loads((self.place / name).read())["version"]
            except (FileNotFoundError, ValueError, KeyError, TypeError):
                continue
            yield Record(name, version)

    def served(self) -> str | None:
        return next((record.version for record in self.records()), None)

    def undo_stack(self) -> list[str]:
        """Returns the served version, then the one that it replaced, and so on.

        Going back to a version withdraws those that were served after it, so that no later rollback returns to them.
        """
        stack: list[str] = []
        for record in reversed(list(self.records())):
            if record.version in stack:
                stack = stack[stack.index(record.version) :]
            else:
                stack.insert(0, record.version)
        return stack

    def append(self, version: str) -> None:
        """Serves the version. This is the one write that changes what readers see."""
        self._write(self._next_number(), version)

    def append_after(self, served: str | None, version: str) -> bool:
        """Serves `version` only if it replaces `served`, and returns whether it does.

        Not every file system has locks. So two runs that take one number at once show as two records, and a run
        that sees the other's withdraws its own.
        """
        number = self._next_number()
        if self.served() != served:
            return False
        own = self._write(number, version)
        has_rival = any(_number_of(name) == number and name != own for name in self._names())
        if has_rival:
            (self.place / own).delete()
        return not has_rival

    def rename(self, version: str, successor: str) -> None:
        """Renames a version. Each record gets a twin with the same number before it goes, so their order stays."""
        for record in list(self.records()):
            if record.version == version:
                self._write(_number_of(record.name), successor)
                (self.place / record.name).delete()

    def drop(self, versions: Collection[str]) -> None:
        """Deletes these versions' records, but for one that was gone back to: they say which others were withdrawn."""
        records = list(self.records())
        times_served = Counter(record.version for record in records)
        for record in records:
            if record.version in versions and times_served[record.version] == 1:
                (self.place / record.name).delete()

    def _names(self) -> list[str]:
        return list(filter(RECORD_NAME.match, self.place.names()))

    def _next_number(self) -> int:
        return max(map(_number_of, self._names()), default=0) + 1

    def _write(self, number: int, version: str) -> str:
        name = f"{number:010d}-{uuid.uuid4().hex[:8]}.json"
        record = {"version": version, "written": datetime.now(timezone.utc).isoformat(timespec="seconds")}
        (self.place / name).write(json.dumps(record).encode())
        return name


def _number_of(name: str) -> int:
    return int(name[:10])
