"""On an executor: from a job's rules to those of a block of queries."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from sparkcf.backends.backend import Shared
from sparkcf.backends.shard_tables import factorize
from sparkcf.core.arrays import Floats, Ints, Sparse, Strings
from sparkcf.core.limits import MOST_TOP_K
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.errors import InputError
from sparkcf.features.key_sets import unpacked_values, value_hashes
from sparkcf.features.keys import NO_VALUE
from sparkcf.features.separators import BAR
from sparkcf.io.cells import parse_numbers
from sparkcf.io.roles import TableRole
from sparkcf.ranking.rules.rules import ItemSets, Rules
from sparkcf.scoring.rules.keyed_table import KeyedTable, KeyValues, replaced

VALUE_COLUMNS = {TableRole.BOOST: "boost", TableRole.PIN: "rank"}
LATE_KEYS = "keys"  # the frame of the key columns that came with --users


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

    def of(self, ids: Strings, values: KeyValues, tables: dict[str, pa.Table], catalogue: Vocabulary) -> Rules:
        """For queries of these users, with these hashed values of the key columns."""
        found = [
            (np.inf, each.role, _of_users(each, tables.get(name), ids, catalogue))
            for name, each in self.per_user.items()
        ]
        for table in self.keyed.value if self.keyed else ():
            found += [(width, table.role, sets) for width, sets in table.item_sets(values, len(ids))]
        found.sort(key=lambda each: -each[0])  # a narrower pin goes before a wider one
        allowed, denied, boosts, pins = (
            tuple(sets for _, role, sets in found if role is wanted)
            for wanted in (TableRole.ALLOW, TableRole.DENY, TableRole.BOOST, TableRole.PIN)
        )
        return replace(self.general, allowed=allowed, denied=denied, boosts=boosts, pins=pins)

    def user_values(self, ids: Strings, tables: dict[str, pa.Table]) -> KeyValues:
        """The values of --users replace the stored ones."""
        values = {name: pd.Series(np.full(len(ids), NO_VALUE)) for name in self.key_columns}
        stored, late = tables.get("stored"), tables.get(LATE_KEYS)
        for name in self.key_columns:
            if stored and name in self.stored_columns:
                hashes = unpacked_values(stored["keys"], self.stored_columns.index(name), len(self.stored_columns))
                values[name] = replaced(values[name], hashes, Vocabulary(stored["user"].to_numpy()).numbers(ids))
            if late and name in late.column_names:
                cells = _one_cell_each(pd.Series(late[name].to_numpy(), late.column(0).to_numpy(), dtype=object))
                values[name] = replaced(
                    values[name], value_hashes(cells), Vocabulary(cells.index.to_numpy()).numbers(ids)
                )
        return values


def _one_cell_each(cells: pd.Series) -> pd.Series:
    """A user who has a row for each value gets one cell that lists them."""
    cells = cells.fillna("")
    is_repeated = cells.index.duplicated(keep=False)
    joined = cells[is_repeated].groupby(level=0).agg(lambda own: BAR.join(own.unique()))
    return pd.concat([cells[~is_repeated], joined])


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
