"""What one pass over the tables of features finds: whether they match the known ids, and the values to scale by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from sparkcf.core.arrays import Floats
from sparkcf.core.clock import SMALLEST_DATE, Clock
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.shop_features.feature import ITEM, USER
from sparkcf.dataset.shop_features.rows import FeatureRows, FeatureSchema
from sparkcf.errors import InputError

_SAMPLED_VALUES = 1000


class Survey(NamedTuple):
    """What is found of one table. Those of several shards add up."""

    rows: int
    known_rows: int
    known_by_side: dict[str, int]
    latest: list[float]  # the start of each shard's last row
    examples: dict[str, list[str]]  # by side, some of the table's ids
    samples: dict[str, list[Floats]]  # by column, of the values that known ids have had

    def distinct_values(self, column: str) -> Floats:
        """Returns a sample of the column's finite values."""
        return _sample_of_distinct(np.concatenate(self.samples[column]))


def surveys_of(
    tables: list[FeatureRows], users: Vocabulary, catalogue: Vocabulary, since: float, until: float
) -> dict[str, Survey]:
    """Returns the surveys of one shard's tables, by their keys. Values are sampled from rows that held in that time."""
    surveys = {}
    for rows in tables:
        numbered = rows.numbered(users, catalogue)
        seen = rows.values[numbered.is_known & (rows.starts <= until) & (rows.ends > since)]
        surveys[rows.schema.key] = Survey(
            rows=len(rows.starts),
            known_rows=int(numbered.is_known.sum()),
            known_by_side={side: int((numbers != UNKNOWN).sum()) for side, numbers in zip((USER, ITEM), numbered)},
            latest=[float(rows.starts.max())],
            examples={side: [each.ids[0]] for side, each in rows.ids.items()},
            samples={name: [_sample_of_distinct(column)] for name, column in zip(rows.schema.columns, seen.T)},
        )
    return surveys


def require_matches(
    schemas: Sequence[FeatureSchema], surveys: dict[str, Survey], known_user: str, known_item: str
) -> None:
    """Refuses a table that is empty, or has no row for what is known. The last two arguments are examples of ids."""
    for schema in schemas:
        survey = surveys.get(schema.key)
        if not survey:
            raise InputError(f"{schema.table} (--features) is empty, or its ids are. Check the job that writes it.")
        if not survey.known_rows:
            side = min(schema.sides, key=survey.known_by_side.__getitem__)
            raise InputError(
                f'no {side} in {schema.table} (--features), such as "{min(survey.examples[side])}", matches one in '
                f'the log, such as "{known_user if side == USER else known_item}". Make the two id formats agree.'
            )


def require_dates(schemas: Sequence[FeatureSchema], surveys: dict[str, Survey], clock: Clock) -> None:
    """Refuses times such as week numbers beside a log with dates. Every row would seem to precede every cut."""
    for schema in schemas:
        latest = max(surveys[schema.key].latest)
        if clock.dated and 0 < latest < SMALLEST_DATE:
            raise InputError(
                f"the times of {schema.table} (--features) are numbers such as {latest:g}, but the log has dates. "
                "Write times as 2024-01-31 12:00:00 or epoch seconds."
            )


def _sample_of_distinct(values: Floats) -> Floats:
    """Returns the finite values with the lowest hashes, so that a sample of samples is one of the whole.

    The lowest of all is that of 0, so a sample has it if the values do.
    """
    distinct = np.unique(values[np.isfinite(values)]) + 0.0  # which turns -0.0 into 0
    return distinct[np.argsort(pd.util.hash_array(distinct))[:_SAMPLED_VALUES]]
