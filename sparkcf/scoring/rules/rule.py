"""What a business rule is, and what it can ask of the lists."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from sparkcf.core.arrays import Bools
from sparkcf.ranking.rules import Caps
from sparkcf.scoring.job import Job


@dataclass
class ListRules:
    """All the rules of one job, on the driver. Each can only narrow the lists, so their order does not matter."""

    eligible: Bools | None = None  # per item, for everyone
    caps: Caps | None = None
    frames: dict[str, DataFrame] = field(default_factory=dict)  # for_users, allow and deny, to be sharded by user

    def keep_items(self, kept: Bools) -> None:
        self.eligible = kept if self.eligible is None else self.eligible & kept

    def keep_pairs(self, pairs: DataFrame) -> None:
        """`pairs` has the columns user and item, as text."""
        self.frames["allow"] = pairs.intersect(self.frames["allow"]) if "allow" in self.frames else pairs

    def deny_pairs(self, pairs: DataFrame) -> None:
        self.frames["deny"] = pairs.union(self.frames["deny"]) if "deny" in self.frames else pairs


class Rule(NamedTuple):
    """Its name in `RULES` is a flag of `recommend`, a key of the config file and a keyword in Python."""

    shape: str  # of the flag's value, for --help
    meaning: str
    example: str  # of the flag's value
    parse: Callable[[list[list[str]]], Any]  # from the config file's texts and then the flags', to the keyword's value
    apply: Callable[[Job, Any, ListRules], None]
