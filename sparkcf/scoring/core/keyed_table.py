"""A rule's rows that name no user, and which of them hold for which queries."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, product
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Ints, Sparse
from sparkcf.features.key_sets import CellHashes
from sparkcf.features.keys import NO_VALUE, key_hashes
from sparkcf.io.roles import TableRole
from sparkcf.ranking.rules.rules import ItemSets

KeyValues: TypeAlias = dict[str, list[CellHashes]]  # by key column, a cell for each query
_Groups: TypeAlias = dict[tuple[int, ...], list[int]]  # by their hashes in the key columns that they fill in


@dataclass(frozen=True)
class KeyedTable:
    """Rows with the same values in the key columns are one group."""

    role: TableRole
    name: str
    # Indexed by group, as the table spells them; a blank holds for every value. A group has a row for each member.
    keys: pd.DataFrame
    matrix: Sparse  # (groups, items)

    def item_sets(self, values: KeyValues, queries: int) -> Iterator[tuple[int, ItemSets]]:
        """Yields the items of the groups that each query is in, with how many key columns those groups fill in."""
        for names, groups in self._groups_by_filled_columns.items():
            filled_columns = len(names)
            cells = list(zip(*(values[name] for name in names))) if names else [()] * queries
            by_query = self._matches(groups, cells)
            if self.role is TableRole.ALLOW and by_query.shape[1] > 1:
                yield filled_columns, self._united(by_query)
                continue
            for group_of_query in by_query.T:
                yield filled_columns, ItemSets(self.matrix, group_of_query, is_shared=True)

    def _matches(self, groups: _Groups, cells: Sequence[tuple[CellHashes, ...]]) -> Ints:
        """Returns a (queries, most matches) array of the groups that each query's cells are in, and then -1."""
        distinct: dict[tuple[CellHashes, ...], int] = {}
        numbers = [distinct.setdefault(own, len(distinct)) for own in cells]
        found = [self._groups_of(groups, own) for own in distinct]
        width = max([1, *map(len, found)])
        padded = [own + [-1] * (width - len(own)) for own in found]
        return np.array(padded, int).reshape(-1, width)[numbers]

    def _groups_of(self, groups: _Groups, cells: tuple[CellHashes, ...]) -> list[int]:
        """Returns the groups that one query is in, in rising order."""
        matches = [hashes for hashes in product(*cells) if hashes in groups]
        if len(matches) > 1 and self.role is not TableRole.DENY:
            # A store called "Leeds, North" that has rows gets none of "Leeds".
            members = [sum(each != cell[0] for each, cell in zip(hashes, cells)) for hashes in matches]
            fewest = min(members)
            matches = [hashes for hashes, count in zip(matches, members) if count == fewest]
        return sorted({group for hashes in matches for group in groups[hashes]})

    def _united(self, by_query: Ints) -> ItemSets:
        """Returns the items that any of a query's groups has."""
        distinct, numbers = np.unique(by_query, axis=0, return_inverse=True)
        rows, places = np.nonzero(distinct >= 0)
        shape = len(distinct), self.matrix.shape[0]
        chosen = sp.csr_matrix((np.ones(len(rows), bool), (rows, distinct[rows, places])), shape)
        return ItemSets((chosen @ self.matrix).sorted_indices(), numbers.ravel(), is_shared=True)

    @cached_property
    def _groups_by_filled_columns(self) -> dict[tuple[str, ...], _Groups]:
        hashes = key_hashes(self.keys)
        is_filled = hashes != NO_VALUE
        patterns = np.unique(is_filled, axis=0) if is_filled.size else np.zeros((1, 0), bool)
        by_columns = {}
        for pattern in patterns:
            rows = (is_filled == pattern).all(1)
            groups: _Groups = {}
            for group, own in zip(self.keys.index[rows].tolist(), hashes[rows][:, pattern].tolist()):
                groups.setdefault(tuple(own), []).append(group)
            by_columns[tuple(compress(self.keys.columns, pattern))] = groups
        return by_columns


def key_columns(tables: Iterable[KeyedTable]) -> list[str]:
    """Returns the distinct names of the columns that these tables are keyed by."""
    return list(dict.fromkeys(name for table in tables for name in table.keys.columns))
