"""A setting is declared once; its checks, `--help` and the reference page all come from that declaration."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, TypeVar

from sparkcf.core.kinds import kind_name
from sparkcf.errors import InputError, unknown_name

S = TypeVar("S")


@dataclass(frozen=True)
class Ladder:
    """The values that `tune` steps between."""

    turn: int  # settings with a lower turn are searched first
    values: tuple[float, ...]
    may_drop: bool = False  # whether 0 is always tried, and kept unless the setting clearly helps
    unless: str | None = None  # a setting that takes this one's place when it is given
    auto_near: float = 0.0  # where the steps start from while the setting is "auto"


@dataclass(frozen=True)
class Declaration:
    kind: type
    meaning: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    custom: type | None = None  # instances of this class are accepted too, from Python
    search: Ladder | None = None
    moves_weights: bool = True  # whether a change rules out a warm start

    def describe(self) -> str:
        if self.choices:
            return "one of " + ", ".join(self.choices)
        if self.kind is dict:
            return f"NAME=NUMBER, from {self.low:.12g} to {self.high:.12g}, or NAME=auto"
        noun = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}[self.kind]
        if self.high < math.inf:
            return f"{noun} from {self.low:.12g} to {self.high:.12g}"
        return f"{noun}, at least {self.low:g}" if self.low > -math.inf else noun

    def accepts(self, value: Any) -> bool:
        if self.kind is dict:
            number = replace(self, kind=float)
            return isinstance(value, Mapping) and all(each is None or number.accepts(each) for each in value.values())
        if self.kind in (bool, str):
            return isinstance(value, self.kind) and (not self.choices or value in self.choices)
        is_number = isinstance(value, Integral if self.kind is int else Real) and not isinstance(value, bool)
        return is_number and math.isfinite(value) and self.low <= value <= self.high


def setting(default: Any, meaning: str, kind: type | None = None, **limits: Any) -> Any:
    """Declares a setting. A default of None is shown as "auto", and needs `kind`."""
    metadata = {"declaration": Declaration(kind or type(default), meaning, **limits)}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def declared(group: Any) -> dict[str, Field[Any]]:
    """Returns the settings by their public names: `lambda_` is `lambda` outside Python."""
    return {each.name.rstrip("_"): each for each in fields(group)}


def declaration(setting_field: Field[Any]) -> Declaration:
    return setting_field.metadata["declaration"]


def public_names(values: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Returns the values under the one spelling of each name, which must be a known one."""
    names = {given: given.replace("-", "_").rstrip("_") for given in values}
    for given, name in names.items():
        if name not in known:
            raise unknown_name("setting", given, known)
    return {name: values[given] for given, name in names.items()}


def build(group: type[S], values: Mapping[str, Any]) -> S:
    return pick(group, public_names(values, declared(group)))


def pick(group: type[S], values: Mapping[str, Any]) -> S:
    """Builds the group from values that may hold other groups' settings too."""
    mine = {name: each for name, each in declared(group).items() if name in values}
    return group(**{each.name: _valid(name, values[name], each) for name, each in mine.items()})


def as_plain(group: Any) -> dict[str, Any]:
    """Returns JSON values by public name. A researcher's own penalty or loss is recorded by its class name."""
    values = {name: getattr(group, each.name) for name, each in declared(group).items()}
    plain = (bool, int, float, str, dict, type(None))
    return {name: value if isinstance(value, plain) else type(value).__name__ for name, value in values.items()}


def _valid(name: str, value: Any, setting_field: Field[Any]) -> Any:
    limits = declaration(setting_field)
    if limits.custom and isinstance(value, limits.custom):
        return value
    if limits.kind is str and not limits.choices and isinstance(value, list | tuple | int):
        value = str(value) if isinstance(value, int) else ",".join(map(str, value))  # a kind of event may be a number
    if limits.kind is dict and isinstance(value, Mapping):
        value = {key: None if each == "auto" else each for key, each in _by_dotted_name(value)}
    if limits.choices and isinstance(value, str):
        value = value.lower()
    if setting_field.default is None and value in (None, "auto"):
        return None
    if not limits.accepts(value):
        raise InputError(f'setting "{name}" is {value!r}, but must be {limits.describe()}.')
    return limits.kind(value)


def _by_dotted_name(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value under its whole name, since a name with a dot in it arrives nested."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _by_dotted_name(value, f"{prefix}{name}.")
        else:
            yield kind_name(f"{prefix}{name}"), value
