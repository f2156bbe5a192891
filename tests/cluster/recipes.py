"""Running a recipe's commands and programs from the manual's own text."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.processes import Process
from tests.support import ROOT

_PORT = "8000"  # of every server in the recipes


def follow(recipe, folder, **variables):
    """Returns all that it printed. A server gets a free port, and runs until the recipe ends."""
    variables = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | variables
    port = _free_port()
    text = (ROOT / f"docs/recipes/{recipe}.md").read_text().replace(_PORT, str(port))
    printed = ""
    with ExitStack() as servers:
        for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S):
            command = ["bash", "-ec", code] if language == "sh" else ["python", "-c", code]
            if f"--port {port}" in code:
                server = Process(command, folder / f"{recipe}.log", **variables)
                servers.callback(server.kill_with_descendants)
                server.until(lambda: _is_listening(port))
                continue
            done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"
            printed += done.stdout
    return printed


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
