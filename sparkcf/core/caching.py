"""Keeping between calls what is costly to make, and leaving it behind when its owner is pickled."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import fields
from threading import Lock
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PicklesOnlyFields:
    """The base of a dataclass whose cached properties each process makes for itself."""

    def __getstate__(self: Any) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class ByOwner:
    """One value for each object that asks. It keeps no such object alive, and it is pickled empty."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ByOwner, ()

    def get(self, owner: object, make: Callable[[], T]) -> T:
        """Returns the owner's value, which is made if it is missing. Two threads may both make it."""
        entry = self._entries.get(id(owner))
        if entry is None or entry[0]() is not owner:  # a new object can have the id of one that is gone
            entry = weakref.ref(owner), make()
            self._entries[id(owner)] = entry
        return entry[1]


class LruCache(Generic[T]):
    """The values that were used last, by key. Threads may share it, and it is pickled empty."""

    def __init__(self, size: int = 2) -> None:
        self._size = size
        self._values: dict[Hashable, T] = {}  # the latest comes last
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return LruCache, (self._size,)

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Returns the key's value, which is made if it is missing. Other threads wait for that one."""
        with self._lock:
            value = self._values.pop(key) if key in self._values else make()
            self._values[key] = value
            if len(self._values) > self._size:
                del self._values[next(iter(self._values))]
            return value
