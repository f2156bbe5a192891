"""The settings of a training, grouped by what reads them. To users they are one flat list of names."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, fields, replace
from typing import Any, Generic, TypeVar

from sparkcf.core.settings import as_plain, declared, pick, public_names, setting

_ROWS_WORTH_COMPILING = 3_000_000  # a compiled loop gives the plain one's results, but takes seconds to start


@dataclass(frozen=True)
class _Seeded:
    seed: int = setting(0, "Seeds the validation slice and every random draw.", low=0, high=2**63 - 1)


@dataclass(frozen=True)
class _Repeats:
    repeats: bool = setting(False, "People come back to items, so lists may hold those that they have seen.")


@dataclass(frozen=True)
class _Compiled:
    compiled: bool | None = setting(
        None, "Use compiled loops where the executors have numba. Auto: from 3M rows, where they are faster.", bool
    )

    def compiles(self, rows: float, is_faster: bool = True) -> bool:
        return bool(is_faster and rows >= _ROWS_WORTH_COMPILING) if self.compiled is None else self.compiled


@dataclass(frozen=True)
class DataSettings(_Compiled, _Repeats, _Seeded):
    shards: int | None = setting(None, "Parts that the users are split into. Auto: by size.", int, low=1, high=16384)
    validation: float = setting(
        0.05,
        "Share of ratings held out to stop, choose and gate on. 0: hold nothing out, of events either.",
        low=0,
        high=0.5,
    )
    validation_rows: int = setting(20_000, "The most ratings to hold out.", low=1)
    duplicates: str | None = setting(
        None,
        "Which repeated rating counts. Auto: the latest; with no time, the mean, or of two values the majority.",
        str,
        choices=("latest", "mean", "max", "error"),
    )
    max_dropped: float = setting(0.1, "The largest share of rows that may lack an id or a rating.", low=0, high=1)
    max_categories: int = setting(100, "The most frequent values kept per attribute.", low=2, high=2000)
    min_evidence: int | None = setting(
        None,
        "The users that an item needs to earn its own factors. Auto: the 50,000 most seen items, and any with 20.",
        int,
        low=0,
    )
    goal: str | None = setting(None, "The kind or kinds of event that lists should lead to. Auto: any.", str)
    kinds: dict[str, float | None] = setting(
        {},
        "As kinds.NAME, what a kind of event says of interest: a view is about 1, 0 ignores it, and below 0 is a "
        "dislike. NAME=auto is interest, with a learnt weight. Unset: by its name if that is plain, or else learnt.",
        low=-1000,
        high=1000,
    )
    confidence: float = setting(
        1.0, "An item's strength in a history is log(1 + this x its events, by kind and amount).", low=0, high=1e6
    )
    holdout: str | None = setting(
        None,
        "What the ranker learns to predict. Auto: period with dates and enough users, last with only an order, "
        "and otherwise random.",
        str,
        choices=("period", "last", "random"),
    )


@dataclass(frozen=True)
class ModelSettings(_Compiled, _Seeded):
    """The settings that every model has, and extends."""

    epochs: int = setting(30, "The most epochs, or solver iterations.", low=1, high=100_000)
    max_driver_gb: float = setting(8.0, "Refuse a model estimated to need more driver memory.", low=0.001)

    def cheaper(self: "M") -> "M":
        """Returns the settings of a cheaper fit whose predictions are much the same, for the ranker to learn from."""
        return self


@dataclass(frozen=True)
class RankerSettings(_Seeded):
    ranker: str = setting(
        "learnt",
        "A reranker of several signals, or exposure alone, which trains sooner.",
        choices=("learnt", "exposure"),
    )
    exposure_rank: int = setting(100, "Directions kept of who rated what, for lists and history.", low=1, high=1000)
    exposure_rounds: int | None = setting(
        None, "Rounds of power iteration that find them. Auto: 3 to 7, by size.", int, low=1, high=100
    )


@dataclass(frozen=True)
class ListSettings(_Compiled, _Repeats):
    """The settings that are stored with a model, and open to change when it scores."""

    good_rating: float | None = setting(None, "The lowest rating that counts as good. Auto: 4 of 5 stars.", float)
    long_tail: float = setting(0.0, "Lists favour little-rated items as this rises.", low=0, high=1)
    exact_lists: bool = setting(False, "Search every item for every user, however large the data. It is far slower.")


@dataclass(frozen=True)
class GateSettings:
    gate_error: float = setting(0.02, "Serve only within this share of the baseline's validation figure.", low=0)
    gate_shrink: float = setting(
        0.3,
        "Serve only if less than this share of the rows, of the dislikes or of a column's values has gone.",
        low=0,
        high=1,
    )
    gate_history: float = setting(
        0.8,
        "The same for the mean number of rows per user, and for the rows that go with the oldest days.",
        low=0,
        high=1,
    )
    gate_users: float = setting(
        0.8, "The most of the served users, or of today's if fewer, that the other version may lack.", low=0, high=1
    )
    gate_items: float = setting(0.8, "The same for items.", low=0, high=1)
    gate_scale: float = setting(0.4, "How far an end of the rating scale may move, as a share of its width.", low=0)
    gate_drift: float = setting(0.2, "How far the served model's RMSE may rise on today's ratings, as a share.", low=0)
    gate_changed: float = setting(
        0.5,
        "How much the same pairs' ratings or the same days' rows may change, from 0 to 1 (as if unrelated).",
        low=0,
    )
    gate_lead: float = setting(
        0.8, "How much of its lead over popularity the served model may lose on today's events.", low=0
    )
    gate_past: float | None = setting(
        None,
        "The share of the served version's events, on any days, that may go or change. Auto: 0.025, or gate_shrink and "
        "gate_changed where those are raised, and for ratings.",
        float,
        low=0,
        high=1,
    )
    gate_days: float = setting(
        0.4, "How far a share of the latest days' rows may fall below its lowest on earlier days.", low=0, high=1
    )
    gate_lists: float = setting(0.9, "The largest share of the listed items that may change.", low=0, high=1)


@dataclass(frozen=True)
class StoreSettings:
    keep_versions: int = setting(5, "Versions kept in a model folder, besides the served one.", low=2)


M = TypeVar("M", bound=ModelSettings)
_BESIDE_THE_MODEL = DataSettings, RankerSettings, ListSettings, GateSettings, StoreSettings


@dataclass(frozen=True)
class Settings(Generic[M]):
    model: M
    data: DataSettings
    ranker: RankerSettings
    lists: ListSettings
    gate: GateSettings
    store: StoreSettings

    @classmethod
    def of(cls, model: type[M], values: Mapping[str, Any]) -> "Settings[M]":
        values = public_names(values, all_declared(model))
        others: list[Any] = [pick(group, values) for group in _BESIDE_THE_MODEL]
        return cls(pick(model, values), *others)

    def plain(self) -> dict[str, Any]:
        return {name: value for group in self._groups() for name, value in as_plain(group).items()}

    def updated(self, **values: Any) -> "Settings[M]":
        """Returns the settings with each value changed in every group that has its name."""
        groups = []
        for group in self._groups():
            changes = {name: values[name] for name in values.keys() & declared(group)}
            groups.append(replace(group, **changes))
        return Settings(*groups)

    def _groups(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self)]


def all_declared(model: type[ModelSettings] = ModelSettings) -> dict[str, Field[Any]]:
    return {name: each for group in (model, *_BESIDE_THE_MODEL) for name, each in declared(group).items()}
