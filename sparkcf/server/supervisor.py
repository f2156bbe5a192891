"""The first process, which keeps the others running and takes up each new bundle. It forks, so it starts no thread."""

import ctypes
import gc
import logging
import os
import signal
import socket
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from sparkcf.errors import InputError
from sparkcf.live.bundle import stamp
from sparkcf.live.recommender import Recommender
from sparkcf.server.access import listen
from sparkcf.server.children import Workers, has_ended, kill, spawn_front
from sparkcf.server.messages import SOCKET_NAME, Status
from sparkcf.server.worker_queue import PATIENCE_SECONDS

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_LOOK_SECONDS = 0.5


def serve(bundle: Path, host: str, port: int, workers: int) -> None:
    """Serves the bundle until SIGTERM or Ctrl-C."""
    with (
        listen(host, port) as listener,
        tempfile.TemporaryDirectory(prefix="sparkcf-") as folder,
        _listen_for_requests(Path(folder)) as requests,
        closing(Workers(workers, requests, listener)) as pool,
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # while the bundle opens, it stops us as Ctrl-C does
        _Supervisor(bundle, host, listener, Path(folder), pool).run()


def _listen_for_requests(folder: Path) -> socket.socket:
    requests = socket.socket(socket.AF_UNIX)
    try:
        requests.bind(str(folder / SOCKET_NAME))
    except OSError as error:
        requests.close()
        raise InputError(f"cannot make a socket in {folder}: {error}. Set TMPDIR to a short, local path.") from None
    requests.listen(socket.SOMAXCONN)
    requests.setblocking(False)
    return requests


class _Supervisor:
    def __init__(self, bundle: Path, host: str, listener: socket.socket, folder: Path, workers: Workers) -> None:
        self._bundle = bundle
        self._host = host
        self._listener = listener
        self._folder = folder
        self._workers = workers
        self._front: int | None = None
        self._is_stopping = False
        self._last_stamp = self._tried_stamp = stamp(bundle)
        self._recommender = Recommender(bundle, own_copy=True)
        self._status = Status(self._recommender.version, self._recommender.bundled)
        self._status.write(folder)
        _prepare_to_fork()

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._stop_soon)
        signal.signal(signal.SIGINT, self._stop_soon)
        try:
            self._tend_children()
            host = f"[{self._host}]" if ":" in self._host else self._host
            log.info(f"Serving version {self._status.version} at http://{host}:{self._listener.getsockname()[1]}")
            next_look = 0.0
            while not self._is_stopping:
                self._tend_children()
                if time.monotonic() >= next_look:
                    self._look_for_bundle()
                    next_look = time.monotonic() + _LOOK_SECONDS
                time.sleep(_TICK_SECONDS)
        finally:
            self._end_front()

    def _stop_soon(self, *_: object) -> None:
        self._is_stopping = True

    def _tend_children(self) -> None:
        if self._front and has_ended(self._front):
            self._front = None
            self._note_deaths("the HTTP process", 1)
        self._note_deaths("a worker", self._workers.reap())
        try:
            self._workers.fill(self._recommender)
            if not self._front and not self._is_stopping:
                self._front = spawn_front(self._listener, self._folder, self._host)
        except OSError as error:
            log.warning(f"cannot start a process: {error}. Trying again.")
            time.sleep(1)

    def _note_deaths(self, who: str, count: int) -> None:
        if count and not self._is_stopping:
            self._publish(replace(self._status, restarts=self._status.restarts + count))
            log.warning(f"{who} died, and is being replaced.")

    def _look_for_bundle(self) -> None:
        """Tries each state of the folder once, when two looks agree, so as to pass over one that is being replaced."""
        previous = self._last_stamp
        self._last_stamp = stamp(self._bundle)
        if self._last_stamp == previous and self._last_stamp != self._tried_stamp:
            self._tried_stamp = self._last_stamp
            self._swap()
            _release_freed_memory()  # a refused bundle leaves some too

    def _swap(self) -> None:
        status = self._status
        try:
            self._recommender = Recommender(self._bundle, own_copy=True)
        except Exception as error:  # whatever is wrong with the new bundle, the old one still works
            reason = str(error) if isinstance(error, InputError) else repr(error)
            self._publish(replace(status, refusal=reason, refused_bundles=status.refused_bundles + 1))
            log.warning(f"still serving version {status.version}, as the new bundle was refused: {reason}")
            return
        version = self._recommender.version
        bundled = self._recommender.bundled
        _prepare_to_fork()
        self._workers.retire()
        self._publish(replace(status, version=version, bundled=bundled, refusal=None, swaps=status.swaps + 1))
        self._tend_children()
        log.info(f"Serving version {version}, bundled at {bundled}")

    def _publish(self, status: Status) -> None:
        self._status = status
        try:
            status.write(self._folder)
        except OSError as error:  # a full disk need not stop the lists
            log.warning(f"/health and /metrics are out of date: {error}")

    def _end_front(self) -> None:
        """Lets the HTTP process finish the requests that it has begun, for which it needs workers to the end."""
        self._is_stopping = True
        self._listener.close()
        if self._front:
            os.kill(self._front, signal.SIGTERM)
        deadline = time.monotonic() + PATIENCE_SECONDS + 1
        while self._front and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS)
            self._tend_children()
        if self._front:
            kill(self._front)


def _prepare_to_fork() -> None:
    """Frees the last bundle, so that the next workers do not inherit it, and readies the rest to be shared."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()  # the collector writes to every object that it visits, which would copy its page into each worker
    _release_freed_memory()


def _release_freed_memory() -> None:
    """Allocators keep what is freed, so memory would otherwise grow with each of the first few swaps."""
    pa.default_memory_pool().release_unused()
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):  # only glibc has it
        libc.malloc_trim(0)
