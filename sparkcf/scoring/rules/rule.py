"""What a business rule is, and what it can ask of the lists."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkcf.backends.backend import Shared
from sparkcf.core.arrays import Bools, Ints
from sparkcf.ranking.rules.rules import Caps, Reserves, Rules
from sparkcf.scoring.core.bound_rules import BoundRules, UserTable
from sparkcf.scoring.core.keyed_table import KeyedTable, key_columns
from sparkcf.scoring.job import Job


@dataclass(frozen=True)
class ExecutorRules:
    """Bound rules on their way to the executors. Keyed tables may be large, so each executor gets them once."""

    without_keyed: BoundRules
    keyed: Shared[list[KeyedTable]] | None

    @property
    def value(self) -> BoundRules:
        return replace(self.without_keyed, keyed=self.keyed.value) if self.keyed else self.without_keyed


@dataclass
class DriverRules:
    """All the rules of one job, on the driver."""

    # Of a key column: whether the queries bring their own values of it, so that no user need have them.
    is_own_key: Callable[[str], bool] = lambda _: False
    has_users: bool = True
    queries: DataFrame | None = None  # the table that those values are in, if there is one
    eligible: Bools | None = None  # per item, for everyone
    denied_to_all: list[tuple[str, Ints]] = field(default_factory=list)  # with each table's name
    caps: Caps | None = None
    max_repeats: int | None = None
    reserves: Reserves | None = None
    keyed: list[KeyedTable] = field(default_factory=list)
    key_fields: dict[str, T.StructField] = field(default_factory=dict)  # as the first table to have each spells it
    per_user: dict[str, UserTable] = field(default_factory=dict)  # by the names of their frames
    frames: dict[str, DataFrame] = field(default_factory=dict)  # to be sharded by user

    def keep_items(self, kept: Bools) -> None:
        self.eligible = kept if self.eligible is None else self.eligible & kept

    @property
    def key_columns(self) -> list[str]:
        return key_columns(self.keyed)

    def bound(self, job: Job) -> BoundRules:
        return BoundRules(
            general=Rules(self.eligible, caps=self.caps, max_repeats=self.max_repeats, reserves=self.reserves),
            keyed=self.keyed,
            per_user=self.per_user,
            stored_columns=job.manifest["data"].get("key_columns", []),
        )

    def on_executors(self, job: Job) -> ExecutorRules:
        return ExecutorRules(replace(self.bound(job), keyed=[]), job.backend.share(self.keyed) if self.keyed else None)


class Rule(NamedTuple):
    """Its name in `RULES` is a flag of the commands that make lists, a key of the config file and a Python keyword."""

    shape: str  # of the flag's value, for --help
    meaning: str
    example: str  # of the flag's value
    parse: Callable[[list[list[str]]], Any]  # from the config file's texts and then the flags', to the keyword's value
    apply: Callable[[Job, Any, DriverRules], None]


def all_given(groups: list[list[str]]) -> list[str]:
    return list(dict.fromkeys(text for texts in groups for text in texts))
