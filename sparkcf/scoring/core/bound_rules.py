"""Rules that have been read and checked against one model, and how they apply to a block of queries."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from sparkcf.backends.shard_tables import as_filled_text, factorize
from sparkcf.core.arrays import Floats, Ints, Sparse, Strings
from sparkcf.core.limits import MOST_TOP_K
from sparkcf.core.vocabulary import UNKNOWN, Vocabulary
from sparkcf.errors import InputError
from sparkcf.features.key_sets import BLANK_CELL, CellHashes, unpacked_values, value_hashes
from sparkcf.features.separators import BAR
from sparkcf.io.cells import parse_numbers
from sparkcf.io.roles import TableRole
from sparkcf.ranking.rules.rules import NO_RULES, ItemSets, Rules
from sparkcf.scoring.core.block import LATE_KEYS, STORED, Block
from sparkcf.scoring.core.keyed_table import KeyedTable, KeyValues, key_columns

VALUE_COLUMNS = {TableRole.BOOST: "boost", TableRole.PIN: "rank"}


class UserTable(NamedTuple):
    """What a rule's table is for, and what messages call it."""

    role: TableRole
    name: str


@dataclass(frozen=True)
class BoundRules:
    """Rules whose items are numbered as in the model's catalogue. The default has none."""

    general: Rules = NO_RULES  # what holds for everyone
    keyed: list[KeyedTable] = field(default_factory=list)  # what holds for groups, such as a store's users
    per_user: dict[str, UserTable] = field(default_factory=dict)  # by the names that a block has their rows under
    stored_columns: list[str] = field(default_factory=list)  # the key columns that users' stored rows have values of

    def of_users(self, ids: Strings, block: Block, catalogue: Vocabulary) -> Rules:
        """Returns the rules for one query of each of these users."""
        return self.of(ids, self.user_values(ids, block), block, catalogue)

    def of(self, ids: Strings, values: KeyValues, block: Block, catalogue: Vocabulary) -> Rules:
        """Returns the rules for queries of these users, which have these values of the key columns."""
        # The first pin to name a rank has it, so a user's own go first, and then those with the most key columns.
        by_role: dict[TableRole, list[ItemSets]] = {role: [] for role in TableRole}
        for name, user_table in self.per_user.items():
            by_role[user_table.role].append(_of_users(user_table, block.get(name), ids, catalogue))
        of_groups = []
        for table in self.keyed:
            for filled_columns, item_sets in table.item_sets(values, len(ids)):
                of_groups.append((filled_columns, table.role, item_sets))
        for _, role, item_sets in sorted(of_groups, key=lambda each: -each[0]):
            by_role[role].append(item_sets)
        return replace(
            self.general,
            allowed=(*self.general.allowed, *by_role[TableRole.ALLOW]),
            denied=(*self.general.denied, *by_role[TableRole.DENY]),
            boosts=tuple(by_role[TableRole.BOOST]),
            pins=tuple(by_role[TableRole.PIN]),
        )

    def user_values(self, ids: Strings, block: Block) -> KeyValues:
        """Returns these users' values of the key columns. Those of --users replace the stored ones."""
        stored = block.get(STORED)
        late = block.get(LATE_KEYS)
        values = {}
        for name in key_columns(self.keyed):
            by_user: dict[str, CellHashes] = {}
            if stored and name in self.stored_columns:
                place = self.stored_columns.index(name)
                hashes = unpacked_values(stored["keys"], place, len(self.stored_columns))
                by_user.update(zip(stored["user"].to_numpy(), hashes))
            if late and name in late.column_names:
                user_ids, cells = _one_cell_each(late.column(0), late[name])
                by_user.update(zip(user_ids, value_hashes(cells)))
            values[name] = [by_user.get(user, BLANK_CELL) for user in ids]
        return values


def rule_values(table: UserTable, column: pa.ChunkedArray) -> Floats:
    """Returns a boost's factors or a pin's ranks, and refuses any other value."""
    where = f'column "{VALUE_COLUMNS[table.role]}" of {table.name} ({table.role.flag})'
    numbers = parse_numbers(column, where)
    if table.role is TableRole.BOOST:
        fits_float32 = (numbers > 1e-30) & (numbers < 1e30)
        _refuse_any(numbers[~fits_float32], where, "a positive factor, such as 1.5 or 0.5. To bar an item, use --deny")
        return numbers.astype(np.float32)
    is_rank = (numbers >= 1) & (np.floor(numbers) == numbers)
    _refuse_any(numbers[~is_rank], where, "a whole number from 1")
    return np.minimum(numbers, MOST_TOP_K + 1).astype(np.float32)


