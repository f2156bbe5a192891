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
    """What is written into a table is read as its rows the next time, unless Spark passes over its name."""
    if not source.is_table:
        return
    real = target.resolved()
    inside = any(is_within(real, place) and not _is_hidden(real, place) for place in _places(source.place))
    if inside or (source.place.is_pattern() and source.place.resolved().would_match(real)):
        raise InputError(f"{flag} {target} lies inside the input {source.name}. Choose another {flag}.")


def is_within(inner: Location, outer: Location) -> bool:
    """Of two resolved places."""
    return f"{inner.uri}/".startswith(f"{outer.uri.rstrip('/')}/")


def _is_hidden(inner: Location, outer: Location) -> bool:
    between = inner.uri.removeprefix(outer.uri).split("/")
    return any(name.startswith(".") or (name.startswith("_") and "=" not in name) for name in between)


def _places(source: Location) -> Iterator[Location]:
    """Wherever its rows really lie: a pattern's matches, and the far ends of the links inside them."""
    for match in source.matches() or [source]:
        yield match.resolved()
        for folder, folders, files in os.walk(local) if (local := match.local_path) else ():
            links = filter(os.path.islink, (os.path.join(folder, name) for name in (*folders, *files)))
            yield from (location(source.spark, f"file:{link}").resolved() for link in links)
