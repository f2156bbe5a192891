"""The HTTP process's way to the workers."""

import asyncio
import time
from contextlib import closing, suppress
from pathlib import Path

from sparkcf.server.messages import ANSWER_HEADER, Answer

PATIENCE_SECONDS = 10
_ATTEMPTS = 3  # bounded, since the request itself may be what kills workers
_MOST_WAITING = 1000
_MOST_CONNECTIONS = 100  # fewer than the socket's backlog, which is 128 on some systems
_TOO_BUSY = Answer.error(503, "too many requests are waiting. Try again, or start more --workers.")


class WorkerQueue:
    def __init__(self, address: Path) -> None:
        self._address = address
        self._connections = asyncio.Semaphore(_MOST_CONNECTIONS)
        self._waiting = 0

    async def ask(self, method_name: str, body: bytes) -> Answer:
        """Returns the answer of whichever worker is free first, or status 503."""
        if self._waiting >= _MOST_WAITING:
            return _TOO_BUSY
        self._waiting += 1
        try:
            return await asyncio.wait_for(self._ask_until_answered(method_name, body), PATIENCE_SECONDS)
        except asyncio.TimeoutError:
            return Answer.error(503, f"no worker answered within {PATIENCE_SECONDS} seconds.")
        finally:
            self._waiting -= 1

    async def _ask_until_answered(self, method_name: str, body: bytes) -> Answer:
        began = time.monotonic()
        async with self._connections:
            # Under overload, workers would otherwise spend all their time on requests that are about to be given up.
            if time.monotonic() - began > PATIENCE_SECONDS / 2:
                return _TOO_BUSY
            for _ in range(_ATTEMPTS):
                # A request changes nothing, so it is safe to repeat.
                with suppress(OSError, asyncio.IncompleteReadError):
                    return await self._ask_once(method_name, body)
        return Answer.error(503, f"{_ATTEMPTS} workers in turn gave no answer.")

    async def _ask_once(self, method_name: str, body: bytes) -> Answer:
        reader, writer = await asyncio.open_unix_connection(self._address)
        with closing(writer):
            writer.write(f"{method_name}\n".encode() + body)
            writer.write_eof()
            status, unknown_items, length = ANSWER_HEADER.unpack(await reader.readexactly(ANSWER_HEADER.size))
            return Answer(status, await reader.readexactly(length), unknown_items)
