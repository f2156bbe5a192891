"""Keeping what a run writes apart from what it reads, however the paths are spelt."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from sparkcf.backends.files import Location
from sparkcf.backends.session import location
from sparkcf.errors import InputError


@dataclass(frozen=True)
class Source:
    name: str  # as the user gave it
    place: Location
    is_table: bool = True  # whether a file that is added inside it would be read


def require_not_replaced(flag: str, target: Location, source: Source) -> None:
    real = target.resolved()
    if any(is_within(place, real) for place in _places(source.place)):
        raise InputError(f"{flag} {target} would replace the input {source.name}. Choose another {flag}.")


def require_not_inside(flag: str, target: Location, source: Source) -> None:
    """Refuses a target inside an input table, which would next time be read as its rows unless Spark hides it."""
    if not source.is_table:
        return
    real = target.resolved()
    inside = any(is_within(real, place) and not _is_hidden(real, place) for place in _places(source.place))
    if inside or (source.place.is_pattern() and source.place.resolved().would_match(real)):
        raise InputError(f"{flag} {target} lies inside the input {source.name}. Choose another {flag}.")


def is_within(inner: Location, outer: Location) -> bool:
    """Returns whether one resolved place is the other, or lies inside it."""
    return f"{inner.uri}/".startswith(f"{outer.uri.rstrip('/')}/")


def _is_hidden(inner: Location, outer: Location) -> bool:
    between = inner.uri.removeprefix(outer.uri).split("/")
    return any(name.startswith(".") or (name.startswith("_") and "=" not in name) for name in between)


def _places(source: Location) -> Iterator[Location]:
    """Yields wherever its rows really lie: a pattern's matches, and the far ends of the links inside them."""
    for match in source.matches() or [source]:
        yield match.resolved()
        if not match.local_path:
            continue
        for folder, folders, files in os.walk(match.local_path):
            for name in (*folders, *files):
                path = os.path.join(folder, name)
                if os.path.islink(path):
                    yield location(source.spark, f"file:{path}").resolved()
