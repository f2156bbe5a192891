"""Loops that numba compiles, in a process that has it. Each has a plain version beside it, which is the reference."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., None])

COMPILED_FROM_ROWS = 3_000_000
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}  # lets sums be vectorised, and keeps NaN and infinity


def compiled(loop: F, exact: bool = False) -> F | None:
    """The first call takes a few seconds, so it pays only on large data. An `exact` loop rounds as it is written."""
    return cast("F | None", _compiled(loop, exact))


@cache
def _compiled(loop: Callable[..., None], exact: bool) -> Callable[..., None] | None:
    try:
        from numba import njit
    except ImportError:  # also of a numba that is too old for this numpy
        return None
    options: dict[str, Any] = {"fastmath": False if exact else _REORDERING, "error_model": "numpy"}
    if os.path.isfile(loop.__code__.co_filename):  # and not in the zip that is shipped afresh for each run
        with suppress(RuntimeError):  # there may be nowhere to write
            return njit(loop, cache=True, **options)
    return njit(loop, **options)
