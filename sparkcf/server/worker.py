"""A scoring process, which answers one request at a time from the bundle that it was forked with."""

import select
import signal
import socket
from contextlib import suppress

from sparkcf.live.recommender import Recommender
from sparkcf.server.answers import answer

_STUCK_SECONDS = 60


def work(recommender: Recommender, requests: socket.socket, lifeline: int) -> None:
    """Answers requests until the lifeline's other end closes: when a new bundle is served, or the supervisor ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and the supervisor orders the ending
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while lifeline not in select.select([requests.fileno(), lifeline], [], [])[0]:
        # Another worker may have been first, or the request's time may have run out.
        with suppress(BlockingIOError, ConnectionError):
            connection, _ = requests.accept()
            with connection:
                _reply(recommender, connection)


def _reply(recommender: Recommender, connection: socket.socket) -> None:
    signal.alarm(_STUCK_SECONDS)  # ends this process, which is then replaced
    try:
        connection.setblocking(True)
        with connection.makefile("rb") as request:
            method_name = request.readline().decode().strip()
            body = request.read()
        connection.sendall(answer(recommender, method_name, body).packed())
    finally:
        signal.alarm(0)
