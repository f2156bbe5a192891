"""Seeded requests of each kind, and a shop's rules, for any stored model."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from sparkcf.backends.arrow_files import ArrowLocation
from sparkcf.core.task import EVENTS
from sparkcf.store.folder import ModelFolder
from sparkcf.store.stored_version import open_stored_version

Keywords: TypeAlias = dict[str, Any]
STORES = ("north", "south", "east")
KINDS = ("user", "session", "rerank", "cart", "alike", "together")
_RERANKED = 500


class Traffic:
    """Ids are text here, which the commands and a `Recommender` take for numbers too."""

    def __init__(self, model: Path, seed: int) -> None:
        version = open_stored_version(ModelFolder(ArrowLocation(None, str(model))))
        rows = version.user_rows()
        self._scorer = version.pipeline.scorer
        self._rng = np.random.default_rng(seed)
        self._cumulative_counts = np.cumsum(self._scorer.item_counts + 0.1, dtype=float)
        self.users = rows["user"].to_numpy()
        self.longest_history = self.users[np.argmax([len(cell.as_buffer()) for cell in rows["items"]])]

    def rule_tables(self) -> dict[str, pd.DataFrame]:
        """Returns, by flag: each user's store, stock by store, recalls for all and by user, boosts, and a pin."""
        items = self._scorer.item_ids
        stock = [
            pd.DataFrame({"store": store, "item_id": items[self._rng.random(len(items)) < 0.7]}) for store in STORES
        ]
        pinned, *others = self._items(2 + min(len(items) // 5, 100))
        by_user = pd.DataFrame({"user_id": self.users, "item_id": self._rng.choice(others, len(self.users))})
        return {
            "users": pd.DataFrame({"user_id": self.users, "store": self._rng.choice(STORES, len(self.users))}),
            "allow": pd.concat(stock),
            "deny": pd.concat([by_user, pd.DataFrame({"user_id": None, "item_id": others[::2]})]),
            "boost": pd.DataFrame({"item_id": others[1::2], "boost": 1.5}),
            "pin": pd.DataFrame({"item_id": [pinned], "rank": 3}),
        }

    def requests(self, kind: str, count: int) -> list[Keywords]:
        """Returns up to so many requests, no two of which are of one user or one page."""
        if kind in ("alike", "together"):
            return [{"item": item, "relation": kind, **self._store()} for item in self._items(count)]
        users = self._rng.permutation(self.users)[:count]
        if kind == "session":
            return [{"events": self.events(), **self._store()} for _ in users]
        if kind == "rerank":
            return [
                {"user": user, "allow": self._items(min(_RERANKED, len(self._scorer.item_ids) // 2))} for user in users
            ]
        if kind == "cart":
            owners = [{"user": user, "events": self.events()} if self._rng.random() < 0.5 else {} for user in users]
            return [{**owner, "basket": self._items(self._rng.integers(1, 7)), **self._store()} for owner in owners]
        return [{"user": user, "events": self.events(), "deny": self._items(2)} for user in users]

    def events(self) -> list[Keywords]:
        scorer = self._scorer
        events: list[Keywords] = [{"item": item} for item in self._items(self._rng.integers(1, 6))]
        for minute, event in enumerate(events, 1):
            if scorer.clock.ordered:
                event["timestamp"] = int(scorer.clock.now) + 3601 + 60 * minute
            if scorer.task is not EVENTS:
                event["rating"] = float(self._rng.choice(scorer.scale.levels))
            elif scorer.goal.kinds:
                event["event"] = str(self._rng.choice(scorer.goal.kinds))
        return events

    def _items(self, count: int | np.integer) -> list[str]:
        """Returns so many distinct items, or nearly, each drawn by its popularity."""
        draws = self._rng.random(20 * int(count)) * self._cumulative_counts[-1]
        return list(self._scorer.item_ids[pd.unique(np.searchsorted(self._cumulative_counts, draws))[:count]])

    def _store(self) -> Keywords:
        return {"attributes": {"store": str(self._rng.choice(STORES))}}
