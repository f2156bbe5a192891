"""A server that cannot start says why in one line."""

import os
import socket
import subprocess
import sys

import pytest

from tests.promises.surface import help_text
from tests.server.servers import WITHOUT_PYSPARK
from tests.support import ROOT


def refusal(*words, program=WITHOUT_PYSPARK):
    command = [*program, "serve", "--bundle", "no-such-bundle", *map(str, words)]
    environment = os.environ | {"SPARKCF_TOKEN": ""}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and done.stderr.startswith("error: ") and done.stderr.count("\n") == 1, done.stderr
    return done.stderr


def test_the_help_lists_the_command():
    assert "\n    serve " in help_text()


@pytest.mark.parametrize("words", [("--port", "x"), ("--port", 70000), ("--workers", 0), ("--model", "m")])
def test_a_bad_flag_is_named(words):
    assert words[0] in refusal(*words)


def test_a_missing_extra_is_named():
    program = [sys.executable, "-c", "import sys; sys.modules['uvicorn'] = None; import sparkcf.__main__"]
    assert "pip install 'sparkcf[serve]'" in refusal(program=program)


def test_another_host_needs_a_token():
    assert "SPARKCF_TOKEN" in refusal("--host", "0.0.0.0", "--port", 0)


def test_a_missing_bundle_is_named():
    assert "no-such-bundle" in refusal("--port", 0)


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in refusal("--port", port)
