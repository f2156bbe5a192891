"""The `sparkcf` command, which the scripts in jobs/ call too."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from sparkcf.errors import InputError, require_python

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command. Returns 0, or raises SystemExit: 2 for bad input, 3 for the quality gate, and else 1.

    It never exits on success, which some platforms would count as a failure.
    """
    words = sys.argv[1:] if argv is None else list(argv)
    try:
        require_python()
        if words[:1] == ["serve"]:  # before the other commands are imported, as they need pyspark
            from sparkcf.cli.serve import run_server

            run_server(words[1:])
            return 0
        from sparkcf.cli.run import run_command
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except ModuleNotFoundError as error:
        print(f"error: on the driver ({sys.executable}), {error.name} is missing. Install it there.", file=sys.stderr)
        raise SystemExit(2) from None
    status = run_command(words)
    if status:
        raise SystemExit(status)
    return 0
