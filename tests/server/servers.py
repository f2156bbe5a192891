"""A real server on a free port of loopback."""

import json
import re
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import psutil

from tests.processes import Process
from tests.support import ROOT

STAND_IN = [sys.executable, "-m", "tests.server.stand_in"]
WITHOUT_PYSPARK = [sys.executable, "-c", "import sys; sys.modules['pyspark'] = None; import sparkcf.__main__"]


class Server(Process):
    def __init__(self, program, bundle, workers, token):
        command = [*program, "serve", "--bundle", bundle, "--port", 0, "--workers", workers]
        super().__init__(command, bundle.parent / "server.log", PYTHONPATH=ROOT, SPARKCF_TOKEN=token)
        self.bundle = bundle

    def connect(self):
        self.until("Serving")
        return closing(HTTPConnection("127.0.0.1", int(re.search(r"127.0.0.1:(\d+)", self.output)[1]), timeout=30))

    def ask(self, path, body=None, **headers):
        """Returns the status and the answer. A dict is posted as JSON, and any other body as it is."""
        body = json.dumps(body) if isinstance(body, dict) else body
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if "json" in response.headers["content-type"] else text

    def health(self):
        return self.ask("/health")[1]

    def metric(self, name):
        lines = self.ask("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"sparkcf_{name} "))

    def children(self):
        return psutil.Process(self.popen.pid).children()


@contextmanager
def serving(program, bundle, workers=2, token=""):
    server = Server(program, bundle, workers, token)
    try:
        yield server
    finally:
        server.popen.terminate()
        try:
            server.popen.wait(20)
        finally:
            server.kill()


def echoing(folder, **options):
    """Returns a context that serves the stand-in, as version "one"."""
    (folder / "bundle").mkdir()
    (folder / "bundle/version").write_text("one")
    return serving(STAND_IN, folder / "bundle", **options)
