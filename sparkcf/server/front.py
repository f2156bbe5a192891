"""The HTTP process, which the supervisor starts with the port already open."""

import os
import shutil
import socket
from pathlib import Path

import uvicorn

from sparkcf.server.access import read_token
from sparkcf.server.app import make_app
from sparkcf.server.worker_queue import PATIENCE_SECONDS


def run(listener_fd: int, folder: str, host: str, supervisor_pid: int) -> None:
    """Serves until SIGTERM or the supervisor's death, and finishes the requests that it has begun."""

    async def end_if_orphaned() -> None:
        if os.getppid() != supervisor_pid:
            shutil.rmtree(folder, ignore_errors=True)
            server.should_exit = True

    config = uvicorn.Config(
        make_app(Path(folder), host, read_token()),
        http="h11",  # it limits the size of headers, which httptools does not
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,  # a client may put anything in a URL
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than a load balancer's usual 60 seconds, so that it is the one to hang up
        timeout_graceful_shutdown=PATIENCE_SECONDS,
        callback_notify=end_if_orphaned,
        timeout_notify=0,
    )
    server = uvicorn.Server(config)
    server.run([socket.socket(fileno=listener_fd)])
