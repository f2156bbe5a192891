"""On an executor: from a job's rules to those of a block of queries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from pyspark.sql import types as T

from sparkcf.backends.backend import Shared
from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Bools, Floats, Ints, Sparse, Strings
from sparkcf.core.holdout import mixed
from sparkcf.core.limits import MOST_TOP_K
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.errors import InputError
from sparkcf.features.keys import NO_VALUE, key_hashes
from sparkcf.io.cells import parse_numbers
from sparkcf.io.roles import TableRole
from sparkcf.ranking.rules import ItemSets, Rules
from sparkcf.store.formats.user_rows import keys_of

VALUE_COLUMNS = {TableRole.BOOST: "boost", TableRole.PIN: "rank"}
LATE_KEYS = "keys"  # the frame of the key columns that came with --users


@dataclass(frozen=True)
class KeyedTable:
    """A rule's rows that name no user. Those with the same values in the key columns are one group."""

    role: TableRole
    name: str
    keys: pd.DataFrame  # a row for each group, as the table spells it; a blank holds for every value
    columns: dict[str, T.StructField]  # the table's own, for each of those
    matrix: Sparse  # (groups, items)

    def item_sets(self, values: pd.DataFrame) -> Iterator[tuple[int, ItemSets]]:
        """For queries with these hashed values. Each comes with how many key columns its groups fill in."""
        hashes, is_given = self._hashed
        for pattern in np.unique(is_given, axis=0) if is_given.size else np.zeros((1, 0), bool):
            mine = np.flatnonzero((is_given == pattern).all(1))
            theirs = values[self.keys.columns[pattern]].to_numpy(np.uint64)
            found = pd.Index(_combined(hashes[mine][:, pattern])).get_indexer(_combined(theirs))
            yield int(pattern.sum()), ItemSets(self.matrix, np.where(found < 0, -1, mine[found]), is_shared=True)

    @cached_property
    def _hashed(self) -> tuple[Ints, Bools]:
        return (hashes := key_hashes(self.keys)), hashes != NO_VALUE


class UserTable(NamedTuple):
    role: TableRole
    name: str


@dataclass(frozen=True)
class ExecutorRules:
    general: Rules
    keyed: Shared[list[KeyedTable]] | None
    per_user: dict[str, UserTable]
    key_columns: list[str]
    stored_columns: list[str]

    def of_users(self, ids: Strings, tables: dict[str, pa.Table], catalogue: Vocabulary) -> Rules:
        return self.of(ids, self.user_values(ids, tables), tables, catalogue)

    def of(self, ids: Strings, values: pd.DataFrame, tables: dict[str, pa.Table], catalogue: Vocabulary) -> Rules:
        """For queries of these users, with these hashed values of the key columns."""
        found = [
            (np.inf, each.role, _of_users(each, tables.get(name), ids, catalogue))
            for name, each in self.per_user.items()
        ]
        for table in self.keyed.value if self.keyed else ():
            found += [(width, table.role, sets) for width, sets in table.item_sets(values)]
        found.sort(key=lambda each: -each[0])  # a narrower pin goes before a wider one
        allowed, denied, boosts, pins = (
            tuple(sets for _, role, sets in found if role is wanted)
            for wanted in (TableRole.ALLOW, TableRole.DENY, TableRole.BOOST, TableRole.PIN)
        )
        return replace(self.general, allowed=allowed, denied=denied, boosts=boosts, pins=pins)

    def user_values(self, ids: Strings, tables: dict[str, pa.Table]) -> pd.DataFrame:
        """Those of --users replace the stored ones."""
        values = {name: np.full(len(ids), NO_VALUE) for name in self.key_columns}
        sources = []
        if values and self.stored_columns and (stored := tables.get("stored")):
            sources.append((stored["user"].to_numpy(), self.stored_columns, keys_of(stored)))
        if late := tables.get(LATE_KEYS):
            rows = late.to_pandas().set_index(late.column_names[0]).pipe(lambda rows: rows[~rows.index.duplicated()])
            sources.append((rows.index.to_numpy(), list(rows.columns), key_hashes(rows)))
        for users, columns, hashes in sources:
            numbers = Vocabulary(users).numbers(ids)
            for name in values.keys() & columns:
                values[name] = np.where(numbers == UNKNOWN, values[name], hashes[numbers, columns.index(name)])
        return pd.DataFrame(values, pd.RangeIndex(len(ids)))


