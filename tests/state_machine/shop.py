"""A tiny shop, and the tables that it would export on a given day."""

from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import pandas as pd

USER_COUNT, ITEM_COUNT, TASTES, VISITS_A_DAY = 240, 100, 5, 40
FIRST_NIGHT, LAST_DAY = 50, 100
START, DAY = 1_699_920_000, 86_400
# Some ids have a leading zero and some have none, so that a spreadsheet spoils only a part of a table.
USERS = [f"{number % 2}7731{number:04d}" for number in range(USER_COUNT)]
ITEMS = [f"{number % 2}5{number:03d}" for number in range(ITEM_COUNT)]
COLLECTION = [f"{number % 2}4{number:03d}" for number in range(10)]
_SUCCESSORS = dict(zip(ITEMS, cycle(COLLECTION)))


def _all_events():
    """Most visits are to the visitor's own taste, and go from one item to the next."""
    rng = np.random.RandomState(0)  # its stream never changes, and the stored releases were trained on it
    appeal = 1 / np.sqrt(np.arange(ITEM_COUNT // TASTES) + 1)
    rows = []
    for day in range(LAST_DAY):
        for user in rng.choice(USER_COUNT, VISITS_A_DAY, replace=False):
            taste = user % TASTES if rng.rand() < 0.8 else rng.randint(TASTES)
            first, time = rng.choice(len(appeal), p=appeal / appeal.sum()), START + day * DAY + rng.randint(80_000)
            for click in range(rng.randint(1, 4)):
                item = ITEMS[(first + click) % len(appeal) * TASTES + taste]
                rows.append((USERS[user], item, "purchase" if rng.rand() < 0.4 else "view", time + 60 * click))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "event", "timestamp"])


EVENTS = _all_events()


@dataclass(frozen=True)
class Shop:
    day: int = FIRST_NIGHT  # the log ends before it
    launches: tuple[str, ...] = ()  # products with no history
    erased: frozenset[str] = frozenset()
    season_from: int = LAST_DAY  # from this day on, most visits are to a new collection

    @property
    def is_in_season(self):
        return self.day > self.season_from

    def tomorrow(self):
        return replace(self, day=self.day + 1)

    def events(self, first_day=0, days=None):
        end = self.day if days is None else first_day + days
        day = (EVENTS["timestamp"] - START) // DAY
        is_seasonal = (day >= self.season_from) & (EVENTS.index % 10 > 2)
        events = EVENTS.assign(item_id=EVENTS["item_id"].mask(is_seasonal, EVENTS["item_id"].map(_SUCCESSORS)))
        return events[(day >= first_day) & (day < end) & ~events["user_id"].isin(self.erased)]

    def items(self):
        """A launch has the attributes of an old product."""
        collection = COLLECTION if self.is_in_season else []
        numbers = np.array([*range(ITEM_COUNT), *range(len(collection)), *range(0, 7 * len(self.launches), 7)])
        columns = {"genre": [f"genre {each % TASTES}" for each in numbers], "gender": _genders(numbers)}
        return pd.DataFrame({"item_id": [*ITEMS, *collection, *self.launches], **columns})

    def users(self):
        users = pd.DataFrame({"user_id": USERS, "gender": _genders(np.arange(USER_COUNT))})
        return users[~users["user_id"].isin(self.erased)]

    def tables(self):
        return {"events": self.events(), "users": self.users(), "items": self.items()}


def through_a_spreadsheet(table):
    """A cell that looks like a number loses its leading zeros."""
    return table.replace(r"^0+(?=\d+$)", "", regex=True)


def _genders(numbers):
    return np.where(numbers % 3, "female", "male")
