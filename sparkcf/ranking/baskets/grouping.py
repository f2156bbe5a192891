"""From one shard's events to its baskets."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from sparkcf.core.arrays import Floats, Ints
from sparkcf.core.goal import Goal
from sparkcf.core.interactions import Interactions
from sparkcf.core.kinds import is_look
from sparkcf.core.users import UserShard

_MOST_ITEMS = 200  # a larger order is a stock-up, and costs its size squared


@dataclass(frozen=True)
class Baskets:
    """Those of at least two items."""

    items: Interactions  # a row for each basket
    times: Floats  # NaN where unknown
    users: Ints  # the row of each one's user in the shard; -1 for a guest
    ids: Ints  # as the history has them; 0 if only its time holds it together

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Ints) -> "Baskets":
        return Baskets(self.items[rows], self.times[rows], self.users[rows], self.ids[rows])


def basket_kinds(goal: Goal) -> Ints | None:
    """The goal's, or else all that are more than a look. None means any."""
    names = goal.chosen or [name for name in goal.kinds if not is_look(name)]
    return goal.numbers(np.array(names, object)) if names else None


def baskets_of(shard: UserShard, kinds: Ints | None) -> Baskets:
    """With no id, a user's events at one time are a basket."""
    history, members = shard.users.history, len(shard.users)
    events = Interactions.stacked([history, shard.guests]) if shard.guests else history
    arrays = events.having(["ratings", "times", "kinds", "baskets"]).arrays
    is_held = (arrays["baskets"] > 0) | ~np.isnan(arrays["times"])
    kept = np.isnan(events.ratings) & is_held & (kinds is None or np.isin(arrays["kinds"], kinds))
    rows, items, times, ids = (each[kept] for each in (events.rows, events.items, arrays["times"], arrays["baskets"]))
    moments = np.where(ids > 0, ids, 2**32 + pd.factorize(times)[0])
    numbers, keys = pd.factorize(rows.astype(np.int64) << 34 | moments)
    by_basket = sp.csr_matrix((np.ones(len(items), bool), (numbers, items)), (len(keys), events.item_count))
    latest, owners = np.full(len(keys), np.nan), keys >> 34
    latest[numbers] = times
    contents = Interactions.events(by_basket.indptr, by_basket.indices, events.item_count)
    own_ids = np.where(keys & 2**32, 0, keys & (2**32 - 1)).astype(np.uint32)
    baskets = Baskets(contents, latest, np.where(owners < members, owners, -1), own_ids)
    return baskets[np.flatnonzero((contents.counts > 1) & (contents.counts <= _MOST_ITEMS))]
