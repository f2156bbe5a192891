"""One shard's rows of the tables of features, each with the period in which it holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkcf.backends.shard_tables import ShardTables, factorize
from sparkcf.core.arrays import Bools, Floats, Ints
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.dataset.cleaning.rows import CodedIds
from sparkcf.dataset.shop_features.feature import ITEM, PAIR, USER, feature_name
from sparkcf.errors import InputError
from sparkcf.io import values
from sparkcf.io.cells import TableSchema, parse_times
from sparkcf.io.times import date_in_words

ALWAYS = -np.inf  # the start of a row in a table that has no time


@dataclass(frozen=True, kw_only=True)
class FeatureSchema(TableSchema):
    """How to read a table whose columns are the user, the item or both; perhaps time; and value_0, value_1 ..."""

    number: int  # among the tables of features
    kind: str
    columns: list[str]  # the names of the values
    is_timed: bool
    thousands: Mapping[str, str]  # by column, the signs that group its digits

    @property
    def key(self) -> str:
        """Returns the table's name in a shard or a block."""
        return f"features {self.number}"

    @property
    def sides(self) -> tuple[str, ...]:
        return (USER, ITEM) if self.kind == PAIR else (self.kind,)

    @property
    def names(self) -> list[str]:
        return [feature_name(self.kind, column) for column in self.columns]


class Numbered(NamedTuple):
    """Each row's user and item as the model numbers them. A side that the table lacks is 0."""

    users: Ints
    items: Ints

    @property
    def is_known(self) -> Bools:
        return (self.users != UNKNOWN) & (self.items != UNKNOWN)


@dataclass(frozen=True)
class FeatureRows:
    """Distinct rows, sorted by key and then by time."""

    schema: FeatureSchema
    ids: dict[str, CodedIds]  # by side
    starts: Floats
    ends: Floats  # the start of the key's next row
    values: Floats  # (rows, columns), with NaN for a blank

    def numbered(self, users: Vocabulary, catalogue: Vocabulary) -> Numbered:
        def numbers(side: str, known: Vocabulary) -> Ints:
            if side not in self.ids:
                return np.zeros(len(self.starts), int)
            codes, ids = self.ids[side]
            return known.numbers(ids)[codes]

        return Numbered(numbers(USER, users), numbers(ITEM, catalogue))

    def hold_at(self, time: float) -> Bools:
        return (self.starts <= time) & (time < self.ends)


def rows_of_shard(shard: ShardTables, schemas: Sequence[FeatureSchema]) -> list[FeatureRows]:
    return rows_of_block(shard.tables, schemas)


def rows_of_block(tables: Mapping[str, pa.Table], schemas: Sequence[FeatureSchema]) -> list[FeatureRows]:
    """Returns the rows of each table of features that has any here."""
    return [clean_features(tables[schema.key], schema) for schema in schemas if tables.get(schema.key)]


def clean_features(table: pa.Table, schema: FeatureSchema) -> FeatureRows:
    """Parses the rows, and refuses two that differ for one key and time. An exact copy counts once."""
    everyone = np.arange(len(table))
    ids = {side: CodedIds.of(table[side]).among(everyone) for side in schema.sides}
    keys = np.ravel_multi_index([each.codes for each in ids.values()], [len(each.ids) for each in ids.values()])
    starts = _starts(table, schema)
    columns = [_numbers(table[f"value_{place}"], name, schema) for place, name in enumerate(schema.columns)]

    order = np.lexsort((starts, keys))
    earlier, later = order[:-1], order[1:]
    is_repeat = (keys[earlier] == keys[later]) & (starts[earlier] == starts[later])
    for name, column in zip(schema.columns, columns):
        is_same = (column[earlier] == column[later]) | (np.isnan(column[earlier]) & np.isnan(column[later]))
        clashes = np.flatnonzero(is_repeat & ~is_same)
        if len(clashes):
            both = order[clashes[0] : clashes[0] + 2]
            key = " and ".join(f'{side} "{each.ids[each.codes[both[0]]]}"' for side, each in ids.items())
            raise _two_values(schema, name, key, starts[both[0]], column[both])

    kept = order[np.r_[True, ~is_repeat]]
    is_followed = keys[kept[:-1]] == keys[kept[1:]]
    ends = np.r_[np.where(is_followed, starts[kept[1:]], np.inf), np.inf]
    ids = {side: each.among(kept) for side, each in ids.items()}
    return FeatureRows(schema, ids, starts[kept], ends, np.column_stack(columns)[kept])


def _starts(table: pa.Table, schema: FeatureSchema) -> Floats:
    if not schema.is_timed:
        return np.full(len(table), ALWAYS)
    starts, _ = parse_times(table["time"], schema)
    if not np.isfinite(starts).all():
        side = schema.sides[0]
        example = table[side][int(np.argmin(np.isfinite(starts)))]
        raise InputError(
            f'{schema.table} (--features) has a row with no time, for {side} "{example}". '
            "Give every row the time from which it holds."
        )
    return starts


def _numbers(column: pa.ChunkedArray, name: str, schema: FeatureSchema) -> Floats:
    """Returns a column of numbers, prices or flags. No number is too large, since the scale bounds it."""
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column.cast(pa.float64(), safe=False).to_numpy()
    codes, distinct = factorize(column)
    text = values.tidy(pd.Series(distinct))
    digits = values.without_currency(text).str.replace(r" ?%$", "", regex=True)
    numbers = values.numbers(values.ungrouped(digits, schema.thousands.get(name, "")))
    numbers[text.str.endswith("%").to_numpy(bool)] /= 100
    numbers = np.where(np.isnan(numbers), text.map(values.FLAGS).to_numpy(float), numbers)
    is_bad = np.isnan(numbers) & (text != "").to_numpy()
    if is_bad.any():
        raise not_numeric(schema.table, name, f'holds "{distinct[is_bad][0][:60]}"')
    return numbers[codes]


def not_numeric(table: str, column: str, finding: str) -> InputError:
    return InputError(
        f'column "{column}" of {table} (--features) {finding}, but a feature is a number, or true or false. '
        "Mend it, give each category a true/false column, or name the column in --set features.ignore=NAMES. "
        'If it is the time from which a row holds, call it "timestamp". A row holds until its key\'s next one.'
    )


def _two_values(schema: FeatureSchema, column: str, key: str, start: float, both: Floats) -> InputError:
    when = f" at {date_in_words(start)}" if schema.is_timed else ""
    remedy = "" if schema.is_timed else ', or add a column "timestamp" that says from when each holds'
    first, second = ("a blank" if np.isnan(value) else f"{value:.15g}" for value in np.sort(both))
    return InputError(
        f'{schema.table} (--features) has two values of "{column}" for {key}{when}: {first} and {second}. '
        f"Keep one row{remedy}."
    )
