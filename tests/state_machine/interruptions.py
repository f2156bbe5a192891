"""Ways to kill a command, or to run another in the middle of it, as it writes to the model folder."""

from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from unittest.mock import patch

from sparkcf.backends.classic.hadoop import HadoopLocation


class Killed(BaseException):
    """No handler of ours catches it."""


def _before_each_write(hook):
    def hooked(write):
        def hooked_write(place, *arguments):
            if ("/versions/" in place.uri or "/serving/" in place.uri) and "sparkcf-probe" not in place.name:
                hook(place)
            return write(place, *arguments)

        return hooked_write

    writes = {name: hooked(getattr(HadoopLocation, name)) for name in ("make_folder", "upload", "delete")}
    return patch.multiple(HadoopLocation, **writes)


@contextmanager
def killed_after(count):
    """Yields the paths that it wrote or deleted before it died."""
    done = []

    def count_or_die(place):
        if len(done) == count:
            raise Killed
        done.append(place.uri)

    with _before_each_write(count_or_die), suppress(Killed):
        yield done


@contextmanager
def overtaken(pattern, other_command):
    """The other command runs whole, just before a name that matches the pattern is first written."""
    waiting = [other_command]

    def run_other(place):
        if fnmatch(place.name, pattern) and waiting:
            waiting.pop()()

    with _before_each_write(run_other):
        yield
    assert not waiting, f"{pattern} was never written"