def rule_values(role: TableRole, name: str, column: pa.ChunkedArray) -> Floats:
    """A boost's factors or a pin's ranks."""
    is_boost, where = role is TableRole.BOOST, f'column "{VALUE_COLUMNS[role]}" of {name} ({role.flag})'
    numbers = parse_numbers(column, where)
    is_good = (numbers > 1e-30) & (numbers < 1e30) if is_boost else (numbers >= 1) & (np.floor(numbers) == numbers)
    if not is_good.all():
        wanted = (
            "a positive factor, such as 1.5 or 0.5. To bar an item, use --deny" if is_boost else "a whole number from 1"
        )
        shown = "a blank" if np.isnan(bad := numbers[~is_good][0]) else f"{bad:g}"
        raise InputError(f"{where} holds {shown}, but must be {wanted}.")
    return (numbers if is_boost else np.minimum(numbers, MOST_TOP_K + 1)).astype(np.float32)


def rule_matrix(table: UserTable, cells: Ints, values: Floats | None, groups: int, catalogue: Vocabulary) -> Sparse:
    """(groups, items), from cells that are numbered row by row. A row may be repeated, but not contradicted."""
    width = len(catalogue)
    if values is None:
        cells.sort(kind="stable")  # they come in sorted runs
        values = np.ones(len(cells), bool)
    else:
        cells, values = cells[order := np.argsort(cells, kind="stable")], values[order]
    if len(twice := np.flatnonzero(cells[1:] == cells[:-1])):
        if len(unlike := twice[values[twice] != values[twice + 1]]):
            raise InputError(
                f'{table.name} ({table.role.flag}) gives item "{catalogue.ids[cells[unlike[0]] % width]}" both '
                f"{values[unlike[0]]:g} and {values[unlike[0] + 1]:g} for the same lists. Keep one row."
            )
        cells, values = np.delete(cells, twice), np.delete(values, twice)
    if table.role is TableRole.PIN:
        places = pd.DataFrame({"group": cells // width, "rank": values})[values <= MOST_TOP_K]
        if len(taken := places["rank"][places.duplicated()]):
            raise InputError(
                f"{table.name} (--pin) gives rank {taken.iloc[0]:g} to two items of the same lists. Keep one."
            )
    indptr = np.searchsorted(cells, np.arange(groups + 1) * width).astype(np.int32)
    return sp.csr_matrix((values, np.remainder(cells, width, out=cells).astype(np.int32), indptr), (groups, width))


def _of_users(table: UserTable, rows: pa.Table | None, ids: Strings, catalogue: Vocabulary) -> ItemSets:
    if rows is None:
        return ItemSets(sp.csr_matrix((1, len(catalogue)), dtype=np.float32), np.full(len(ids), -1))
    (groups, users), (codes, named) = factorize(rows["user"]), factorize(rows["item"])
    known = (items := catalogue.numbers(named)[codes]) != UNKNOWN
    values = rule_values(*table, rows["value"])[known] if table.role in VALUE_COLUMNS else None
    cells = (groups.astype(np.int64) * len(catalogue) + items)[known]
    return ItemSets(rule_matrix(table, cells, values, len(users), catalogue), Vocabulary(users).numbers(ids))


def _combined(hashes: Ints) -> Ints:
    combined = np.zeros(len(hashes), np.uint64)
    for column in hashes.T:
        combined = mixed(combined, column, 0)
    return combined
