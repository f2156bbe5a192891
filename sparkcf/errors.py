"""The error for anything that the user can mend."""

import difflib
import sys
from collections.abc import Iterable


class InputError(ValueError):
    """Bad data or settings. The message is one line, which names the cause and the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f'Did you mean "{nearest[0]}"?' if nearest else f"Choose from: {', '.join(names)}."
    return InputError(f'unknown {kind} "{name}". {hint}')


def require_python() -> None:
    """Before any module is imported whose annotations an older one would fail on."""
    if (version := sys.version_info[:2]) < (3, 10):
        raise InputError(
            f"sparkcf needs Python 3.10 or later, and {sys.executable} is {version[0]}.{version[1]}. Name a newer one "
            "in spark.pyspark.python and spark.pyspark.driver.python."
        )
