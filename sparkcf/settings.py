"""A setting is declared once; its checks, `--help` and the reference page all come from that declaration."""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from typing import Any, TypeVar

from sparkcf.errors import InputError, unknown_name

S = TypeVar("S")


@dataclass(frozen=True)
class Rule:
    kind: type
    meaning: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    custom: type | None = None  # instances of this class are accepted too, from Python

    def describe(self) -> str:
        if self.choices:
            return "one of " + ", ".join(self.choices)
        noun = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}[self.kind]
        if self.high < math.inf:
            return f"{noun} from {self.low:.12g} to {self.high:.12g}"
        return f"{noun}, at least {self.low:g}" if self.low > -math.inf else noun

    def accepts(self, value: Any) -> bool:
        if self.kind in (bool, str):
            return isinstance(value, self.kind) and (not self.choices or value in self.choices)
        is_number = isinstance(value, Integral if self.kind is int else Real) and not isinstance(value, bool)
        return is_number and math.isfinite(value) and self.low <= value <= self.high


def setting(default: Any, meaning: str, kind: type | None = None, **limits: Any) -> Any:
    """Declare a setting. A default of None is shown as "auto", and needs `kind`."""
    return field(default=default, metadata={"rule": Rule(kind or type(default), meaning, **limits)})


def declared(settings_class: Any) -> dict[str, Field[Any]]:
    """The settings by their public names: `lambda_` is `lambda` outside Python."""
    return {each.name.rstrip("_"): each for each in fields(settings_class)}


def build(settings_class: type[S], values: Mapping[str, Any]) -> S:
    known, checked = declared(settings_class), {}
    for given, value in values.items():
        name = given.replace("-", "_").rstrip("_")
        if name not in known:
            raise unknown_name("setting", given, known)
        checked[known[name].name] = _checked(name, value, known[name])
    return settings_class(**checked)


def as_plain(settings: Any) -> dict[str, Any]:
    """Public names and JSON values. A researcher's own penalty or loss is recorded by its class name."""
    values = {name: getattr(settings, each.name) for name, each in declared(settings).items()}
    plain = (bool, int, float, str, type(None))
    return {name: value if isinstance(value, plain) else type(value).__name__ for name, value in values.items()}


def _checked(name: str, value: Any, declaration: Field[Any]) -> Any:
    rule: Rule = declaration.metadata["rule"]
    if rule.custom and isinstance(value, rule.custom):
        return value
    if rule.choices and isinstance(value, str):
        value = value.lower()
    if declaration.default is None and value in (None, "auto"):
        return None
    if not rule.accepts(value):
        raise InputError(f'setting "{name}" is {value!r}, but must be {rule.describe()}.')
    return rule.kind(value)


@dataclass(frozen=True)
class RankingSettings:
    """Stored with a model, and open to change when it scores."""

    good_rating: float | None = setting(None, "The lowest rating that counts as good. Auto: 4 of 5 stars.", float)
    long_tail: float = setting(0.0, "Lists favour little-rated items as this rises.", low=0, high=1)


@dataclass(frozen=True)
class Settings(RankingSettings):
    """What every model has."""

    seed: int = setting(0, "Seeds the validation slice and every random draw.", low=0, high=2**63 - 1)
    shards: int | None = setting(None, "Parts that the users are split into. Auto: by size.", int, low=1, high=16384)
    epochs: int = setting(30, "The most epochs, or solver iterations.", low=1, high=100_000)
    validation: float = setting(0.05, "Share of ratings held out to stop, choose and gate on.", low=0, high=0.5)
    validation_rows: int = setting(20_000, "The most ratings to hold out.", low=1)
    duplicates: str | None = setting(
        None,
        "Which repeated rating counts. Auto: the latest; with no time, the mean, or of two values the majority.",
        str,
        choices=("latest", "mean", "max", "error"),
    )
    max_dropped: float = setting(0.1, "The largest share of rows that may lack an id or a rating.", low=0, high=1)
    max_categories: int = setting(100, "The most frequent values kept per attribute.", low=2, high=2000)
    exposure_rank: int = setting(100, "Directions kept of who rated what, for lists and history.", low=1, high=1000)
    exposure_rounds: int | None = setting(
        None, "Rounds of power iteration that find them. Auto: 7, or 3 on large data.", int, low=1, high=100
    )
    max_driver_gb: float = setting(8.0, "Refuse a model estimated to need more driver memory.", low=0.001)
    gate_error: float = setting(0.02, "Serve only within this share of the bias model's validation RMSE.", low=0)
    gate_shrink: float = setting(0.3, "Serve only if the ratings shrank by less than this share.", low=0, high=1)
    gate_history: float = setting(0.8, "The same for the mean number of ratings per user.", low=0, high=1)
    gate_users: float = setting(
        0.8, "The most of the served users, or of today's if fewer, that the other version may lack.", low=0, high=1
    )
    gate_items: float = setting(0.8, "The same for items.", low=0, high=1)
    gate_scale: float = setting(0.4, "How far an end of the rating scale may move, as a share of its width.", low=0)
    gate_drift: float = setting(0.2, "How far the served model's RMSE may rise on today's ratings, as a share.", low=0)
    gate_changed: float = setting(
        0.5, "How much the ratings of the same pairs may change, from 0 (not at all) to 1 (as if unrelated).", low=0
    )
    gate_lists: float = setting(0.9, "The largest share of the listed items that may change.", low=0, high=1)
    keep_versions: int = setting(5, "Versions kept in a model folder, besides the served one.", low=2)
