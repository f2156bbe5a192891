"""Keeping between calls what is costly to make, and leaving it behind when its owner is pickled."""

from collections.abc import Callable, Hashable
from dataclasses import fields
from threading import Lock
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PicklesOnlyFields:
    """The base of a dataclass whose cached properties each process makes for itself."""

    def __getstate__(self: Any) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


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
