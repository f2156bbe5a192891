"""How often the gate's checks of the data alone hold a healthy night back: every night of a real log, in turn."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sparkcf.backends.local import LocalShards
from sparkcf.core.clock import DAY
from sparkcf.core.setting_groups import DataSettings, GateSettings
from sparkcf.core.users import Users
from sparkcf.dataset.dataset import Dataset
from sparkcf.dataset.days import DayProfile
from sparkcf.evaluation.in_process import Frames
from sparkcf.store.gate.deletions import Remainder, Retention, ServedUsers, remainder
from sparkcf.store.gate.version_checks import against_data

Change = Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame]


class Night(NamedTuple):
    manifest: Any  # as much of one as the checks read
    days: DayProfile
    users: list[Users]  # by shard
    dataset: Dataset


def night(events: pd.DataFrame, **settings: Any) -> Night:
    with Frames(events=events).dataset(DataSettings(**settings)) as dataset:
        users = [shard.users for shard in dataset.shards.collect()]
        return Night({"task": "events", "data": dataset.summary, "settings": settings}, dataset.days, users, dataset)


def remainder_of(served: Night, new: Night) -> Remainder | None:
    staying = np.concatenate([users.ids[users.history.counts > 0] for users in new.users])
    shards = LocalShards(ServedUsers(users, pd.Index(users.ids).isin(staying)) for users in served.users)
    data, retention = served.dataset, Retention.of(new.manifest, new.dataset.clock)
    return remainder(shards, data.items.vocabulary.hashes, data.goal, data.clock, retention)


def objections(new: Night, served: Night, **settings: float) -> list[str]:
    manifests = new.manifest, served.manifest
    checks = against_data(
        manifests, (new.days, served.days), lambda: remainder_of(served, new), GateSettings(**settings)
    )
    return [check.finding for check in checks if check.passed is False or check.lacks_data]


def last_day(events: pd.DataFrame) -> pd.Series:
    return events["timestamp"] // DAY == events["timestamp"].max() // DAY


def three_times_the_traffic(events: pd.DataFrame, _: np.random.Generator) -> pd.DataFrame:
    """All of the rise is new users, which looks most like a new id format."""
    day = events[last_day(events) & events["user_id"].notna()]
    return pd.concat([events, *(day.assign(user_id=day["user_id"] + 10**6 * copy) for copy in (1, 2))])


def a_launch(events: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """A tenth more items, which take a quarter of the day's rows."""
    new = pd.Series(rng.integers(0, events["item_id"].nunique() // 10, len(events)), events.index).map("new-{}".format)
    return events.assign(item_id=events["item_id"].mask(last_day(events) & (rng.random(len(events)) < 0.25), new))


def an_erasure(events: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    users = events["user_id"].dropna().unique()
    return events[~events["user_id"].isin(rng.choice(users, len(users) // 50, replace=False))]


def the_busiest_users_deleted(events: pd.DataFrame, _: np.random.Generator) -> pd.DataFrame:
    """They stand for 25 crawlers."""
    return events[~events["user_id"].isin(events["user_id"].value_counts().index[:25])]


def the_older_half_deleted(events: pd.DataFrame, _: np.random.Generator) -> pd.DataFrame:
    return events[events["timestamp"] > events["timestamp"].median()]


CHANGES: list[Change] = [
    three_times_the_traffic,
    a_launch,
    an_erasure,
    the_busiest_users_deleted,
    the_older_half_deleted,
]


def replay(log: pd.DataFrame, window: int | None, every: int) -> Iterator[tuple[str, list[str]]]:
    """A night that is held back leaves the earlier one served."""
    days, served = log["timestamp"] // DAY, None
    for day in range(days.min() + 60, days.max() + 1):
        events = log[(days <= day) & (days > day - (window or day))]
        tonight = night(events)
        if served:
            yield "a night", (found := objections(tonight, served))
            for change in CHANGES if day % every == 0 else ():
                changed = change(events, np.random.default_rng(day))
                yield change.__name__.replace("_", " "), objections(night(changed), served)
        if not (served and found):
            served = tonight
            yield "a rerun", objections(tonight, served)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="parquet with user_id, item_id and timestamp in epoch seconds")
    parser.add_argument("--every", type=int, default=5, help="try the honest changes on one night in so many")
    given = parser.parse_args()
    log = pd.read_parquet(given.log)
    for window in (None, 90):
        results = pd.DataFrame(replay(log, window, given.every), columns=["case", "objections"])
        held = results["objections"].astype(bool)
        print(f"{f'A window of {window} days' if window else 'A growing log'}: held back")
        print(held.groupby(results["case"]).agg(["sum", "count"]).to_string(header=False), flush=True)
        print(*(f"  {case}: {found[0]}" for case, found in results[held].to_numpy()), sep="\n")
