"""`sparkcf serve`. It runs where pyspark is not installed, so it shares no flags with the other commands."""

import argparse
import logging
import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from sparkcf.errors import InputError

SUMMARY = "Answer requests for live lists over HTTP, from a bundle, with no Spark."
_EXTRA = ("fastapi", "uvicorn", "prometheus_client")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_MOST_WORKERS = 100


class Parser(argparse.ArgumentParser):
    """A parser that reports a bad flag as any other bad input."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def run_server(words: list[str]) -> None:
    """Serves until SIGTERM or Ctrl-C. The words are those after `serve`."""
    flags = _parse(words)
    if not hasattr(os, "fork"):
        raise InputError("serve needs Linux or macOS. On Windows, run it in WSL or a container.")
    for package in _EXTRA:
        if not find_spec(package):
            raise InputError(f"serve needs {package}, which is missing. Run: pip install 'sparkcf[serve]'")
    # A worker is to use one core. BLAS reads these when numpy is imported, which is next.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    logging.basicConfig(stream=sys.stderr, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("sparkcf.server").setLevel(logging.INFO)
    with suppress(KeyboardInterrupt):
        from sparkcf.server.supervisor import serve

        serve(Path(flags.bundle), flags.host, flags.port, flags.workers)


def _parse(words: list[str]) -> argparse.Namespace:
    parser = Parser(prog="sparkcf serve", description=SUMMARY, allow_abbrev=False)
    parser.add_argument("--bundle", required=True, metavar="DIR", help="the output of `sparkcf bundle`; it is watched")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="8000 by default; 0 picks a free one")
    parser.add_argument("--host", default="127.0.0.1", help="127.0.0.1 by default; beyond loopback, set SPARKCF_TOKEN")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes that make lists; 1 by default")
    flags = parser.parse_args(words)
    if not 0 <= flags.port <= 65535:
        parser.error(f"--port must be from 0 to 65535, not {flags.port}")
    if not 1 <= flags.workers <= _MOST_WORKERS:
        parser.error(f"--workers must be from 1 to {_MOST_WORKERS}, not {flags.workers}")
    return flags
