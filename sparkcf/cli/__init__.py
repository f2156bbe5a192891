"""The `sparkcf` command, which the scripts in jobs/ call too."""

import logging
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sparkcf.cli.call import Call
from sparkcf.cli.parser import parse
from sparkcf.engine.failures import root_cause
from sparkcf.errors import InputError

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0, or raises SystemExit: 2 for bad input, 3 for the quality gate, 1 for anything else.

    It never exits on success, which some platforms would count as a failure.
    """
    call: Call | None = None
    with _logging_to_console():
        try:
            run, call = parse(sys.argv[1:] if argv is None else list(argv))
            status = run(call) or 0
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            status = 2
        except KeyboardInterrupt:
            status = 130
        except Exception as error:
            if call and call.get("verbose"):
                traceback.print_exc()
            print(
                f"error: {root_cause(error)}. Earlier models and scores are whole; --verbose shows more.",
                file=sys.stderr,
            )
            status = 1
        finally:
            if call:
                call.close()
    if status:
        raise SystemExit(status)
    return 0


@contextmanager
def _logging_to_console() -> Iterator[None]:
    log, news, warnings = (
        logging.getLogger("sparkcf"),
        logging.StreamHandler(sys.stdout),
        logging.StreamHandler(sys.stderr),
    )
    news.addFilter(lambda record: record.levelno < logging.WARNING)
    warnings.setLevel(logging.WARNING)
    warnings.setFormatter(logging.Formatter("warning: %(message)s"))
    before = log.level, log.propagate, log.handlers
    log.setLevel(logging.INFO)
    log.propagate, log.handlers = False, [news, warnings]
    try:
        yield
    finally:
        log.setLevel(before[0])
        log.propagate, log.handlers = before[1:]