def rule_matrix(table: UserTable, cells: Ints, values: Floats | None, groups: int, catalogue: Vocabulary) -> Sparse:
    """Returns a (groups, items) matrix of these cells, which are numbered row by row. It may overwrite `cells`."""
    width = len(catalogue)
    if values is None:
        cells.sort(kind="stable")  # they come in sorted runs
        values = np.ones(len(cells), bool)
    else:
        order = np.argsort(cells, kind="stable")
        cells = cells[order]
        values = values[order]
    cells, values = _without_repeats(table, cells, values, catalogue)
    if table.role is TableRole.PIN:
        _require_one_item_per_rank(table, cells // width, values)
    indptr = np.searchsorted(cells, np.arange(groups + 1) * width).astype(np.int32)
    items = np.remainder(cells, width, out=cells).astype(np.int32)
    return sp.csr_matrix((values, items, indptr), (groups, width))


def _of_users(table: UserTable, rows: pa.Table | None, ids: Strings, catalogue: Vocabulary) -> ItemSets:
    """Returns the items that a rule's rows name for each of these users."""
    if rows is None:
        return ItemSets(sp.csr_matrix((1, len(catalogue)), dtype=np.float32), np.full(len(ids), UNKNOWN))
    user_codes, user_ids = factorize(rows["user"])
    item_codes, item_ids = factorize(rows["item"])
    items = catalogue.numbers(item_ids)[item_codes]
    is_known = items != UNKNOWN
    values = rule_values(table, rows["value"])[is_known] if table.role in VALUE_COLUMNS else None
    cells = user_codes.astype(np.int64) * len(catalogue) + items
    matrix = rule_matrix(table, cells[is_known], values, len(user_ids), catalogue)
    return ItemSets(matrix, Vocabulary(user_ids).numbers(ids))


def _one_cell_each(users: pa.ChunkedArray, column: pa.ChunkedArray) -> tuple[Strings, Strings]:
    """Returns the distinct users, and one cell for each. It lists all the values of a user who has a row for each."""
    codes, user_ids = factorize(users)
    texts = as_filled_text(column).to_numpy()
    cells = np.empty(len(user_ids), object)
    cells[codes] = texts
    is_repeated = np.bincount(codes)[codes] > 1
    by_user: dict[int, list[str]] = {}
    for code, text in zip(codes[is_repeated].tolist(), texts[is_repeated]):
        by_user.setdefault(code, []).append(text)
    for code, own in by_user.items():
        cells[code] = BAR.join(dict.fromkeys(own))
    return user_ids, cells


def _refuse_any(wrong: Floats, where: str, wanted: str) -> None:
    if len(wrong):
        shown = "a blank" if np.isnan(wrong[0]) else f"{wrong[0]:g}"
        raise InputError(f"{where} holds {shown}, but must be {wanted}.")


def _without_repeats(table: UserTable, cells: Ints, values: Floats, catalogue: Vocabulary) -> tuple[Ints, Floats]:
    """Returns each of the sorted cells once, with its value. A row may be repeated, but not contradicted."""
    repeated = np.flatnonzero(cells[1:] == cells[:-1])
    if not len(repeated):
        return cells, values
    contradicted = repeated[values[repeated] != values[repeated + 1]]
    if len(contradicted):
        first = contradicted[0]
        raise InputError(
            f'{table.name} ({table.role.flag}) gives item "{catalogue.ids[cells[first] % len(catalogue)]}" both '
            f"{values[first]:g} and {values[first + 1]:g} for the same lists. Keep one row."
        )
    return np.delete(cells, repeated), np.delete(values, repeated)


def _require_one_item_per_rank(table: UserTable, groups: Ints, ranks: Floats) -> None:
    is_listed = ranks <= MOST_TOP_K
    places = np.sort(groups[is_listed] * (MOST_TOP_K + 1) + ranks[is_listed].astype(np.int64))
    taken = places[1:][places[1:] == places[:-1]] % (MOST_TOP_K + 1)
    if len(taken):
        raise InputError(f"{table.name} (--pin) gives rank {taken[0]} to two items of the same lists. Keep one.")
