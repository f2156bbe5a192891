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
# A basket's key has its user's row above these bits. Below is its id, or this flag and a number for its time.
_KEY_BITS = 34
_BY_TIME = 2**32


@dataclass(frozen=True)
class Baskets:
    """Baskets of at least two items."""

    items: Interactions  # a row for each basket
    times: Floats  # NaN where unknown
    users: Ints  # the row of each one's user in the shard; -1 for a guest
    ids: Ints  # as the history has them; 0 if only its time holds it together

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Ints) -> "Baskets":
        return Baskets(self.items[rows], self.times[rows], self.users[rows], self.ids[rows])


def basket_kinds(goal: Goal) -> Ints | None:
    """Returns the kinds of event that fill a basket: the goal's, or else all that are more than a look. None is any."""
    names = goal.chosen or [name for name in goal.kinds if not is_look(name)]
    return goal.numbers(np.array(names, object)) if names else None


def baskets_of(shard: UserShard, kinds: Ints | None) -> Baskets:
    """Returns the baskets of the shard's users and guests. With no id, a user's events at one time are a basket."""
    events = shard.users.history
    if shard.guests:
        events = Interactions.stacked([events, shard.guests])
    arrays = events.having(["ratings", "times", "kinds", "baskets"]).arrays
    is_event = np.isnan(events.ratings)
    is_in_basket = is_event & ((arrays["baskets"] > 0) | ~np.isnan(arrays["times"]))
    if kinds is not None:
        is_in_basket &= np.isin(arrays["kinds"], kinds)
    rows = events.rows[is_in_basket]
    items = events.items[is_in_basket]
    times = arrays["times"][is_in_basket]
    ids = arrays["baskets"][is_in_basket]

    within_user = np.where(ids > 0, ids, _BY_TIME + pd.factorize(times)[0])
    numbers, keys = pd.factorize(rows.astype(np.int64) << _KEY_BITS | within_user)
    by_basket = sp.csr_matrix((np.ones(len(items), bool), (numbers, items)), (len(keys), events.item_count))
    contents = Interactions.events(by_basket.indptr, by_basket.indices, events.item_count)
    basket_times = np.full(len(keys), np.nan)
    basket_times[numbers] = times
    basket_ids = np.zeros(len(keys), np.uint32)
    basket_ids[numbers] = ids
    owners = keys >> _KEY_BITS

    baskets = Baskets(contents, basket_times, np.where(owners < len(shard.users), owners, -1), basket_ids)
    return baskets[np.flatnonzero((contents.counts > 1) & (contents.counts <= _MOST_ITEMS))]
