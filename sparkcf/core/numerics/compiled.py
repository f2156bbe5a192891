"""Loops that numba compiles, in a process that has it. Each has a plain version beside it, which is the reference."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

R = TypeVar("R")
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}  # lets sums be vectorised, and keeps NaN and infinity
_IS_COMPILING = ContextVar("is_compiling", default=False)


@contextmanager
def compiling(is_worth_it: bool) -> Iterator[None]:
    """Inside, loops are compiled. Each one's first call takes up to a few seconds, so that pays only on large data."""
    token = _IS_COMPILING.set(is_worth_it)
    try:
        yield
    finally:
        _IS_COMPILING.reset(token)


def compiling_as_here(function: Callable[..., R]) -> Callable[..., R]:
    """Returns the function for another process to call, where it compiles loops if they are compiled here."""
    return partial(_while_compiling, function) if _IS_COMPILING.get() else function


def _while_compiling(function: Callable[..., R], /, *args: Any, **kwargs: Any) -> R:
    with compiling(True):
        return function(*args, **kwargs)


def compiled(loop: Callable[..., None], exact: bool = False) -> Callable[..., None] | None:
    """Returns the compiled loop, or None where the plain version is to run. An `exact` loop rounds as written."""
    return _compiled(loop, exact) if _IS_COMPILING.get() else None


def laid_out(dtype: type, *arrays: np.ndarray) -> list[np.ndarray]:
    """Returns the arrays as a loop takes them. For any other type or order it would be compiled anew."""
    return [np.ascontiguousarray(each, dtype) for each in arrays]


def exponential(x: np.float32) -> np.float32:
    """Returns exp(x), within 1e-5 from -20 to 20. A call of the library's would keep a loop from being vectorised."""
    x *= np.float32(1 / 64)
    y = np.float32(1 / 120) + x * np.float32(1 / 720)
    y = np.float32(1 / 6) + x * (np.float32(1 / 24) + x * y)
    y = np.float32(1) + x * (np.float32(1) + x * (np.float32(0.5) + x * y))
    y *= y
    y *= y
    y *= y
    y *= y
    y *= y
    return y * y


def packed_key(item: np.uint32, score_bits: np.int32) -> np.int64:
    """Returns an integer that sorts as (score, earlier item), for a score that is not negative."""
    return np.int64(score_bits) << 32 | (2**31 - 1 - np.int64(item))


def replace_least(heap: np.ndarray, key: np.int64) -> None:
    """Puts the key in the place of a heap's least, which comes first, and lets it sink to where it belongs."""
    place, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap):
            child += heap[child + 1] < heap[child]
        if heap[child] >= key:
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = key


@cache
def imported_numba() -> Any:
    try:
        import numba.extending
    except (ImportError, OSError):  # also of a numba that is too old for this numpy, or whose LLVM does not load
        return None
    numba.extending.register_jitable(fastmath={"contract"})(exponential)
    numba.extending.register_jitable(packed_key)
    numba.extending.register_jitable(replace_least)
    return numba


@cache
def _compiled(loop: Callable[..., None], exact: bool) -> Callable[..., None] | None:
    numba = imported_numba()
    if not numba:
        return None
    options = {"fastmath": False if exact else _REORDERING, "error_model": "numpy"}
    uncached = numba.njit(loop, **options)
    if os.path.isfile(loop.__code__.co_filename):  # and not in the zip that is shipped afresh for each run
        with suppress(RuntimeError, OSError):  # there may be nowhere to write
            return _CachedLoop(numba.njit(loop, cache=True, **options), uncached)
    return uncached


class _CachedLoop:
    """A loop that does without numba's cache on disk once that turns out to be full, unreadable or damaged."""

    def __init__(self, cached: Callable[..., None], uncached: Callable[..., None]) -> None:
        self._loop = cached
        self._uncached = uncached

    def __call__(self, *arguments: Any) -> None:
        try:
            self._loop(*arguments)
        except (OSError, EOFError, pickle.UnpicklingError):
            # numba uses its cache before it runs the loop, so no argument has been changed yet.
            self._loop = self._uncached
            self._loop(*arguments)
