"""What is left of the served version's data after the deletions that a shop makes on purpose.

A few bots, the oldest days or one kind of event may hold most of a log's rows. So before the gate objects that rows
have gone, it counts the served version's rows again without those.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pyspark.sql import functions as F

from sparkcf.backends.backend import Shards
from sparkcf.backends.session import backend_of
from sparkcf.backends.shard_tables import ShardTables
from sparkcf.core.arrays import Bools, Ints
from sparkcf.core.clock import Clock
from sparkcf.core.goal import Goal
from sparkcf.core.users import Users
from sparkcf.dataset.dataset import row_count
from sparkcf.dataset.days import DayProfile, profile_days
from sparkcf.models.scorer import Scorer
from sparkcf.store.formats.user_rows import from_rows
from sparkcf.store.gate.column_checks import is_dislike
from sparkcf.store.gate.day_checks import ERASED_SHARE, ERASED_USERS
from sparkcf.store.manifest import Manifest
from sparkcf.store.version import ModelVersion

_BOTS = 50  # so many may leave even a small shop


class ServedUsers(NamedTuple):
    """A shard of the served version's users."""

    users: Users
    stays: Bools  # whether the new version has a history of each


class Retention(NamedTuple):
    """What the new version keeps."""

    since: float  # the time at which its log starts
    rows_per_user: float
    left_out: list[str]  # the kinds of event that show no interest
    dislikes: list[str]  # among those

    @classmethod
    def of(cls, new: Manifest, clock: Clock) -> "Retention":
        data = new["data"]
        events = data.get("events")
        since = clock.now - clock.span if clock.dated else -math.inf
        left_out = list(events.get("no_interest", ())) if events else []
        dislikes = [kind for kind in left_out if is_dislike(kind, new)]
        return cls(since, row_count(data, new["task"]) / data["raters"], left_out, dislikes)


class Remainder(NamedTuple):
    days: DayProfile  # without all that was deleted
    rows_of_all_days: int  # with the oldest days


class _Census(NamedTuple):
    """Counts of the users who have a row in the new version's period."""

    ordinary_users: int
    erased_users: int  # among those
    bots: int
    rows_of_all_days: int


def remainder_of_version(served: ModelVersion, new: ModelVersion) -> Remainder | None:
    """Returns the remainder from the served version's stored users, so it lacks those that `forget` removed too."""
    staying = new.users.where(F.length("items") > 0).select("user", F.lit(True).alias("stays"))
    rows = served.users.join(staying, "user", "left").fillna(False, "stays")
    tables = backend_of(rows.sparkSession).shard({"stored": rows}, served.manifest["data"]["shards"])
    scorer = served.scorer
    had_baskets = "basket" in served.manifest["columns"]
    retention = Retention.of(new.manifest, new.scorer.clock)
    with tables.map(_served_users, scorer, had_baskets).cached() as shards:
        return remainder(shards, scorer.catalogue.hashes, scorer.goal, scorer.clock, retention)


def remainder(
    shards: Shards[ServedUsers], item_hashes: Ints, goal: Goal, clock: Clock, retention: Retention
) -> Remainder | None:
    """Returns what is left, or None if too many users have gone for a deletion, as when an export is partial."""
    if not clock.dated:
        retention = retention._replace(since=-math.inf)
    shards = shards.map(_of_interest, goal, retention)
    census = shards.aggregate(_census, retention)
    allowed = ERASED_SHARE * census.ordinary_users
    if census.erased_users > allowed + ERASED_USERS or census.bots > allowed + _BOTS:
        return None
    days = profile_days(shards.map(_remaining, retention), item_hashes, goal.kinds, clock, {})
    return Remainder(days, census.rows_of_all_days) if days.rows else None


def _served_users(shard: ShardTables, scorer: Scorer, had_baskets: bool) -> ServedUsers:
    table = shard.tables.get("stored")
    users = from_rows(table, scorer)
    if had_baskets:  # their ids are not stored, and without them a repeat could pass for a copy
        baskets = np.arange(len(users.history.items), dtype=np.uint32)
        users = replace(users, events=replace(users.history, baskets=baskets))
    return ServedUsers(users, np.zeros(0, bool) if table is None else table["stays"].to_numpy())


def _of_interest(shard: ServedUsers, goal: Goal, retention: Retention) -> ServedUsers:
    """Returns the users without the kinds that are now left out. A dislike takes its pair's other events with it."""
    history = shard.users.history
    if history.kinds is None:
        return shard
    is_left_out = np.isin(history.kinds, [goal.kinds.index(kind) for kind in retention.left_out if kind in goal.kinds])
    dislikes = np.isin(history.kinds, [goal.kinds.index(kind) for kind in retention.dislikes if kind in goal.kinds])
    is_taken_back = np.isin(history.keys, history.keys[dislikes]) & np.isnan(history.ratings)
    return shard._replace(users=replace(shard.users, events=history.kept(~is_left_out & ~is_taken_back)))


def _is_bot(shard: ServedUsers, retention: Retention) -> Bools:
    """Returns whether each user has gone, and had more rows than most. The checks allow for the others who go."""
    return ~shard.stays & (shard.users.history.counts > retention.rows_per_user)


def _is_retained(users: Users, retention: Retention) -> Bools:
    """Returns whether each row is in the new version's period. One with no time is."""
    times = users.history.times
    return np.ones(len(users.history.items), bool) if times is None else ~(times < retention.since)


def _census(shard: ServedUsers, retention: Retention) -> _Census:
    history = shard.users.history
    is_active = history.kept(_is_retained(shard.users, retention)).counts > 0
    is_bot = _is_bot(shard, retention)
    is_ordinary = is_active & ~is_bot
    return _Census(
        ordinary_users=int(is_ordinary.sum()),
        erased_users=int((is_ordinary & ~shard.stays).sum()),
        bots=int((is_active & is_bot).sum()),
        rows_of_all_days=int(history.counts[~is_bot].sum()),
    )


def _remaining(shard: ServedUsers, retention: Retention) -> Users:
    history = shard.users.history
    of_bots = np.repeat(_is_bot(shard, retention), history.counts)
    return replace(shard.users, events=history.kept(_is_retained(shard.users, retention) & ~of_bots))
