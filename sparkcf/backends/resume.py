"""Resuming a killed training. A run is a function of its data and settings, so what it computed once can be read back.

The results of phases, and of the rounds of an unfinished phase, are kept in a journal. Any of them may be missing.
"""

import dataclasses
import hashlib
import io
import logging
import pickle
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from sparkcf.core.stored import STORED_FORMS
from sparkcf.core.task import Task

if TYPE_CHECKING:
    from sparkcf.backends.files import Location

log = logging.getLogger(__name__)

R = TypeVar("R")
# Writing may take this share of the training's time. Nothing is written before it has run for so many seconds.
_BUDGET, _SHORTEST_TRAINING = 0.04, 15.0
_ENTRY = re.compile(r"[0-9a-f]{32}\.([0-9a-f]{16}|dataset|shards)$")
_LIBRARIES = re.compile(
    r"numpy\.(dtype|ndarray|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))"
    r"|scipy\.sparse\._csr\.csr_matrix|builtins\.(slice|set|frozenset)|collections\.Counter"
)
_JOURNAL: ContextVar["Journal | None"] = ContextVar("journal", default=None)


def remembered_phase(name: str, compute: Callable[[], R]) -> R:
    """`compute` must change nothing but through its result."""
    return journal.remembered(name, compute) if (journal := _JOURNAL.get()) else compute()


def remembered_round(function: Callable[..., Any], compute: Callable[[], R]) -> R:
    while isinstance(function, partial):
        function = function.func
    return remembered_phase(f"{function.__module__}.{function.__qualname__}", compute)


@contextmanager
def resuming(folder: "Location", fingerprint: Callable[[], str], began: float) -> Iterator[None]:
    """`fingerprint` gives 32 hex digits that change with anything that the results depend on."""
    token = _JOURNAL.set(Journal(folder, fingerprint, began))
    try:
        yield
    finally:
        _JOURNAL.reset(token)


def forget_trainings(folder: "Location") -> None:
    ours = list(filter(_ENTRY.match, names := folder.names()))
    for place in [folder] if ours == names else [folder / name for name in ours]:
        place.delete()


class Journal:
    def __init__(self, folder: "Location", fingerprint: Callable[[], str], began: float) -> None:
        self._folder, self._find_fingerprint = folder, fingerprint
        self._began, self._writing = began, 0.0
        self._scope, self._calls = "", Counter[str]()
        self._kept: list[str] = []  # by this run or an earlier one, and not yet superseded
        self._found = {name for name in folder.names() if _ENTRY.match(name) and name.startswith(self._fingerprint)}
        if self._found:
            log.info("Resuming a training of the same data and settings that did not finish")

    def remembered(self, name: str, compute: Callable[[], R]) -> R:
        """An entry is known by its name, the phases around it, and how often that name has come up there."""
        outer, first = self._scope, len(self._kept)
        self._calls[call := f"{outer}/{name}"] += 1
        key = hashlib.sha256((scope := f"{call}#{self._calls[call]}").encode()).hexdigest()[:16]
        if self._found and (file := f"{self._fingerprint}.{key}") in self._found:
            try:
                result = load_data((self._folder / file).read())
            except Exception as error:  # such as a torn file
                log.debug(f"Computing {name} again, since its entry cannot be read: {error}")
            else:
                self._kept.append(file)
                return result
        self._scope = scope
        try:
            result = compute()
        finally:
            self._scope = outer
        self._write(key, result, first, is_phase=any(each.startswith(f"{scope}/") for each in self._calls))
        return result

    def _write(self, key: str, result: object, first_inside: int, is_phase: bool) -> None:
        began = time.monotonic()
        if (elapsed := began - self._began) < _SHORTEST_TRAINING or (
            not is_phase and self._writing > _BUDGET * elapsed
        ):
            return
        with suppress(Exception):  # a result may hold shards; and the training does not depend on its journal
            (self._folder / (file := f"{self._fingerprint}.{key}")).write(pickle.dumps(result, 5), replace=True)
            for superseded in self._kept[first_inside:]:
                (self._folder / superseded).delete()
            self._kept[first_inside:] = [file]
        self._writing += time.monotonic() - began

    @cached_property
    def _fingerprint(self) -> str:
        return self._find_fingerprint()


def load_data(content: bytes) -> Any:
    return _OnlyData(io.BytesIO(content)).load()


class _OnlyData(pickle.Unpickler):
    """A model folder runs no code, so an entry may name only arrays and our own records."""

    def find_class(self, module: str, name: str) -> Any:
        if _LIBRARIES.fullmatch(f"{module}.{name}"):
            return super().find_class(module, name)
        if re.match(r"sparkcf\.(core|features|dataset|models|ranking|training)\.", module) and "." not in name:
            found = super().find_class(module, name)
            is_record = isinstance(found, type) and (dataclasses.is_dataclass(found) or issubclass(found, tuple | Enum))
            is_record |= any(form.cls is found for form in STORED_FORMS.values())
            if isinstance(found, Task) or (is_record and found.__module__.startswith("sparkcf.")):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not data")
