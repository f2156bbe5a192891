"""What a scoring run did, counted as its rows are written."""

import logging
from collections.abc import Hashable
from typing import NamedTuple, TypedDict

import numpy as np
from pyspark.sql import DataFrame

from sparkcf.backends.backend import Accumulator, Backend
from sparkcf.core.arrays import Floats, Ints, Strings
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.models.scorer import BASES, FALLBACK

log = logging.getLogger(__name__)

UNMET_RESERVES = "unmet reserves"  # the counter's table of the lists with too few reserved items
_HIGH_FALLBACK_SHARE = 0.2  # more usually means that the table has another system's ids


class ScoringSummary(TypedDict):
    """What `_summary.json` holds, beside the model's name and version."""

    rows: int
    users_scored: int
    users_with_nothing_eligible: int
    basis: dict[str, float]
    catalogue_coverage: float
    fallback_examples: list[list[str]]
    example_training_ids: list[str]


class _Batch(NamedTuple):
    users: int
    left_out: int
    basis: Floats
    items: Ints  # as bits
    catalogue: int
    examples: list[list[str]]


class ScoreCounter:
    """The counts of one scoring call. Keys tell batches apart, so that a retried task counts once."""

    def __init__(self, backend: Backend[DataFrame]) -> None:
        self.reports: Accumulator[tuple[str, int, _Batch | None]] = backend.accumulator()
        self.lists_asked: int | None = None  # known before scoring, for any lists but users'

    def count(self, key: Hashable, rows: int, table: str = "", batch: _Batch | None = None) -> None:
        self.reports.add((table, key), (table, rows, batch))

    def rows(self, table: str = "") -> int:
        return sum(rows for name, rows, _ in self.reports.values() if name == table)

    def report(
        self,
        key: Hashable,
        user_ids: Strings,
        item_ids: Strings,
        items: Ints,
        catalogue: int,
        basis: Ints,
        rows: Ints | None = None,
        left_out: int = 0,
    ) -> None:
        """Counts one batch's rows, which are sorted by user. `rows` is how many output rows each stands for."""
        guessed = np.flatnonzero(basis == FALLBACK)
        guessed = guessed[:: max(len(guessed) // 3, 1)][:3]
        batch = _Batch(
            users=int((user_ids[1:] != user_ids[:-1]).sum()) + bool(len(user_ids)),
            left_out=left_out,
            basis=np.bincount(basis, rows, len(BASES)),
            items=np.packbits(np.bincount(items[items != UNKNOWN], minlength=catalogue) > 0),
            catalogue=catalogue,
            examples=[[user_ids[row], item_ids[row]] for row in guessed],
        )
        self.count(key, int(batch.basis.sum()), batch=batch)

    def summary(self, example_user: str, example_item: str) -> ScoringSummary:
        batches = [batch for _, _, batch in self.reports.values() if batch]
        basis = sum((batch.basis for batch in batches), np.zeros(len(BASES)))
        coverage = 0.0
        if batches:
            is_shown = np.unpackbits(np.bitwise_or.reduce([batch.items for batch in batches]))
            coverage = is_shown.sum() / batches[0].catalogue
        return {
            "rows": self.rows(),
            "users_scored": sum(batch.users for batch in batches),
            "users_with_nothing_eligible": sum(batch.left_out for batch in batches),
            "basis": {name: float(count / max(basis.sum(), 1)) for name, count in zip(BASES[::-1], basis[::-1])},
            "catalogue_coverage": float(coverage),
            "fallback_examples": [example for batch in batches for example in batch.examples][:3],
            "example_training_ids": [example_user, example_item],
        }


def warn_of_unmet_reserves(counter: ScoreCounter) -> None:
    if unmet := counter.rows(UNMET_RESERVES):
        log.warning(
            f"{unmet:,} of the lists have fewer items than --reserve asks for. Too few meet its condition, or the "
            "others were seen already, are barred, or do not fit beside the pins and caps."
        )


def describe(summary: ScoringSummary, model: str, version: str) -> str:
    shares = ", ".join(f"{name} {share:.1%}" for name, share in summary["basis"].items())
    if summary["basis"]["fallback"] > _HIGH_FALLBACK_SHARE:
        examples = "; ".join(f'user "{user}" with item "{item}"' for user, item in summary["fallback_examples"])
        user, item = summary["example_training_ids"]
        log.warning(
            f"{summary['basis']['fallback']:.0%} of the rows are fallbacks, such as {examples}. The model's ids look "
            f'like user "{user}" and item "{item}": check that the id formats agree.'
        )
    return (
        f"Scored {summary['users_scored']:,} users in {summary['rows']:,} rows with {model} version "
        f"{version}\n  basis: {shares}\n  catalogue coverage: {summary['catalogue_coverage']:.1%}\n"
        f"  users with nothing eligible: {summary['users_with_nothing_eligible']:,}"
    )
