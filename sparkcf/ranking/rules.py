"""Business rules, as every ranker applies them: before a list is cut."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparkcf.core.arrays import Bools, Floats, Ints, Sparse
from sparkcf.core.sparse import row_numbers
from sparkcf.core.users import Users
from sparkcf.ranking.pool import Pool


class Caps(NamedTuple):
    members: Sparse  # (items, values), over all the capped attributes
    limits: Ints  # per value


@dataclass(frozen=True)
class Rules:
    """For a block of users."""

    eligible: Bools | None = None  # per item, for everyone
    caps: Caps | None = None
    allowed: Sparse = None  # (users, items)
    denied: Sparse = None  # (users, items)
    full: Sparse = None  # (users, values): the caps that a list has reached

    def __getitem__(self, rows: slice | Ints) -> "Rules":
        by_user = (None if each is None else each[rows] for each in (self.allowed, self.denied, self.full))
        return Rules(self.eligible, self.caps, *by_user)

    def denying(self, pairs: Sparse) -> "Rules":
        return replace(self, denied=pairs if self.denied is None else self.denied + pairs)

    def bar(self, scores: Floats, users: Users, pool: Pool, include_seen: bool) -> None:
        """Set to minus infinity each cell of a (users, pool) matrix that may not be listed."""
        if self.eligible is not None:
            scores[:, ~self.eligible[pool.items]] = -np.inf
        if self.allowed is not None:
            scores[self.allowed[:, pool.items].toarray() == 0] = -np.inf
        if self.caps and self.full is not None:
            values = np.unique(self.full.indices)
            scores[(self.caps.members[pool.items][:, values] @ self.full[:, values].toarray().T).T > 0] = -np.inf
        if self.denied is not None:
            scores[pool.cells(row_numbers(self.denied.indptr), self.denied.indices)] = -np.inf
        if not include_seen:
            scores[pool.cells(users.history.rows, users.history.items)] = -np.inf


NO_RULES = Rules()
