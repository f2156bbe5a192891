"""Running one command, and turning however it ends into a message and an exit status."""

import io
import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from warnings import catch_warnings, filterwarnings

from sparkcf.backends.failures import redacted, root_cause
from sparkcf.backends.jvm_loss import JvmWatch, watching_the_jvm
from sparkcf.cli.call import Call
from sparkcf.cli.parser import parse
from sparkcf.cli.status import Failure, StatusFile, unparsed_call
from sparkcf.errors import InputError


def run_command(words: list[str]) -> int:
    """Runs the command that the words spell, reports how it ended, and returns its exit status."""
    call = unparsed_call(words)
    status_file = StatusFile(call)
    with _logging_to_console(), watching_the_jvm() as watch, catch_warnings():
        filterwarnings("ignore", "PySpark does not yet fully support pandas")  # at every call; the tests cover our use
        try:
            try:
                run, call = parse(words)
                logging.getLogger("sparkcf").setLevel(logging.DEBUG if call.get("verbose") else logging.INFO)
                status_file = StatusFile(call)
                status_file.begin()
                status = run(call) or 0
                message = "failed" if status else "done"
            except (Exception, KeyboardInterrupt) as error:
                status, message = _report(error, call, watch)
            try:
                status_file.end(status, message)
            except Exception as error:
                print(f"error: cannot write --status-file: {redacted(root_cause(error))}.", file=sys.stderr)
                status = status or 1
        finally:
            call.close()
    return status


def _report(error: Exception | KeyboardInterrupt, call: Call, watch: JvmWatch) -> tuple[int, str]:
    """Prints what went wrong, and returns the exit status and the message."""
    is_foreseen = isinstance(error, InputError | Failure | KeyboardInterrupt)
    cause_in_jvm = None if is_foreseen else watch.cause(error)
    if cause_in_jvm:
        message = f"{cause_in_jvm} Earlier models and scores are whole."
        watch.say(f"error: {message}")
        return 1, message
    status, message = _ending(error, call)
    print(f"error: {message}", file=sys.stderr)
    return status, message


def _ending(error: Exception | KeyboardInterrupt, call: Call) -> tuple[int, str]:
    if isinstance(error, KeyboardInterrupt):
        return 130, "interrupted."
    if isinstance(error, Failure):
        return error.status, redacted(str(error))
    if isinstance(error, InputError | PermissionError):
        return 2, redacted(str(error))
    if call.get("verbose"):
        print(redacted("".join(traceback.format_exception(error))), file=sys.stderr)
    return 1, f"{redacted(root_cause(error))}. Earlier models and scores are whole; --verbose shows more."


@contextmanager
def _logging_to_console() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a scheduler's locale may be ASCII, and names in the data are not
        sys.stdout.reconfigure(errors="backslashreplace")
    news = logging.StreamHandler(sys.stdout)
    news.addFilter(lambda record: record.levelno < logging.WARNING)
    news.setFormatter(_Redacting())
    warnings = logging.StreamHandler(sys.stderr)
    warnings.setLevel(logging.WARNING)
    warnings.setFormatter(_Redacting("warning: %(message)s"))
    log = logging.getLogger("sparkcf")
    level, propagate, handlers = log.level, log.propagate, log.handlers
    log.setLevel(logging.INFO)
    log.propagate = False
    log.handlers = [news, warnings]
    try:
        yield
    finally:
        log.setLevel(level)
        log.propagate = propagate
        log.handlers = handlers


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redacted(super().format(record))
