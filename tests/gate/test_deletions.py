"""Deleting bots or the oldest days is served, and does not cover for rows that were lost."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from benchmarks.nights import night, objections, remainder_of
from sparkcf.core.clock import DAY
from tests.support import QUICK, manifests, shop_log

LOG = shop_log()[0].events.reset_index(drop=True)
AGES = LOG["timestamp"].max() // DAY - LOG["timestamp"] // DAY
NEWER_HALF = LOG[LOG["timestamp"] > LOG["timestamp"].median()]


def with_bots(bots, rows_each, days):
    """The bots view random items in the log's last so many days."""
    rng, size = np.random.default_rng(0), bots * rows_each
    views = {
        "user_id": 10_000 + np.arange(size) % bots,
        "item_id": rng.integers(0, 260, size),
        "timestamp": LOG["timestamp"].max() - rng.integers(0, days * DAY, size),
    }
    return pd.concat([LOG, pd.DataFrame(views).assign(event="view", quantity=1)], ignore_index=True)


@cache
def crawled():
    return night(with_bots(25, 800, 300))


@pytest.mark.parametrize("columns", [LOG.columns, ["user_id", "item_id", "event"]], ids=["dated", "undated"])
@pytest.mark.parametrize("bots", [(1, 15_000, 300), (1, 3000, 1), (25, 800, 300), (25, 100, 3)])
def test_deleting_bots_passes(bots, columns):
    assert objections(night(LOG[columns]), night(with_bots(*bots)[columns])) == []


def test_what_remains_without_the_bots_is_the_log_that_never_had_them():
    clean = night(LOG)
    days, since = remainder_of(crawled(), clean).days, clean.days.start
    assert np.array_equal(days.sketch[days.days >= since], clean.days.sketch[clean.days.days >= since])


def test_deleting_the_older_half_passes_with_or_without_bots():
    assert objections(night(NEWER_HALF), night(LOG)) == []
    assert objections(night(NEWER_HALF), crawled()) == []


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        (LOG[~AGES.between(20, 22)], "have gone"),
        (LOG[AGES > 10], "it ends on"),
        (LOG[::2], "shrank"),
        (LOG[LOG["user_id"] % 2 == 0], "shrank"),
        (LOG[LOG.groupby("user_id")["user_id"].transform("size") < 40], "shrank"),
        (LOG[AGES < 30], "shrank"),
        (NEWER_HALF[::2], "shrank"),
        (LOG.assign(user_id=np.random.default_rng(0).permutation(LOG["user_id"])), "another user, item or time"),
    ],
    ids=["days", "stale", "half the rows", "half the users", "best customers", "a month", "a quarter", "shuffled"],
)
def test_a_loss_is_held_back_on_the_night_that_the_bots_go(export, cause):
    assert cause in "; ".join(objections(night(export), crawled()))


@pytest.mark.parametrize("kinds", [{"view": 0}, {"purchase": -1}])
def test_leaving_a_kind_out_passes_and_a_stale_export_on_that_night_does_not(kinds):
    served = night(LOG)
    assert objections(night(LOG, kinds=kinds), served) == []
    assert "it ends on" in objections(night(LOG[AGES > 10], kinds=kinds), served)[0]


def test_half_the_users_of_a_log_with_no_times_are_no_deletion():
    log = LOG[["user_id", "item_id"]]
    assert "shrank" in objections(night(log[log["user_id"] % 2 == 0]), night(log))[0]


@pytest.mark.cluster
def test_the_command_serves_each_deletion_and_holds_lost_days(cli, tmp_path):
    def train(events):
        events = events.assign(order_id=events["user_id"] * 10**6 + events["timestamp"] // DAY)
        events.to_parquet(tmp_path / "log", index=False)
        return cli.run("train", "spectral", "--events", tmp_path / "log", *QUICK, "--output", tmp_path / "model")

    log = with_bots(25, 800, 300)
    assert train(log).status == 0
    pd.DataFrame({"user_id": range(10_000, 10_012)}).to_parquet(tmp_path / "bots")
    cli("forget", "--model", tmp_path / "model", "--users", tmp_path / "bots")
    assert train(log[~log["user_id"].between(10_000, 10_011)]).status == 0
    assert train(LOG[~AGES.between(20, 22)]).status == 3
    assert [train(LOG).status, train(NEWER_HALF).status] == [0, 0], manifests(tmp_path / "model")[-1]["held_back"]
