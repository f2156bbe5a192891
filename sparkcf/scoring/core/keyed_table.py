"""A rule's rows that name no user, and which of them hold for which queries."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Bools, Ints, Sparse
from sparkcf.core.vocabulary import UNKNOWN
from sparkcf.features.keys import NO_VALUE, key_hashes
from sparkcf.io.roles import TableRole
from sparkcf.ranking.rules.rules import ItemSets

# By key column, hashes that are indexed by query. A query's first is its whole cell, and any others are its members.
KeyValues: TypeAlias = dict[str, pd.Series]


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
        hashes, is_given = self._hashed
        patterns = np.unique(is_given, axis=0) if is_given.size else np.zeros((1, 0), bool)
        for pattern in patterns:
            filled_columns = int(pattern.sum())
            groups = hashes.loc[(is_given == pattern).all(1), pattern]
            by_query = self._matches(groups, values, queries)
            if self.role is TableRole.ALLOW and by_query.shape[1] > 1:
                yield filled_columns, self._united(by_query)
                continue
            for group_of_query in by_query.T:
                yield filled_columns, ItemSets(self.matrix, group_of_query, is_shared=True)

    def _matches(self, groups: pd.DataFrame, values: KeyValues, queries: int) -> Ints:
        """Returns a (queries, most matches) array of the groups that each query is in, and then -1."""
        names = list(groups.columns)
        if not names:
            return np.full((queries, 1), groups.index[0])
        wanted = pd.DataFrame(index=pd.RangeIndex(queries))
        for name in names:
            is_member = values[name].index.duplicated()
            wanted = wanted.join(pd.DataFrame({name: values[name], f"_member_{name}": is_member}))
        wanted = wanted[names].assign(_query=wanted.index, _members=wanted.drop(columns=names).sum(axis=1))
        pairs = wanted.merge(groups.assign(_group=groups.index), on=names)
        if self.role is not TableRole.DENY:  # a store called "Leeds, North" that has rows gets none of "Leeds"
            pairs = pairs[pairs["_members"] == pairs.groupby("_query")["_members"].transform("min")]
        pairs = pairs.drop_duplicates(["_query", "_group"]).sort_values("_group")
        places = pairs.groupby("_query").cumcount().to_numpy()
        by_query = np.full((queries, places.max(initial=0) + 1), -1)
        by_query[pairs["_query"].to_numpy(), places] = pairs["_group"].to_numpy()
        return by_query

    def _united(self, by_query: Ints) -> ItemSets:
        """Returns the items that any of a query's groups has."""
        distinct, numbers = np.unique(by_query, axis=0, return_inverse=True)
        rows, places = np.nonzero(distinct >= 0)
        shape = len(distinct), self.matrix.shape[0]
        chosen = sp.csr_matrix((np.ones(len(rows), bool), (rows, distinct[rows, places])), shape)
        return ItemSets((chosen @ self.matrix).sorted_indices(), numbers.ravel(), is_shared=True)

    @cached_property
    def _hashed(self) -> tuple[pd.DataFrame, Bools]:
        hashes = key_hashes(self.keys)
        return pd.DataFrame(hashes, self.keys.index, self.keys.columns), hashes != NO_VALUE


def key_columns(tables: Iterable[KeyedTable]) -> list[str]:
    """Returns the distinct names of the columns that these tables are keyed by."""
    return list(dict.fromkeys(name for table in tables for name in table.keys.columns))


def replaced(values: pd.Series, others: pd.Series, numbers: Ints) -> pd.Series:
    """Returns one column's hashes, in which each query with a known number has those of that number in `others`."""
    queries = np.flatnonzero(numbers != UNKNOWN)
    taken = pd.DataFrame({"number": numbers[queries]}, queries).join(others.rename("hash"), on="number", how="inner")
    return pd.concat([values[~values.index.isin(queries)], taken["hash"].astype(np.uint64)])
