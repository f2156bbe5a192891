"""Buying again: the baseline's half-life, the reranker's columns of time, and the periods that it learns from."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from sparkcf.core.clock import DAY
from sparkcf.core.holdout import Holdout
from sparkcf.core.rank_by import RankBy
from sparkcf.core.setting_groups import DataSettings
from sparkcf.evaluation.in_process import Frames, fit_locally
from sparkcf.models.statistics.trends import EVER, fit_trends
from sparkcf.ranking.candidates import Candidates
from sparkcf.ranking.features.ages import launch_columns, repeat_columns
from sparkcf.ranking.rules.rules import Rules
from tests.support import hits, local_lists

USERS, ITEMS, DAYS, START = 700, 300, 100, 1_600_000_000
END = START + DAYS * DAY


def _grocer():
    """Each household buys 20 products, each at an interval of its own."""
    rng = np.random.default_rng(0)
    rows = []
    for user in range(USERS):
        for item in rng.choice(ITEMS // 5, 20, replace=False) * 5 + user % 5:
            interval = rng.uniform(12, 40)
            days = np.arange(rng.uniform(0, interval), DAYS + 3, interval)
            rows += [(user, item, int(START + day * DAY)) for day in days]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    return events[events["timestamp"] <= END], events[events["timestamp"] > END]


EVENTS, TEST = _grocer()


@cache
def trained(name):
    quick = {"rank": 8, "epochs": 2} if name == "spectral" else {}
    return fit_locally(name, Frames(events=EVENTS), repeats=True, exposure_rank=8, **quick)


def test_buy_again_is_a_count_that_halves_in_eight_weeks():
    lists = local_lists(trained("buy-again"), rank_by="buy-again", include_seen=True)
    weights = np.exp2((EVENTS["timestamp"] - END) / (56 * DAY))
    counts = weights.groupby([EVENTS["user_id"].astype(str), EVENTS["item_id"].astype(str)]).sum()
    listed = counts[pd.MultiIndex.from_frame(lists[["user_id", "item_id"]])].to_numpy().reshape(USERS, 10)
    best = counts.sort_values(ascending=False).groupby(level=0).head(10)
    np.testing.assert_allclose(np.sort(listed.sum(1)), np.sort(best.groupby(level=0).sum()), rtol=2e-3)


def test_what_is_due_beats_buying_again():
    model = trained("spectral")
    baseline = hits(local_lists(model, rank_by="buy-again", include_seen=True), TEST)
    assert hits(local_lists(model, include_seen=True), TEST) > 1.3 * baseline


def test_discovery_stays_personal_where_the_baseline_is_served():
    model = trained("spectral")
    served = replace(model.pipeline, serves=RankBy.BUY_AGAIN, signals=None, reranker=None)
    lists = local_lists(replace(model, pipeline=served), include_seen=True, rules=Rules(max_repeats=0))
    assert hits(lists, EVENTS) == 0
    assert (lists["item_id"].astype(int) % 5 == lists["user_id"].astype(int) % 5).mean() > 0.9


def test_the_columns_of_time_are_those_of_each_pairs_rows():
    model = trained("spectral")
    clock = model.pipeline.scorer.clock
    trend = model.pipeline.signals.trend
    history = model.users[:1].history
    candidates = Candidates(np.arange(ITEMS, dtype=np.int32)[None, :200], np.ones((1, 200), bool), ITEMS)
    was_had, log_count, latest, first, interval, *_ = repeat_columns(trend, history, clock, candidates)
    age, absence, _ = launch_columns(trend.ages, history, clock, candidates)

    def log_age(seconds):
        return pytest.approx(np.log1p(1000 * max(seconds, 0) / clock.span), abs=1e-3)

    own = EVENTS[EVENTS["user_id"] == int(model.users.ids[0])]
    assert absence[0, 0] == log_age(clock.now - own["timestamp"].max())
    for slot, item in enumerate(model.pipeline.scorer.item_ids[:200].astype(int)):
        times = own.loc[own["item_id"] == item, "timestamp"]
        assert age[0, slot] == log_age(clock.now - EVENTS.loc[EVENTS["item_id"] == item, "timestamp"].min())
        assert was_had[0, slot] == (len(times) > 0)
        if len(times):
            assert np.exp(log_count[0, slot]) == pytest.approx(len(times))
            assert latest[0, slot] == log_age(clock.now - times.max())
            assert first[0, slot] == log_age(clock.now - times.min())
            assert interval[0, slot] == log_age(times.diff().mean())


def test_each_period_has_the_trend_of_the_rows_before_it():
    with Frames(events=EVENTS).dataset(DataSettings(repeats=True)) as dataset:
        periods = dataset.holdout.periods
        trends = fit_trends(dataset).by_period
    assert len(periods) > 1 and [each.until for each in periods[:-1]] == [each.since for each in periods[1:]]
    for period, trend in zip(periods, trends, strict=True):
        pairs = EVENTS.loc[EVENTS["timestamp"] <= period.since, ["user_id", "item_id"]].drop_duplicates()
        assert trend.seen[EVER].sum() == pytest.approx(len(pairs))


def test_further_periods_do_not_reach_back_to_before_the_traffic_died_down():
    is_late = EVENTS["timestamp"] > END - 30 * DAY
    events = pd.concat([EVENTS[~is_late], EVENTS[is_late].sample(frac=0.05, random_state=0)])
    with Frames(events=events).dataset(DataSettings(repeats=True)) as dataset:
        assert dataset.holdout.rule == "period" and len(dataset.holdout.periods) == 1


def test_a_cut_that_a_later_start_has_passed_makes_no_period():
    holdout = Holdout("period", since=25, later_cuts=[20, 30])
    assert [(each.since, each.until) for each in holdout.periods] == [(25, 30), (30, np.inf)]
