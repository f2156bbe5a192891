"""What a scoring run did, counted as its rows are written."""

import logging
from typing import Any

import numpy as np
from pyspark import AccumulatorParam
from pyspark.sql import SparkSession

from sparkcf.arrays import Ints, Strings
from sparkcf.models.scorer import BASES, FALLBACK

log = logging.getLogger(__name__)

_HIGH_FALLBACK_SHARE = 0.2


class _LatestByKey(AccumulatorParam):
    """Keyed by batch, so that a task that runs twice counts once."""

    def zero(self, value: Any) -> dict[Any, Any]:
        return {}

    def addInPlace(self, value1: dict[Any, Any], value2: dict[Any, Any]) -> dict[Any, Any]:
        value1.update(value2)
        return value1


class Tally:
    """It must travel in a task's closure: a broadcast is unpickled once per worker, and would count one task."""

    def __init__(self, spark: SparkSession) -> None:
        self.sink: Any = spark.sparkContext.accumulator({}, _LatestByKey())

    def report(
        self,
        key: Any,
        user_ids: Strings,
        item_ids: Strings,
        items: Ints,
        basis: Ints,
        rows: Any = None,
        left_out: int = 0,
    ) -> None:
        """One batch's rows, sorted by user. `rows` is how many output rows each stands for."""
        guessed = np.flatnonzero(basis == FALLBACK)
        guessed = guessed[:: max(len(guessed) // 3, 1)][:3]
        counts = {
            "users": int((user_ids[1:] != user_ids[:-1]).sum()) + bool(len(user_ids)),
            "left_out": left_out,
            "basis": np.bincount(basis, rows, len(BASES)),
            "items": np.packbits(np.bincount(items[items >= 0]) > 0),
            "examples": [[user_ids[row], item_ids[row]] for row in guessed],
        }
        self.sink.add({key: counts})

    def summary(self, example_user: str, item_ids: Strings) -> dict[str, Any]:
        batches = list(self.sink.value.values())
        basis, shown = (
            sum((batch["basis"] for batch in batches), np.zeros(len(BASES))),
            np.zeros(len(item_ids) + 8, bool),
        )
        for batch in batches:
            shown[np.flatnonzero(np.unpackbits(batch["items"]))] = True
        return {
            "rows": int(basis.sum()),
            "users_scored": sum(batch["users"] for batch in batches),
            "users_with_nothing_eligible": sum(batch["left_out"] for batch in batches),
            "basis": {name: float(count / max(basis.sum(), 1)) for name, count in zip(BASES[::-1], basis[::-1])},
            "catalogue_coverage": float(shown.sum() / len(item_ids)),
            "fallback_examples": [example for batch in batches for example in batch["examples"]][:3],
            "example_training_ids": [example_user, item_ids[0]],
        }


def describe(summary: dict[str, Any]) -> str:
    shares = ", ".join(f"{name} {share:.1%}" for name, share in summary["basis"].items())
    if summary["basis"]["fallback"] > _HIGH_FALLBACK_SHARE:
        examples = "; ".join(f'user "{user}" with item "{item}"' for user, item in summary["fallback_examples"])
        user, item = summary["example_training_ids"]
        log.warning(
            f"{summary['basis']['fallback']:.0%} of the rows are fallbacks, such as {examples}. The model's ids look "
            f'like user "{user}" and item "{item}": check that the id formats agree.'
        )
    return (
        f"Scored {summary['users_scored']:,} users in {summary['rows']:,} rows with {summary['model']} version "
        f"{summary['version']}\n  basis: {shares}\n  catalogue coverage: {summary['catalogue_coverage']:.1%}\n"
        f"  users with nothing eligible: {summary['users_with_nothing_eligible']:,}"
    )
