"""What the server's processes tell each other, through a folder that only their user can enter."""

from __future__ import annotations

import json
import struct
from dataclasses import asdict, dataclass
from pathlib import Path

# A connection to this socket carries one request, as a method's name, a newline and the body, and then one `Answer`.
SOCKET_NAME = "lists"
STATUS_NAME = "status.json"
ANSWER_HEADER = struct.Struct("!HII")  # the HTTP status, the unknown items and the body's length
_LONGEST_DETAIL = 400


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes
    unknown_items: int = 0

    @classmethod
    def error(cls, status: int, detail: str) -> Answer:
        """Returns a refusal. A long reason loses its middle, which is where it quotes the request."""
        if len(detail) > _LONGEST_DETAIL:
            half = _LONGEST_DETAIL // 2
            detail = f"{detail[:half]}...{detail[-half:]}"
        return cls(status, json.dumps({"detail": detail}).encode())

    def packed(self) -> bytes:
        return ANSWER_HEADER.pack(self.status, self.unknown_items, len(self.body)) + self.body


@dataclass(frozen=True)
class Status:
    """What the supervisor knows, for /health and /metrics."""

    version: str
    bundled: str
    refusal: str | None = None  # why the bundle that is now in the folder is not served
    swaps: int = 0
    refused_bundles: int = 0
    restarts: int = 0

    @classmethod
    def read(cls, folder: Path) -> Status:
        return cls(**json.loads((folder / STATUS_NAME).read_text()))

    def write(self, folder: Path) -> None:
        staged = folder / f"{STATUS_NAME}.new"
        staged.write_text(json.dumps(asdict(self)))
        staged.replace(folder / STATUS_NAME)
