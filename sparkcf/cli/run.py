"""Running one command, and turning however it ends into a message and an exit status."""

import io
import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from warnings import catch_warnings, filterwarnings

from sparkcf.backends.failures import redacted, root_cause
from sparkcf.backends.jvm_loss import watching_the_jvm
from sparkcf.cli.call import Call
from sparkcf.cli.parser import parse
from sparkcf.cli.status import Failure, StatusFile, unparsed_call
from sparkcf.errors import InputError


def run_command(words: list[str]) -> int:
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
                if cause := not isinstance(error, InputError | Failure | KeyboardInterrupt) and watch.cause(error):
                    status, message = 1, f"{cause} Earlier models and scores are whole."
                    watch.say(f"error: {message}")
                else:
                    status, message = _ending(error, call)
                    print(f"error: {message}", file=sys.stderr)
            try:
                status_file.end(status, message)
            except Exception as error:
                print(f"error: cannot write --status-file: {redacted(root_cause(error))}.", file=sys.stderr)
                status = status or 1
        finally:
            call.close()
    return status


def _ending(error: Exception | KeyboardInterrupt, call: Call) -> tuple[int, str]:
    if isinstance(error, KeyboardInterrupt):
        return 130, "interrupted."
    if isinstance(error, InputError | PermissionError | Failure):
        return error.status if isinstance(error, Failure) else 2, redacted(str(error))
    if call.get("verbose"):
        print(redacted("".join(traceback.format_exception(error))), file=sys.stderr)
    return 1, f"{redacted(root_cause(error))}. Earlier models and scores are whole; --verbose shows more."


@contextmanager
def _logging_to_console() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a scheduler's locale may be ASCII, and names in the data are not
        sys.stdout.reconfigure(errors="backslashreplace")
    log, news, warnings = (
        logging.getLogger("sparkcf"),
        logging.StreamHandler(sys.stdout),
        logging.StreamHandler(sys.stderr),
    )
    news.addFilter(lambda record: record.levelno < logging.WARNING)
    warnings.setLevel(logging.WARNING)
    news.setFormatter(_Redacting())
    warnings.setFormatter(_Redacting("warning: %(message)s"))
    before = log.level, log.propagate, log.handlers
    log.setLevel(logging.INFO)
    log.propagate, log.handlers = False, [news, warnings]
    try:
        yield
    finally:
        log.setLevel(before[0])
        log.propagate, log.handlers = before[1:]


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redacted(super().format(record))
