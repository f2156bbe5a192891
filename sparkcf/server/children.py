"""Starting and ending the supervisor's processes."""

import os
import signal
import socket
import sys
import traceback
from pathlib import Path

from sparkcf.live.recommender import Recommender
from sparkcf.server.worker import work


def spawn_front(listener: socket.socket, folder: Path, host: str) -> int:
    """Starts the HTTP process, and returns its id. A fork would keep today's bundle in memory for ever."""
    arguments = (listener.fileno(), str(folder), host, os.getpid())
    path = list(map(str, sys.path))
    program = f"import sys; sys.path[:] = {path!a}; from sparkcf.server.front import run; run{arguments!a}"
    listener.set_inheritable(True)
    # Ctrl-C reaches every process, and the supervisor orders the ending.
    return os.posix_spawn(sys.executable, [sys.executable, "-c", program], os.environ, setsigmask=[signal.SIGINT])


def has_ended(pid: int) -> bool:
    """Says whether a child has ended. It says so once, after which the id may be another process's."""
    return os.waitpid(pid, os.WNOHANG)[0] == pid


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


class Workers:
    """The scoring processes. They are forks, so they share one copy of the bundle."""

    def __init__(self, count: int, requests: socket.socket, listener: socket.socket) -> None:
        self._count = count
        self._requests = requests
        self._listener = listener
        self._serving: list[int] = []
        self._retiring: list[int] = []
        self._lifeline, self._held_end = os.pipe()

    def reap(self) -> int:
        """Forgets those that have ended, and returns how many of them should not have."""
        before = len(self._serving)
        self._serving = [pid for pid in self._serving if not has_ended(pid)]
        self._retiring = [pid for pid in self._retiring if not has_ended(pid)]
        return before - len(self._serving)

    def fill(self, recommender: Recommender) -> None:
        """Forks as many as are lacking."""
        while len(self._serving) < self._count:
            self._serving.append(self._fork(recommender))

    def retire(self) -> None:
        """Has each finish its request and end. Further requests wait in the socket for the next workers."""
        self._close_lifeline()
        self._lifeline, self._held_end = os.pipe()
        self._retiring += self._serving
        self._serving = []

    def close(self) -> None:
        for pid in self._serving + self._retiring:
            kill(pid)
        self._close_lifeline()

    def _close_lifeline(self) -> None:
        os.close(self._held_end)
        os.close(self._lifeline)

    def _fork(self, recommender: Recommender) -> int:
        if pid := os.fork():
            return pid
        try:
            os.close(self._held_end)
            self._listener.close()
            work(recommender, self._requests, self._lifeline)
        except BaseException as error:
            traceback.print_tb(error.__traceback__)
        finally:
            os._exit(0)  # the supervisor's cleaning up must not run here
