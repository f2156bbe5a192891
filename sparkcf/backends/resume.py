"""Resuming a killed training. A run is a function of its data and settings, so a finished phase can be read back.

Each phase's result is one file. A phase whose file is missing or torn is computed again.
"""

import dataclasses
import io
import logging
import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeVar

from sparkcf.core.stored import STORED_FORMS
from sparkcf.core.task import Task
from sparkcf.errors import InputError

if TYPE_CHECKING:
    from sparkcf.backends.files import Location

log = logging.getLogger(__name__)

R = TypeVar("R")
_FILE_OF_A_TRAINING = re.compile(r"[0-9a-f]{32}\.[\w.-]+")  # its fingerprint, and the phase
_LIBRARIES = re.compile(
    r"numpy\.(dtype|ndarray|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))"
    r"|scipy\.sparse\._csr\.csr_matrix|builtins\.(slice|set|frozenset)|collections\.Counter"
)
_OUR_MODULES = re.compile(r"sparkcf\.(core|features|dataset|models|ranking|training)\.")
_CHECKPOINTS: ContextVar["Checkpoints | None"] = ContextVar("checkpoints", default=None)


def remembered_phase(name: str, compute: Callable[[], R]) -> R:
    """Returns `compute()`, or what it returned in a killed run. It must change nothing but through its result."""
    checkpoints = _CHECKPOINTS.get()
    if checkpoints is None:
        return compute()
    return checkpoints.remembered(name, compute)


@contextmanager
def resuming(checkpoints: "Checkpoints | None") -> Iterator[None]:
    """Makes `remembered_phase` use these checkpoints, if any, inside the block."""
    token = _CHECKPOINTS.set(checkpoints)
    try:
        yield
    except InputError:
        if checkpoints:
            with suppress(Exception):  # the refusal is the failure to report
                checkpoints.undo()  # a training that is refused leaves the model folder as it was
        raise
    finally:
        _CHECKPOINTS.reset(token)


def forget_trainings(folder: "Location") -> None:
    """Deletes the checkpoints of all trainings, and the folder too if it holds nothing else."""
    names = folder.names()
    ours = [name for name in names if _FILE_OF_A_TRAINING.fullmatch(name)]
    if ours == names:
        folder.delete()
        return
    for name in ours:
        (folder / name).delete()


class Checkpoints:
    """The saved results of one training's phases.

    `fingerprint` is 32 hex digits that change with anything that the results depend on. They can hold users'
    histories, so the folder gets the permissions of `guarded_like`.
    """

    def __init__(self, folder: "Location", fingerprint: str, guarded_like: "Location | None" = None) -> None:
        self._folder = folder
        self._guarded_like = guarded_like
        self._outer = fingerprint  # or the file of the phase that is being computed
        self._calls: Counter[str] = Counter()
        self._written: list[str] = []
        self._found = {name for name in folder.names() if name.startswith(fingerprint)}
        if self._found:
            log.info("Resuming a training of the same data and settings that did not finish")

    def remembered(self, name: str, compute: Callable[[], R]) -> R:
        file = self._next_file(name)
        if file in self._found:
            try:
                return load_data((self._folder / file).read())
            except Exception as error:  # such as a torn file
                log.debug(f"Computing {name} again, since its checkpoint cannot be read: {error}")
        outer = self._outer
        self._outer = file
        try:
            result = compute()
        finally:
            self._outer = outer
        try:
            self._write(file, result)
        except Exception as error:  # a result may hold shards; and the training does not depend on its checkpoints
            log.debug(f"No checkpoint of {name} was written: {error}")
        return result

    def undo(self) -> None:
        """Deletes the checkpoints that this run wrote, and the folder if it is then empty."""
        for file in self._written:
            (self._folder / file).delete()
        if not self._folder.names():
            self._folder.delete()

    def _next_file(self, name: str) -> str:
        """Returns a file name made of the phases around this one, its name, and how often it has come up there."""
        phase = self._outer + "." + re.sub(r"\W", "_", name)
        self._calls[phase] += 1
        return f"{phase}-{self._calls[phase]}"

    def _write(self, file: str, result: object) -> None:
        content = pickle.dumps(result, 5)
        if self._guarded_like:  # each time, since another training that finishes deletes the folder
            self._folder.make_folder()
            self._folder.take_permissions(self._guarded_like)
        (self._folder / file).write(content, replace=True)
        self._written.append(file)


def load_data(content: bytes) -> Any:
    return _OnlyData(io.BytesIO(content)).load()


class _OnlyData(pickle.Unpickler):
    """An unpickler of arrays and our own records alone, since a model folder must run no code."""

    def find_class(self, module: str, name: str) -> Any:
        if _LIBRARIES.fullmatch(f"{module}.{name}"):
            return super().find_class(module, name)
        if _OUR_MODULES.match(module) and "." not in name:
            found = super().find_class(module, name)
            if isinstance(found, Task) or _is_our_record(found):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not data")


def _is_our_record(found: object) -> bool:
    if not isinstance(found, type) or not found.__module__.startswith("sparkcf."):
        return False
    is_stored = any(form.cls is found for form in STORED_FORMS.values())
    return is_stored or dataclasses.is_dataclass(found) or issubclass(found, tuple | Enum)
